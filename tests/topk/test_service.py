"""The topk service as a process of its own, over three tiers of real sites."""

import csv
import io
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pyarrow as pa
import pytest

from narrows.client import Client
from tests.support.live import ask, degraded, eventually, metric, replicas, run, set_policy
from tests.topk.conftest import ROOT, START, traffic

SQL = "SELECT path, sum(bytes) FROM {} GROUP BY path ORDER BY 2 DESC, 1 LIMIT 10"
HELD = 'narrows_topk_lists_total{outcome="held"}'


def query_bytes(parent, child):
    meter = next(site for site in parent.links().sites if site.name == child.name).link_bytes
    return meter.up.get("query", 0), meter.down.get("query", 0)


@pytest.mark.parametrize("algorithm", ["certified", "tput", "naive"])
@pytest.mark.parametrize(
    "question",
    [
        {"key": "path"},
        {"key": "path", "score": "sum(bytes)", "k": 100},
        {
            "key": ["port", "proto"],
            "score": "sum(kwh)",
            "where": "bytes > 500 AND _site <> 'plant'",
        },
        {"key": ["_site", "path"], "k": 1},
        {"key": "ratio", "k": 3},
        {"key": "path", "score": "sum(drift)"},
        {"key": "path", "score": "sum(ratio)"},
        {"key": "time", "k": 3},
        {"key": "path", "k": 10_000, "where": "port < 3000"},
        {"key": "path", "where": "bytes < 0"},
        {"key": "path", "where": "bytes > (SELECT avg(bytes) FROM flows)"},
    ],
    ids=json.dumps,
)
def test_an_answer_equals_counting_centrally(tree, question, algorithm):
    answer = tree.topk(algorithm=algorithm, **question)
    assert answer["items"] == tree.expected(**question)
    assert (answer["exact"], answer["missing_sites"]) == (True, [])


def test_it_takes_two_rounds_and_few_bytes_on_every_link(tree):
    def cost(algorithm):
        links = [(tree.cloud, tree.plant), (tree.cloud, tree.depot), (tree.plant, tree.line)]
        before = [sum(query_bytes(*link)) for link in links]
        answer = tree.topk(key="path", score="sum(bytes)", k=20, algorithm=algorithm)
        spent = [sum(query_bytes(*link)) - was for link, was in zip(links, before, strict=True)]
        assert answer["stats"]["link_bytes"] == pytest.approx(sum(spent[:2]), rel=0.05)
        return answer, spent

    (certified, little), (naive, much) = cost("certified"), cost("naive")
    assert (certified["rounds"], naive["rounds"]) == (2, 1)
    assert all(20 * a < b for a, b in zip(little, much, strict=True))
    assert 3 * 30 < certified["stats"]["items"] < 3 * 70
    by_child = "SELECT DISTINCT path, _site = 'depot' FROM flows WHERE _site <> 'cloud'"
    assert naive["stats"]["items"] == len(tree.rows(by_child))


def test_a_lower_tier_answers_for_its_own_subtree(tree):
    for site, names in ((tree.plant, "'plant', 'line'"), (tree.line, "'line'")):
        answer = tree.topk(site, key="path")
        assert answer["items"] == tree.expected("path", where=f"_site IN ({names})")
    assert (answer["rounds"], answer["stats"]["link_bytes"]) == (1, 0)


def test_a_time_range(tree):
    within = "time >= '2026-03-01 05:00' AND time < '2026-03-01 19:30'"
    with Client(tree.cloud.url_of("topk"), ROOT) as client:
        since, until = START + timedelta(hours=5), "2026-03-01T20:30+01:00"
        answer = client.topk("FLOWS", "Path", since=since, until=until)
        assert answer["items"] == tree.expected("path", where=within)
        assert client.topk("flows", "path", since="1s", until="9999-01-01")["items"] == []
        assert client.topk("flows", "path", since="99999999d")["items"] == tree.expected("path")


