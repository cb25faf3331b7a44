"""What leaves a site under a privacy rule."""

import json
import time

import pyarrow as pa
import pytest

from narrows.formats.parts import split_parts
from narrows.formats.wire import decode_table
from narrows_datastore.fragment import PLAN_VERSION
from tests.support.ageing import START_S, TAGS, Everything, at, readings
from tests.support.live import ask, eventually, put, replicas, run, write_table

HOUR_S = 3600
HOURLY = "SELECT date_trunc('hour', time), _site, machine, count(*), avg(v), max(n), stddev(v) "
HOURLY += "FROM m GROUP BY ALL"


@pytest.fixture(scope="module")
def sites(shared_fleet):
    """The rule is the plant's, and binds its line. The cloud had copied everything before."""
    cloud = shared_fleet.start("cloud", replication="replicate-all")
    plant = shared_fleet.start("plant", parent=cloud, replication="replicate-all")
    line, oracle = shared_fleet.start("line", parent=plant), Everything()
    for site in (plant, line):
        for part in range(3):
            rows = readings(START_S + part * 5000, 5000, 20, seed=len(site.name))
            write_table(site, "m", rows, tags=TAGS, identity="series")
            oracle.add(rows, site.name)
            site.client.flush()
    eventually(lambda: sum(one["rows"] for one in replicas(cloud, "m")) == 2 * 3 * 750)
    put(plant, "privacy", "m", stream="M", granularity="1h")
    return cloud, plant, line, oracle


@pytest.mark.parametrize(
    "sql",
    [
        HOURLY,
        'SELECT floor(extract(epoch from time)/7200)*7200 AS "time", avg(v) FROM m GROUP BY 1',
        "SELECT count(*), sum(v), min(v), count(status), count(DISTINCT machine) FROM m",
        f"SELECT hour(time), sum(n) FROM m WHERE time >= {at(HOUR_S)} AND time < {at(3 * HOUR_S)} "
        "AND machine <> 'm1' GROUP BY 1",
        "SELECT time_bucket(INTERVAL 1 DAY, time, 'Europe/Berlin'), var_pop(v) FROM m GROUP BY 1",
        "SELECT machine, sum(n) FROM m GROUP BY 1 ORDER BY 2 DESC LIMIT 2",
    ],
)
def test_aggregates_over_whole_buckets_are_right_and_copy_nothing(sites, sql):
    cloud, _, _, oracle = sites
    oracle.check(sql, cloud.client.query(sql))
    assert not replicas(cloud, "m")


@pytest.mark.parametrize(
    "sql",
    [
        "FROM m",
        "SELECT DISTINCT time FROM m",
        "SELECT median(v) FROM m",
        "SELECT approx_quantile(v, 0.5) FROM m",
        "SELECT machine, arg_max(v, time) FROM m GROUP BY 1",
        "SELECT max(time) FROM m",
        "SELECT max(status) FROM m",
        "SELECT v, count(*) FROM m GROUP BY 1",
        "SELECT count(*) FROM m WHERE v > 1010",
        "SELECT count(*) FILTER (status = 'fault') FROM m",
        "SELECT sum(CASE WHEN minute(time) = 7 THEN v END) FROM m",
        "SELECT minute(time), sum(v) FROM m GROUP BY 1",
        "SELECT floor(extract(epoch from time)/1800)*1800, sum(v) FROM m GROUP BY 1",
        "SELECT time_bucket(INTERVAL 90 MINUTE, time), sum(v) FROM m GROUP BY 1",
        "SELECT time_bucket(INTERVAL 1 DAY, time, 'Asia/Kolkata'), sum(v) FROM m GROUP BY 1",
        f"SELECT sum(v) FROM m WHERE time < {at(HOUR_S + 20)}",
        f"SELECT sum(v) FROM m WHERE time <= {at(HOUR_S)}",
        f"SELECT sum(v) FROM m WHERE time = {at(HOUR_S)}",
        "SELECT average(time_weight('linear', time, v)) FROM m GROUP BY _site, machine",
    ],
)
def test_a_query_that_needs_more_gets_the_rule_while_local_users_see_everything(sites, sql):
    cloud, plant, _, _ = sites
    answer = ask(cloud, sql, allow_partial=True)
    assert answer.status_code == 403, answer.text
    assert answer.json()["rule"]["granularity"] == "1h"
    assert "leaves 'plant' only as aggregates over whole buckets of 1h" in answer.json()["detail"]
    assert ask(plant, sql).status_code == 200


