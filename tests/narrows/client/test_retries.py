"""No failure on the way makes the client lose a row or store one twice."""

import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from email.utils import formatdate
from unittest.mock import Mock

import httpx
import pyarrow as pa
import pytest

from narrows.client import BadInput, Client, Unavailable, _retries
from narrows_loadgen.ports import Port
from tests.loadgen.traffic.proxy import LOSE_ANSWER, proxy, scripted
from tests.support.live import eventually, run


@pytest.fixture
def waits(monkeypatch):
    """The client's pauses, which take no time."""
    waits = []
    monkeypatch.setattr(_retries, "sleep", waits.append)
    monkeypatch.setattr(_retries, "monotonic", lambda: sum(waits))
    return waits


@pytest.fixture
def through(site, token):
    @contextmanager
    def through(*decisions, **options):
        with proxy(site, scripted("", *decisions)) as url, Client(url, token, **options) as client:
            yield client

    return through


@pytest.fixture
def nowhere():
    """A URL at which nothing listens."""
    port = Port()
    yield f"http://{port.address}"
    port.close()


def busy(status=503, after=None):
    return httpx.Response(status, headers={"retry-after": after} if after else {})


def test_a_lost_acknowledgement_doubles_no_row(through, waits, stream, select):
    with through(*[LOSE_ANSWER, busy(502), LOSE_ANSWER, None] * 3) as client:
        assert client.write(stream, [{"v": 1}])["duplicate"] is False
        assert client.write(stream, pa.table({"v": [2]}))["rows"] == 1
        client.write_lines(f"{stream} v=3i")
        client.write(stream, [{"v": 1}])
    assert len(waits) == 9
    assert select("v") == [[1], [1], [2], [3]]


def test_a_lost_refusal_is_not_taken_for_success(through, waits, client, stream, select):
    client.write_lines(f"{stream} n=9007199254740993i 1")
    with through(LOSE_ANSWER) as flaky, pytest.raises(BadInput, match="stored only some"):
        flaky.write_lines(f"{stream} n=0.5 2\n{stream} n=3 3")
    assert select("n") == [[3], [9007199254740993]]


def test_a_frame_that_was_given_up_halfway_resumes_by_its_key(
    through, waits, client, stream, select, monkeypatch
):
    monkeypatch.setattr("narrows.client._client.PART_BYTES", 800)
    table = pa.table({"n": range(450)})
    with through(None, None, *[LOSE_ANSWER] * 99, retry_s=1) as flaky:
        with pytest.raises(Unavailable) as caught:
            flaky.write(stream, table)
        assert (caught.value.facts["rows_stored"], select("count(*)")) == (200, [[300]])
    written = client.write(stream, table, idempotency_key=caught.value.facts["idempotency_key"])
    assert (written["rows"], written["duplicate"]) == (450, False)
    assert select("count(*), count(DISTINCT n)") == [[450, 450]]


def test_an_interrupted_write_tells_its_key(through, client, stream, select, monkeypatch):
    monkeypatch.setattr(_retries, "sleep", Mock(side_effect=KeyboardInterrupt))
    with through(LOSE_ANSWER) as flaky, pytest.raises(KeyboardInterrupt) as caught:
        flaky.write(stream, [{"v": 1}])
    key = caught.value.__notes__[0].split("'")[1]
    assert client.write(stream, [{"v": 1}], idempotency_key=key)["duplicate"]
    assert select("v") == [[1]]


def test_kills_in_mid_stream_lose_and_double_nothing(fleet, monkeypatch):
    monkeypatch.setattr(_retries, "_LONGEST_WAIT_S", 0.1)
    site, sent, killed = fleet.start("plant"), [], []

    def lose_answer_and_site(path, body):
        """The third write is stored, and the site dies before the client has heard so."""
        sent.append(body)
        if len(sent) == 4:
            site.kill()
        return LOSE_ANSWER if len(sent) == 3 else None

    def write():
        with Client(url, "", retry_s=200) as client:
            number = 0
            while len(killed) < 2 or number % 10:
                client.write("m", pa.table({"n": [2 * number, 2 * number + 1]}))
                number += 1
            return 2 * number

    with proxy(site, lose_answer_and_site) as url, ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        try:
            eventually(lambda: len(sent) > 4)
            site.restart()
            eventually(lambda: len(set(sent)) > 20)
            site.kill()
            site.restart()
        finally:
            killed += [True, True]
        rows = writing.result()
    assert sent[2] == sent[3] == sent[4]
    found = site.client.query("SELECT count(*), count(DISTINCT n), max(n) + 1 FROM m")["rows"]
    assert found == [[rows] * 3]