@pytest.mark.parametrize("algorithm", ["xput", "1PA", "2pa/avg", "1pa/wc", "2pa/wc"])
def test_an_answer_that_is_not_proven_has_bounds(tree, algorithm):
    answer = tree.topk(key="path", score="sum(bytes)", k=200, algorithm=algorithm)
    truth = tree.expected("path", "sum(bytes)", k=10**6)
    totals = {item["key"]: item["score"] for item in truth}
    assert answer["rounds"] <= 2
    if answer["exact"]:
        assert algorithm != "1PA"
        assert answer["items"] == truth[:200]
    else:
        assert all(i["score"] == i["low"] <= totals[i["key"]] <= i["high"] for i in answer["items"])


def test_a_query_takes_the_same_path_by_itself(tree):
    answer = tree.cloud.client.query(SQL.format("flows"))
    assert answer["rows"] == tree.rows(SQL.format("flows"))
    plain = tree.cloud.client.query(SQL.format("flows").replace("LIMIT 10", ""))["stats"]
    assert (answer["stats"]["topk_rounds"], "topk_rounds" in plain) == (2, False)
    assert 20 * answer["stats"]["link_bytes"] < plain["link_bytes"]
    steps = tree.cloud.client.query("EXPLAIN " + SQL.format("flows"))["rows"]
    assert [step[0] for step in steps] == ["fragment 0", "top-k 0", "final"]
    assert "k = 10" in steps[1][2]


@pytest.mark.parametrize(
    ("sql", "ranked"),
    [
        ("SELECT proto, count(*) FROM flows GROUP BY 1 ORDER BY 2 DESC LIMIT 1", False),
        ("SELECT path, sum(drift) FROM flows GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 5", False),
        (
            "SELECT path, count(*) FROM flows GROUP BY 1 ORDER BY 2 DESC, 1 DESC "
            "LIMIT 9 OFFSET 150",
            True,
        ),
        (
            "SELECT md5(path)::UUID, time::DATE, proto = 'tcp', sum(kwh::DECIMAL(9, 3)) FROM flows "
            "GROUP BY ALL ORDER BY 4 DESC, 1, 2, 3 LIMIT 5",
            True,
        ),
        (
            "FROM (SELECT path, count(*) AS n FROM flows GROUP BY 1 ORDER BY n DESC, 1 LIMIT 8) a "
            "JOIN (SELECT path, sum(kwh) AS e FROM flows GROUP BY 1 ORDER BY e DESC, 1 LIMIT 5) b "
            "USING (path) ORDER BY n",
            True,
        ),
    ],
)
def test_queries_are_right_by_either_path(tree, sql, ranked):
    answer = tree.cloud.client.query(sql)
    assert json.loads(json.dumps(tree.rows(sql), default=str)) == answer["rows"]
    assert ("topk_rounds" in answer["stats"]) == ranked


def test_sites_with_few_keys_none_or_negative_scores_count_too(tree):
    tree.write(tree.line, "mixed", traffic(7))
    before = tree.expected("path", "sum(bytes)", stream="mixed")
    few = traffic(8, 30).set_column(4, "bytes", pa.array([-(10**5)] * 30))
    tree.write(tree.depot, "mixed", few)
    answer = tree.topk(stream="mixed", key="path", score="sum(bytes)")
    assert answer["items"] == tree.expected("path", "sum(bytes)", stream="mixed")
    assert answer["rounds"] > 1
    assert answer["items"] != before


def test_rows_in_replicas_count_once(tree):
    set_policy(tree.cloud, "replicate-all", stream="copied")
    for seed, site in enumerate((tree.depot, tree.line)):
        tree.write(site, "copied", traffic(seed))
    tree.depot.client.flush()
    eventually(lambda: replicas(tree.cloud, "copied"))
    tree.write(tree.depot, "copied", traffic(3))
    assert tree.topk(stream="copied", key="path")["items"] == tree.expected("path", stream="copied")
    assert tree.cloud.client.query(SQL.format("copied"))["rows"] == tree.rows(SQL.format("copied"))