def test_no_other_path_takes_more(sites, tmp_path):
    cloud, *_ = sites
    for route, body in (
        ("topk", {"key": "n", "score": "count(*)", "k": 3}),
        ("summaries", {"form": "sample", "columns": ["time", "v"]}),
    ):
        answer = cloud.http.post(f"{cloud.url}/v1/{route}", json={"stream": "m", **body})
        assert answer.status_code == 403
    exported = run("export", tmp_path / "m.csv", "--stream", "m", "--url", cloud.url)
    assert "leaves 'plant' only" in exported.output
    assert cloud.client.topk("m", "machine", until="2025-01-01")["exact"]


def test_with_a_resolution_the_range_moves_to_whole_buckets(sites):
    cloud, _, _, oracle = sites
    sql = "SELECT count(*), sum(n) FROM m WHERE time >= {} AND time < {}"
    answer = cloud.client.query(sql.format(at(100), at(HOUR_S + 20)), resolution="1h")
    oracle.check(sql.format(at(HOUR_S), at(2 * HOUR_S)), answer)
    assert [(one["source"], one["use"]) for one in answer["sources"]] == [
        ("private", "approximate")
    ]


def test_a_bucket_that_has_not_ended_stays(sites):
    cloud, plant, _, _ = sites
    put(plant, "privacy", "now", stream="now", granularity="1d")
    plant.client.write_lines(f"now v=1 {(int(time.time()) + 600) * 10**9}\nnow v=2 1")
    answer = cloud.client.query("SELECT sum(v) FROM now")
    assert (answer["rows"], answer["exact"]) == ([[2]], False)
    assert (answer["sources"][0]["source"], answer["sources"][0]["use"]) == ("private", "left out")


def as_the_parent(plant, fragment, **about):
    """What a parent that does not keep to the protocol gets."""
    ask = {"version": PLAN_VERSION, "timeout_s": 30, "fragments": [{"stream": "m", **fragment}]}
    ask["streams"] = {"m": about}
    while True:
        answer = plant.http.post(f"{plant.url}/internal/fragment", json=ask, timeout=60)
        if answer.is_error:
            return answer.json()["detail"], None
        header, *payloads = split_parts(answer.content)
        if "schemas" not in (header := json.loads(header)):
            return header, decode_table(payloads[0]) if payloads[0] else pa.table({})
        about["schemas"] = header["schemas"]["m"]["digest"]


def test_neither_claims_nor_bounds_nor_errors_get_a_parent_part_of_a_bucket(sites):
    _, plant, line, oracle = sites
    count = {"grouped": True, "states": [{"kind": "rows"}]}
    held = {}
    for site in (plant, line):
        epoch = site.http.get(f"{site.url}/v1/streams/m/changes?limit=1").json()["position"]
        coverage = {"ranges": [[1, 1]], "positions": [[epoch.partition("-")[0], 1]]}
        held[site.name] = [{"coverage": coverage}]
    header, rows = as_the_parent(plant, count, held=held, pins=[{}], rule={"threshold": 0})
    assert rows[0].to_pylist() == [oracle.value("SELECT count(*) FROM m")]
    assert set(header["streams"]["m"]) == {"origins"}
    assert all(set(one) == {"verdicts"} for one in header["streams"]["m"]["origins"].values())

    bounds = [{"column": "time", "high": (START_S + 10) * 10**6}, {"column": "v", "low": 1e9}]
    _, rows = as_the_parent(plant, {**count, "bounds": bounds, "columns": {"v": "DOUBLE"}})
    assert rows[0].to_pylist() == [2 * 3 * 180]

    cast = {"columns": {"status": "DOUBLE"}, "states": [{"kind": "sum", "arguments": ["status"]}]}
    detail, _ = as_the_parent(plant, {**count, **cast})
    assert "the cause stays here" in detail


def test_what_an_answer_says_of_aged_rows_has_no_finer_time(sites):
    cloud, plant, _, _ = sites
    put(plant, "privacy", "old", stream="old", granularity="1h")
    plant.client.write_lines(f"old v=1 {(START_S + 1234) * 10**9}")
    plant.client.flush()
    put(plant, "retention", "old", stream="old", mode="expire", after="1d")
    sql = "SELECT count(*) FROM old WHERE time < '2025-01-01'"
    (told,) = eventually(lambda: cloud.client.query(sql).get("sources"))
    assert (told["first"], told["last"]) == ("2024-01-01T00:00:00Z", "2024-01-01T00:59:59.999999Z")
