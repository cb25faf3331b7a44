"""What the line protocol routes refuse is counted and kept, within limits."""

import base64
import gzip
import json

from narrows_datastore.routes import dead_letters
from tests.support.live import ask, metric, put
from tests.support.manual import examples


def letters(site, where):
    sql = f"SELECT name, reason, rows, row FROM narrows_dead_letters WHERE {where} ORDER BY time, 1"
    return [(*about, json.loads(row)) for *about, row in site.client.query(sql)["rows"]]


def sender(site, http, name, **limits):
    """Posts with a new token. Returns the status, and all the letters of that token."""
    auth = "me", site.create_token(name, "write", **limits)

    def post(body, path="/write", **headers):
        status = http.post(path, content=body, auth=auth, headers=headers).status_code
        return status, letters(site, f"place LIKE '%, by the token ''{name}'''")

    return post


def test_refused_lines_are_kept_whole_by_measurement(site, http):
    before = metric(site, "narrows_rows_refused_total")
    site.client.write_lines("big n=9007199254740993i 1")
    lines = ["a\\ b v=1 1", "a\\ b v=x 2", 'A\\ B v="two\nlines" 3', "big n=0.5 4", "a\\ b v=5 5"]
    status, kept = sender(site, http, "mixed")("\n".join(lines), "/api/v2/write?precision=s")
    assert status == 422
    assert [(name, rows, row) for name, _, rows, row in kept] == [
        ("a b", 2, {"precision": "s", "text": "\n".join(lines[1:3])}),
        ("big", 1, {"precision": "s", "text": lines[3]}),
    ]
    assert "'x' of the field 'v'" in kept[0][1] and "cannot keep 0.5" in kept[1][1]
    assert metric(site, "narrows_rows_refused_total") - before == 3
    assert site.client.query('SELECT sum(v) FROM "a b"')["rows"] == [[6]]
    (sql,) = [one for one in examples("senders.md", "sql") if "dead_letters" in one]
    assert site.client.query(sql)["rows"]


def test_the_manuals_example_sends_them_again(site):
    site.http.put(f"{site.url}/v1/tables/valves", json=[{"a": 1}]).raise_for_status()
    assert (
        site.http.post(f"{site.url}/write?precision=s", content="valves v=1 7").status_code == 400
    )
    site.http.delete(f"{site.url}/v1/tables/valves").raise_for_status()
    token = site.create_token("mender", "read", "write")
    exec(examples("senders.md", "python", site.url, token)[-1], {})
    assert site.client.query("SELECT epoch(time), v FROM valves")["rows"] == [[7, 1]]


def test_bodies_that_cannot_be_read_are_kept(site, http):
    post, cut_short = sender(site, http, "garbled"), gzip.compress(b"m v=1 1")[:-4]
    assert post(cut_short, **{"content-encoding": "gzip"})[0] == 400
    assert post("m v=1 1", "/write?precision=fortnight")[0] == 400
    assert post(b"m\xff\0 v=1")[0] == 400
    assert post("m v=1", **{"content-encoding": "br"})[0] == 415
    status, kept = post("#" * 2_000_001)
    assert status == 413
    assert [rows for _, _, rows, _ in kept] == [None, None, 1, None, None]
    damaged, imprecise, binary, *unread = (row for *_, row in kept)
    assert base64.b64decode(damaged["base64"]) == cut_short
    assert imprecise == {"precision": "fortnight", "text": "m v=1 1"}
    assert base64.b64decode(binary["base64"]) == b"m\xff\0 v=1"
    assert unread == [{"precision": "n", "cut": True}] * 2


def test_a_request_and_a_token_can_leave_only_so_much(site, http):
    post = sender(site, http, "noisy")
    _, kept = post("\n".join(f"m{number} bad" for number in range(500)))
    assert (len(kept), sum(rows for _, _, rows, _ in kept)) == (dead_letters.MAX_LETTERS, 500)

    flood = {"content": "x" * 1_500_000, "auth": ("me", site.create_token("flood", "write"))}
    for _ in range(20):
        assert http.post("/write", **flood).status_code == 400
    sql = "SELECT count(*), max(length(row)), sum(length(row)) FROM narrows_dead_letters"
    ((count, longest, total),) = site.client.query(f"{sql} WHERE place LIKE '%flood%'")["rows"]
    assert count == 20
    assert dead_letters.MAX_CONTENT_BYTES < longest < dead_letters.MAX_CONTENT_BYTES + 100
    assert 0.9 < total / dead_letters.BURST_BYTES < 1.01
    assert metric(site, 'narrows_write_dead_letters_total{outcome="cut"}') >= 20
    assert "text" in sender(site, http, "quiet")("x" * 1_000_000)[1][0][-1]


def test_an_allowance_comes_back_with_time_but_never_past_its_burst():
    now_s = [0.0]
    allowance = dead_letters.Allowance(lambda: now_s[0])
    assert allowance.take(dead_letters.BURST_BYTES) and not allowance.take(1)
    now_s[0] = 2
    assert not allowance.take(3 * dead_letters.BYTES_PER_S)
    assert allowance.take(2 * dead_letters.BYTES_PER_S)
    now_s[0] = 10**9
    assert not allowance.take(dead_letters.BURST_BYTES + 1)


def test_a_limited_token_names_no_other_stream_and_leaves_nothing_it_may_not_write(site, http):
    post = sender(site, http, "limited", streams=["mine"])
    _, kept = post("mine v=x\npayroll v=x")
    assert [name for name, *_ in kept] == ["mine", None]
    assert post("mine v=x\npayroll v=1") == (403, kept)


def test_a_site_with_a_privacy_rule_keeps_its_letters_and_its_childrens_from_its_parent(fleet):
    cloud = fleet.start("cloud", replication="replicate-all")
    plant = fleet.start("plant", parent=cloud)
    line = fleet.start("line", parent=plant)
    for site in (plant, line):
        assert site.http.post(f"{site.url}/write", content="power w=pin1234").status_code == 400
    letters = "SELECT row FROM narrows_dead_letters"
    assert str(cloud.client.query(letters)["rows"]).count("pin1234") == 2
    put(plant, "privacy", "power", stream="power", granularity="1h")
    assert str(plant.client.query(letters)["rows"]).count("pin1234") == 2
    for sql in (letters, "SELECT name, count(*) FROM narrows_dead_letters GROUP BY 1"):
        assert ask(cloud, sql).status_code == 403
    assert ask(cloud, "SELECT kind, sum(rows) FROM narrows_dead_letters GROUP BY 1").is_success


def test_no_write_can_spoil_the_letters_columns(fleet):
    site = fleet.start("new")
    rows = f"{site.url}/v1/streams/narrows_dead_letters/rows"
    assert site.http.post(rows, json=[{"reason": 1}]).status_code == 409
    assert site.http.post(f"{site.url}/write", content="narrows_dead_letters rows=1i").is_error
    assert site.client.query("SELECT name FROM narrows_dead_letters")["rows"] == [
        ["narrows_dead_letters"]
    ]