def between_rounds(tree, asking, meanwhile):
    """The first round waits for the depot until `meanwhile` is done."""
    was, _ = query_bytes(tree.cloud, tree.plant)
    tree.depot.parent.stall_after(0)
    with ThreadPoolExecutor() as pool:
        try:
            answer = pool.submit(asking)
            eventually(lambda: query_bytes(tree.cloud, tree.plant)[0] > was)
            meanwhile()
        finally:
            tree.depot.parent.mend()
        return answer.result()


def test_all_rounds_see_one_snapshot(tree):
    for seed, site in enumerate((tree.depot, tree.line, tree.plant)):
        tree.write(site, "moving", traffic(seed))
    before = tree.topk(stream="moving", key="path")["items"]
    assert before == tree.expected("path", stream="moving")

    def write():
        tree.write(tree.line, "moving", traffic(9))
        tree.line.client.flush()

    answer = between_rounds(tree, lambda: tree.topk(stream="moving", key="path"), write)
    assert (answer["items"], answer["rounds"]) == (before, 2)
    assert tree.topk(stream="moving", key="path")["items"] == tree.expected("path", stream="moving")


@pytest.mark.parametrize("in_sql", [False, True])
@pytest.mark.parametrize(("lost", "missing"), [("line", ["line"]), ("plant", ["line", "plant"])])
def test_a_site_lost_between_rounds_follows_allow_partial(tree, lost, missing, in_sql):
    site = getattr(tree, lost)

    def losing(**options):
        def asking():
            if in_sql:
                return ask(tree.cloud, SQL.format("flows"), **options)
            return tree.post(key="path", score="sum(bytes)", **options)

        try:
            return between_rounds(tree, asking, site.parent.cut)
        finally:
            site.parent.mend()
            site.wait()

    refusal = losing()
    assert (refusal.status_code, refusal.json()["missing_sites"]) == (503, missing)
    assert "lost between rounds" in refusal.json()["detail"]

    answer = losing(allow_partial=True).json()
    assert (answer["missing_sites"], answer["complete_until"]) == (missing, dict.fromkeys(missing))
    rest = tree.expected("path", "sum(bytes)", where=f"_site NOT IN {missing}")
    if in_sql:
        assert answer["rows"] == [list(item.values()) for item in rest]
    else:
        assert answer["items"] == [item | {"low": item["score"], "high": None} for item in rest]
        assert not answer["exact"]


def test_a_list_is_released_on_its_deadline_and_one_without_room_goes_whole(tree):
    tree.depot.kill()
    tree.depot.restart(max_topk_bytes="200KiB")
    try:
        tree.topk(key="port", where="_site = 'depot'", timeout_s=10)
        assert metric(tree.depot, "narrows_topk_held_bytes") > 50_000
        assert tree.topk(key="path")["items"] == tree.expected("path")
        assert metric(tree.depot, 'narrows_topk_lists_total{outcome="no_room"}') == 1
        eventually(lambda: metric(tree.depot, "narrows_topk_held_bytes") == 0, patience_s=30)
    finally:
        tree.depot.kill()
        tree.depot.restart(max_topk_bytes=None)


def test_the_limit_on_link_bytes_covers_every_round(tree):
    question = {"key": "path", "score": "sum(bytes)", "k": 300, "algorithm": "tput"}
    first_round = tree.topk(**question | {"algorithm": "1pa", "k": 75})["stats"]["link_bytes"]
    refusal = tree.post(**question, max_link_bytes=int(1.3 * first_round))
    assert (refusal.status_code, refusal.json()["limit"]) == (422, "link")
    assert tree.topk(**question, max_link_bytes=10 * first_round)["rounds"] == 3


def test_the_limit_on_the_result_is_on_the_answer_and_not_on_the_askers_list(tree):
    assert tree.topk(key="path", max_result_bytes=5000)["items"] == tree.expected("path")
    in_sql = ask(tree.cloud, SQL.format("flows"), max_result_bytes=5000).json()
    assert in_sql["stats"]["topk_rounds"] == 2
    refusal = tree.post(key="path", k=200, max_result_bytes=5000)
    assert (refusal.status_code, refusal.json()["limit"]) == (422, "result")