def test_pauses_grow_and_end(waits, nowhere):
    with Client(nowhere, "") as client, pytest.raises(Unavailable, match="Cannot reach"):
        client.write("m", [{"v": 1}])
    assert waits[0] <= 0.1 and waits[:6] == sorted(waits[:6]) and max(waits) <= 5
    assert sum(waits) == pytest.approx(60)


def test_retry_after_is_honoured(through, waits):
    past = formatdate(0, usegmt=True)
    with through(busy(503, "7"), busy(429, "11"), busy(503, past), busy(504, "soon")) as client:
        assert client.query("SELECT 1")["rows"] == [[1]]
    assert [int(wait_s) for wait_s in waits] == [7, 11, 0, 0]
    for late in ("61", formatdate(2**33, usegmt=True)):
        with through(busy(503, late)) as client, pytest.raises(Unavailable):
            client.flush()
    assert len(waits) == 4


def test_what_a_retry_would_not_mend_fails_at_once(through, waits, nowhere, tmp_path):
    away = httpx.Response(503, json={"detail": "Away.", "missing_sites": ["a"]})
    page = httpx.Response(200, html="<p>Log in")
    with through(away, busy(400), page, page) as client:
        for kind, words in [(Unavailable, "Away"), (BadInput, "400"), (BadInput, "Check the URL")]:
            with pytest.raises(kind, match=words):
                client.query("SELECT 1")
        with pytest.raises(BadInput, match="lacks narrows's headers"):
            client.sql("SELECT 1")
    with through(busy(), retry_s=0) as client, pytest.raises(Unavailable):
        client.write("m", [{"v": 1}])
    with Client(nowhere, "") as client, pytest.raises(Unavailable):
        client.sql("SELECT 1")
    with Client(nowhere.replace("http", "ftp"), "") as client, pytest.raises(BadInput):
        client.write("m", [{"v": 1}])
    (tmp_path / "m.csv").write_text("time,v\n2025-01-01,1\n")
    for command in (["query", "SELECT 1"], ["import", tmp_path / "m.csv"]):
        with through(busy()) as client:
            assert "503" in run(*command, url=client._url).output
    assert waits == []


def test_the_environment_gives_the_url_and_the_token(site, token, monkeypatch, tmp_path):
    (tmp_path / "token").write_text(f"{token}\n")
    monkeypatch.setenv("NARROWS_URL", site.url)
    for name, value in [("NARROWS_TOKEN_FILE", tmp_path / "token"), ("NARROWS_TOKEN", token)]:
        with monkeypatch.context() as patch:
            patch.setenv(name, str(value))
            with Client() as client, Client(token="") as nobody:
                assert client.sites() == []
                with pytest.raises(BadInput, match="token is missing"):
                    nobody.sites()


def test_no_secret_is_in_a_repr_or_an_error(site, nowhere):
    secret = "-".join(["hush"] * 2)
    for url, token in [
        (site.url, secret),
        (nowhere, secret),
        (site.url, f"{secret}\nmore"),
        (site.url, f"{secret}\ud800"),
        (nowhere.replace("//", f"//me:{secret}@"), ""),
        (f"{nowhere}?p={secret}", ""),
        (f"http://me:{secret}/@127.0.0.1", ""),
    ]:
        shown = ""
        with pytest.raises((BadInput, Unavailable)) as caught, Client(url, token) as client:
            shown = repr(client)
            client.streams()
        assert secret not in shown + "".join(traceback.format_exception(caught.value))
