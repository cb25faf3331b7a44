import itertools
import signal
import ssl
import threading
import uuid

import httpx
import pyarrow as pa
import pytest
import trustme

from narrows_loadgen.fleet import Fleet
from narrows_loadgen.ports import Port
from narrows_loadgen.traffic import querier, run, writer
from tests.loadgen.traffic.driving import assert_stored_once, loadgen, narrows, running, summary_of
from tests.loadgen.traffic.proxy import LOSE_ANSWER, proxy, scripted

ROOT = "the-root-token-of-this-test"
TOKEN = f"--token={ROOT}"
HISTORY = [TOKEN, "--rate=100", "--backfill=10", "--duration=0"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("fleet")) as fleet:
        yield fleet.start("plant", token=ROOT, max_body_bytes="1MiB")


@pytest.fixture
def stream():
    return f"--stream=s{uuid.uuid4().hex}"


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(writer, "MAX_BATCH_ROWS", 300)


def problem(status, detail="Made up.", **facts):
    return httpx.Response(status, json={"detail": detail, **facts})


def token(site, *flags):
    made = narrows("token", "create", uuid.uuid4().hex, "--url", site.url, TOKEN, *flags)
    assert made.exit_code == 0, made.output
    return made.stdout.strip()


def test_lost_answers_and_refusals_store_each_row_once(site, stream, small_batches, monkeypatch):
    asked_s = []

    def no_wait(failures, error):
        asked_s.append(error.facts.get("retry_after_s", 0))
        return 0

    monkeypatch.setattr(writer, "retry_wait_s", no_wait)
    busy = [httpx.Response(status, headers={"retry-after": "7"}) for status in (503, 429)]
    faults = [LOSE_ANSWER, LOSE_ANSWER, None, *busy, httpx.Response(502), LOSE_ANSWER]
    with proxy(site, scripted("/rows?", *faults)) as url:
        summary = summary_of("flows", "--url", url, stream, *HISTORY)
    assert asked_s == [0, 0, 7, 7, 0, 0]
    assert (summary["rows"], summary["writes"][0]["retries"]) == (1000, 6)
    assert_stored_once(site, summary)


def test_a_paced_run_catches_up_after_a_lost_answer(site, stream):
    with proxy(site, scripted("/rows?", LOSE_ANSWER, problem(503))) as url:
        summary = summary_of("flows", "--url", url, TOKEN, stream, "--rows=555", "--duration=1h")
    assert (summary["rows"], summary["writes"][0]["unconfirmed_rows"]) == (555, 0)
    assert_stored_once(site, summary)


def test_a_backlog_goes_in_bounded_batches(site, stream, small_batches):
    sizes = []

    def measure(path, body):
        if "/rows?" in path:
            sizes.append(pa.ipc.open_stream(body).read_all().num_rows)

    with proxy(site, measure) as url:
        summary_of("factory", "--url", url, stream, *HISTORY)
    assert sizes == [300, 300, 300, 100]


def test_batches_shrink_to_the_sites_limit(site, stream):
    summary = summary_of("flows", "--url", site.url, stream, *HISTORY, "--rate=2000")
    assert summary["rows"] == 20_000
    assert_stored_once(site, summary)


def test_a_site_that_loses_confirmed_rows_fails_the_run(site, stream, small_batches):
    with proxy(site, scripted("/rows?", None, httpx.Response(200))) as url:
        summary = summary_of("flows", "--url", url, stream, *HISTORY, exit_code=1)
    assert "confirmed 600 rows of this run, and now has 300" in summary["failure"]


def test_a_stream_of_another_kind_fails_the_run(site, stream):
    summary_of("flows", "--url", site.url, stream, *HISTORY)
    summary = summary_of("factory", "--url", site.url, stream, *HISTORY, exit_code=1)
    assert (summary["rows"], summary["writes"][0]["unconfirmed_rows"]) == (0, 0)
    assert "409" in summary["failure"]
    summary = summary_of("factory", "--query-url", site.url, TOKEN, stream, exit_code=1)
    assert "holds the workload factory" in summary["failure"]


def test_a_signal_during_an_outage_reports_the_rows_in_doubt(site, stream, tmp_path):
    away = httpx.Response(503, headers={"retry-after": "3600"})
    with (
        proxy(site, scripted("/rows?", None, away)) as url,
        running(tmp_path, "flows", "--url", url, TOKEN, stream) as endless,
    ):
        endless.wait_for("Retrying.")
        endless.process.terminate()
        summary = endless.summary(exit_code=1)
    assert f"has not confirmed {summary['writes'][0]['unconfirmed_rows']:,}" in summary["failure"]
    assert_stored_once(site, summary)