def test_lists_that_unpack_to_more_than_a_querys_memory_are_refused(tree):
    tree.cloud.kill("topk")
    tree.cloud.restart(query_memory_bytes="32KiB")  # The datastore runs on as it was.
    try:
        refusal = tree.post(key="path", k=1000)
        assert (refusal.status_code, refusal.json().get("limit")) == (422, "memory")
        assert "Raise query_memory_bytes" in refusal.json()["detail"]
        assert tree.topk(key="path")["items"] == tree.expected("path")

        eventually(lambda: "topk_rounds" in tree.cloud.client.query(SQL.format("flows"))["stats"])
        many = SQL.format("flows").replace("LIMIT 10", "LIMIT 1000")
        assert "top-k" in str(tree.cloud.client.query("EXPLAIN " + many))
        answer = tree.cloud.client.query(many)
        assert (answer["rows"], "topk_rounds" in answer["stats"]) == (tree.rows(many), False)
    finally:
        tree.cloud.kill("topk")
        tree.cloud.restart(query_memory_bytes=None)
    eventually(lambda: "topk_rounds" in tree.cloud.client.query(SQL.format("flows"))["stats"])


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"k": 0}, "k: Input should be greater than or equal to 1"),
        ({"k": 10_001}, "less than or equal to 10000"),
        ({"k": True}, "k: Input should be a valid integer"),
        ({"key": []}, "list of 1 to 16"),
        ({"key": 5}, "a column's name"),
        ({"key": ["path", "PATH"]}, "twice"),
        ({"key": ""}, "empty"),
        ({"key": "nope"}, "'flows' has no column 'nope'. DESCRIBE lists them."),
        ({"key": ["port", "PAHT"]}, "Did you mean 'path'?"),
        ({"key": "flows"}, "no column 'flows'"),
        ({"key": 'path", 1 FROM flows --'}, "has no column"),
        ({"score": "avg(bytes)"}, "neither sum(COLUMN) nor count(*)"),
        ({"score": "sum()"}, "empty"),
        ({"score": "sum(bytes) + sum(kwh)"}, "has no column"),
        ({"score": "sum(proto)"}, "'proto' does not hold numbers"),
        ({"score": "sum(time)"}, "'time' does not hold numbers"),
        ({"stream": "flowz"}, "Did you mean 'flows'?"),
        ({"where": "bytes >"}, "`where` is not one SQL condition"),
        ({"where": "true) GROUP BY 1 --"}, "`where` is not one SQL condition"),
        ({"where": "true; DROP TABLE flows"}, "`where` is not one SQL condition"),
        ({"where": "true FROM flows"}, "`where` is not one SQL condition"),
        ({"where": "bytes > 5 kb"}, "stray word 'kb'"),
        ({"where": "count(*) > 1"}, "aggregate"),
        ({"where": "path IN (FROM read_csv('x.csv'))"}, "not allowed"),
        ({"since": "yesterday"}, "is not a time"),
        ({"since": "1h", "until": "2h"}, "must be after"),
        ({"algorithm": "best"}, "'certified', 'naive'"),
        ({"error_budget": 0.1}, "only for the algorithms 1pa and 2pa"),
        ({"limit": 3}, "limit: Extra inputs"),
    ],
    ids=str,
)
def test_bad_input_is_refused_by_name(tree, body, words):
    refusal = tree.post(**{"key": "path", **body})
    assert (refusal.status_code, words in refusal.json()["detail"]) == (400, True), refusal.text


def test_a_condition_may_begin_with_its_keyword(tree):
    answer = tree.topk(key="path", where="WHERE proto = 'udp'")
    assert answer["items"] == tree.expected("path", where="proto = 'udp'")


def test_a_reference_table_is_ranked_or_refused_as_a_stream_is(tree):
    csv_body = {"content": "model,kw\na,1\nb,2\na,4\n", "headers": {"content-type": "text/csv"}}
    tree.line.http.put(f"{tree.line.url_of('datastore')}/v1/tables/models", **csv_body)
    question = {"site": tree.line, "stream": "models", "key": "model"}
    assert tree.topk(**question, score="sum(kw)", k=1)["items"] == [{"key": "a", "score": 5}]
    assert "no column 'time'" in tree.post(**question, since="1h").text
    assert "does not hold numbers" in tree.post(**question, score="sum(model)").text


def test_a_token_reads_only_its_streams(tree):
    tree.write(tree.cloud, "secret", traffic(1, 5))
    token = tree.cloud.create_token("panel", "read", streams=["flows"])
    eventually(lambda: tree.post(token=token, key="path").is_success)
    assert tree.post(token=token, stream="secret", key="path").status_code == 403
    peeking = tree.post(token=token, key="path", where="port IN (SELECT port FROM secret)")
    assert (peeking.status_code, "'panel'" in peeking.text) == (403, True)
    assert "secret" not in tree.post(token=token, key="path", stream="secre").text
    assert tree.post(token="wrong", key="path").status_code in (401, 503)


def test_the_command(tree):
    def topk(*arguments):
        return run("topk", *arguments, url=tree.cloud.url_of("topk"), token=ROOT)

    shown = topk("flows", "--key", "port", "--key", "proto", "--score", "sum(bytes)", "-k", 3)
    header, _, *lines = map(str.split, shown.stdout.splitlines())
    assert header == ["port", "proto", "sum(bytes)"]
    expected = tree.expected(["port", "proto"], "sum(bytes)", 3)
    assert lines == [list(map(str, [*item["key"], item["score"]])) for item in expected]
    assert shown.stderr.startswith("Exact, in 2 rounds")

    rough = topk("flows", "--key", "path", "-k", 200, "--algorithm", "1pa", "--format", "csv")
    assert rough.stdout.startswith("path,count(*),low,high\n")
    assert rough.stderr.startswith("Not proven exact, in 1 round")
    as_json = topk("flows", "--key", "path", "--where", "proto = 'udp'", "--format", "json")
    assert json.loads(as_json.stdout)["items"] == tree.expected("path", where="proto = 'udp'")

    tree.cloud.client.write("odd names", [{'a "b"': "=1+1", "n (x)": 2**62}] * 8)
    odd = topk("odd names", "--key", 'a "b"', "--score", 'SUM( "n (x)" )', "--format", "csv")
    assert list(csv.reader(io.StringIO(odd.stdout)))[1] == ["'=1+1", str(2**65)]
    refused = topk("flows", "--key", "path", "--from", "soon")
    assert (refused.exit_code, "--from: 'soon' is not a time" in refused.stderr) == (1, True)


def test_metrics_count_its_work(tree):
    names = ('runs_total{outcome="exact"}', 'runs_total{outcome="refused"}', "link_bytes_total")

    def counts():
        return [metric(tree.cloud, f"narrows_topk_{name}", "topk") for name in names]

    before, held = counts(), metric(tree.line, HELD)
    spent = tree.topk(key="path")["stats"]["link_bytes"]
    tree.post(key="nope")
    assert [now - was for now, was in zip(counts(), before, strict=True)] == [1, 1, spent]
    assert metric(tree.line, HELD) == held + 1


def test_without_the_service_a_query_gets_every_group(tree):
    tree.cloud.kill("topk")
    try:
        for _ in range(2):  # Before the datastore has noticed, and after.
            answer = tree.cloud.client.query(SQL.format("flows"))
            assert answer["rows"] == tree.rows(SQL.format("flows"))
            assert "topk_rounds" not in answer["stats"]
            eventually(lambda: metric(tree.cloud, 'narrows_degraded{component="topk"}'))
        assert "topk" in degraded(tree.cloud)
        assert "top-k" not in str(tree.cloud.client.query("EXPLAIN " + SQL.format("flows")))
    finally:
        tree.cloud.restart()
    eventually(lambda: "topk_rounds" in tree.cloud.client.query(SQL.format("flows"))["stats"])