def test_a_signal_does_not_wait_for_a_write_that_hangs(site, stream, monkeypatch):
    monkeypatch.setattr(run, "GRACE_S", 0)
    over = threading.Event()

    def hang(path, body):
        if "/rows?" in path:
            signal.raise_signal(signal.SIGINT)
            over.wait()

    with proxy(site, hang) as url:
        try:
            summary = summary_of("flows", "--url", url, stream, *HISTORY, exit_code=1)
        finally:
            over.set()
    assert summary["failure"] == f"{url} has not confirmed 1,000 rows."


def test_tls_with_narrow_tokens_and_an_awkward_stream(site, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    stream = "--stream=../a \"b\"?c='ü'#%2F"
    tokens = [
        f"--token={token(site, '--scope=write', stream)}",
        f"--query-token={token(site, '--scope=read', stream)}",
    ]
    with proxy(site, tls=tls) as url:
        flags = ["factory", "--url", url, "--query-url", url, stream, *tokens, "--rows=100"]
        untrusted = loadgen(*flags, "--wait=1h")
        summary = summary_of(*flags, "--ca", tmp_path / "ca.pem")
    assert untrusted.exit_code == 1
    assert "--ca" in untrusted.stderr
    assert (summary["rows"], summary["queries"]["answered"]) == (100, 1)
    assert_stored_once(site, summary)


def test_a_wrong_token_or_url_is_refused_before_any_row_is_written(site):
    closed = Port()
    moved = httpx.Response(308, headers={"location": site.url})
    with proxy(site, scripted("/readyz", httpx.Response(200, text="<html>"), moved)) as other:
        for flags, message in [
            (["--url", other], "is not a narrows site"),
            (["--url", other], f"It redirects to {site.url}"),
            (["--url", closed.url], f"{closed.url} does not answer"),
            (["--url", site.url.replace("http", "https")], "with its http or https"),
            (["--url", f"{site.url}/v1"], "base URL"),
            (["--url", site.url], "both the site 'plant'"),
            (["--url", other, "--token=wrong"], "with --token"),
            (["--query-url", site.url, "--query-token=wrong"], "with --query-token"),
            (["--query-url", other, "--query-token", token(site, "--scope=write")], "403"),
        ]:
            result = loadgen("flows", "--stream=never", "--url", site.url, TOKEN, *flags)
            assert (result.exit_code, result.stdout) == (1, "")
            assert message in result.stderr
    closed.close()
    assert "never" not in [one["name"] for one in site.client.streams()]


def test_a_token_that_may_not_write_ends_an_endless_run(site, stream):
    narrow = token(site, "--scope=write", "--stream=another")
    summary = summary_of("flows", "--url", site.url, "--token", narrow, stream, exit_code=1)
    assert "403" in summary["failure"]


def test_it_waits_for_a_site_that_is_starting(site, stream):
    with proxy(site, scripted("/readyz", problem(502))) as url:
        assert summary_of("flows", "--url", url, stream, *HISTORY)["rows"] == 1000
    with proxy(site, scripted("/readyz", LOSE_ANSWER)) as url:
        assert summary_of("flows", "--url", url, stream, *HISTORY, "--wait=1h")["rows"] == 1000


def test_a_query_is_retried_if_that_can_help_and_else_counted(site, stream):
    summary_of("flows", "--url", site.url, stream, *HISTORY)
    faults = [problem(503), problem(400, stream="s"), problem(422, "Too costly."), problem(500)]
    with proxy(site, scripted("BETWEEN", *faults)) as url:
        flags = ["--query-url", url, TOKEN, stream, "--duration=1", "--query-rate=6"]
        summary = summary_of("flows", *flags, exit_code=1)
    queries = summary["queries"]
    assert [queries[name] for name in ("answered", "failed", "retries")] == [4, 2, 2]
    assert summary["failure"].startswith("2 of 6 queries failed.")


def test_queries_do_not_wait_for_answers_and_are_bounded(site, stream, monkeypatch):
    monkeypatch.setattr(querier, "MAX_WAITING", 3)
    away, arrivals = httpx.Response(503, headers={"retry-after": "3600"}), itertools.count()
    failures, fail = itertools.count(1), querier.Querier._fail

    def stop_at_the_second_failure(self, detail):
        fail(self, detail)
        if next(failures) == 2:
            signal.raise_signal(signal.SIGINT)

    def decide(path, body):
        if b"BETWEEN" in body:
            next(arrivals)
            return away
        return None

    monkeypatch.setattr(querier.Querier, "_fail", stop_at_the_second_failure)
    with proxy(site, decide) as url:
        flags = ["--query-url", url, TOKEN, stream, "--query-rate=20"]
        summary = summary_of("flows", *flags, exit_code=1)
    assert next(arrivals) <= 3
    assert "3 queries were still waiting" in summary["failure"]


def test_a_stream_that_never_appears_fails_its_queries(site, stream, monkeypatch):
    monkeypatch.setattr(querier, "DEADLINE_S", 0.2)
    flags = ["--query-url", site.url, TOKEN, stream, "--duration=1"]
    queries = summary_of("flows", *flags, exit_code=1)["queries"]
    assert (queries["answered"], queries["failed"]) == (0, 1)
