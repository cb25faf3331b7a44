"""Sketches across sites."""

import json

import numpy as np
import pyarrow as pa
import pytest

from tests.support.live import ask, eventually, put, run

ROWS = 1_000_000
NETWORKS = {"a": "10.1.2.", "b": "10.9.9."}


@pytest.fixture(scope="module")
def sites(shared_fleet):
    cloud = shared_fleet.start("cloud", replication="ship-only", steering_interval_s=1)
    values, ids = [], []
    for seed, (name, network) in enumerate(NETWORKS.items()):
        site, random = shared_fleet.start(name, parent=cloud), np.random.default_rng(seed)
        values.append(random.lognormal(seed, 1, ROWS))
        ids.append(random.integers(0, 1_500_000, ROWS))
        times = pa.array(np.arange(ROWS) * 1000, pa.timestamp("us", "UTC"))
        site.append_table("m", pa.table({"time": times, "v": values[-1], "id": ids[-1]}))
        busy = [f"{network}{number % 200}" for number in range(3000)]
        others = [f"{20 + number % 200}.{number % 251}.0.1" for number in range(7000)]
        flows = {"time": times[:10_000], "src": busy + others, "bytes": [100] * 10_000}
        site.append_table("flows", pa.table(flows))
    return cloud, np.concatenate(values), np.concatenate(ids)


def summary(cloud, **body):
    return cloud.http.post(f"{cloud.url}/v1/summaries", json={"stream": "flows", **body})


def test_a_p99_and_a_distinct_count_each_take_under_20_kb_a_site(sites):
    cloud, values, ids = sites
    p99 = cloud.client.query("SELECT approx_quantile(v, 0.99) FROM m")
    count = cloud.client.query("SELECT approx_count_distinct(id) FROM m")
    # The sketch of quantiles draws its own random bits, so this allows twice the stated error.
    assert abs((values <= p99["rows"][0][0]).mean() - 0.99) <= 2 * p99["sources"][0]["error"]
    assert count["rows"] == [[pytest.approx(len(np.unique(ids)), rel=0.02)]]
    for answer, form in ((p99, "quantiles"), (count, "distinct")):
        assert answer["stats"]["link_bytes"] < 2 * 20_000
        assert (answer["exact"], answer["sources"][0]["form"]) == (False, form)


def test_a_tree_drills_down_and_gives_the_difference_of_two_sites(sites):
    cloud, *_ = sites
    tree = "summary", "flows", "tree", "src", "bytes", "--format", "json", "--url", cloud.url
    rows = json.loads(run(*tree, "--ask", "share=0.1").stdout)["rows"]
    assert {"10.1.2.0/24", "10.9.9.0/24"} <= {row[0][0] for row in rows}
    rows = json.loads(run(*tree, "--ask", "below=[10.9.0.0/16]").stdout)["rows"]
    assert rows
    assert all(row[0][0].startswith("10.9.") for row in rows)
    sides = "--where", "_site = 'a'", "--minus-where", "_site = 'b'"
    rows = json.loads(run(*tree, *sides, "--ask", "share=0.25").stdout)["rows"]
    changes = {row[0][0]: row[-1] for row in rows}
    assert changes["10.1.2.0/24"] == pytest.approx(300_000, abs=10_000)
    assert changes["10.9.9.0/24"] == pytest.approx(-300_000, abs=10_000)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"form": "nothing", "columns": ["src"]}, "no aggregator 'nothing'"),
        ({"form": "quantiles", "columns": ["src"]}, "takes numbers"),
        ({"form": "quantiles", "columns": ["absent"]}, "absent"),
        ({"form": "quantiles", "columns": ["bytes"], "settings": {"k": 1}}, "k must be"),
        ({"form": "quantiles", "columns": ["bytes"], "ask": {"rank": 1}}, "takes quantiles"),
        ({"form": "quantiles", "columns": ["bytes"], "minus": {"since": "1d"}}, "no difference"),
        ({"form": "distinct", "columns": ["src"], "where": "random() < 0.5"}, "`where`"),
        ({"form": "distinct", "columns": ["src"], "where": "true) UNION (SELECT 1"}, "`where`"),
        ({"form": "distinct", "columns": ["src"], "resolution": "soon"}, "resolution"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_question_names_its_cause(sites, body, cause):
    answer = summary(sites[0], **body)
    assert answer.status_code == 400
    assert cause in answer.json()["detail"]


def test_a_tight_link_gets_a_coarser_sketch_only_where_the_query_allows(sites):
    cloud, values, _ = sites
    sql = "SELECT approx_quantile(v, 0.5) FROM m WHERE _site = 'a'"
    assert ask(cloud, sql, max_link_bytes=8000).status_code == 422
    answer = cloud.client.query(sql, max_link_bytes=8000, max_error=0.02)
    error = answer["sources"][0]["error"]
    assert 0.01 < error <= 0.02
    assert abs((values[:ROWS] <= answer["rows"][0][0]).mean() - 0.5) <= 2 * error

    def error_of(**allowed):
        return cloud.client.query(sql, **allowed)["sources"][0]["error"]

    fine = error_of(max_error=0.02)
    assert fine < 0.005
    put(cloud, "link-policy", "a", site="a", daily_budget="30MB")

    def is_coarse_once_the_budget_is_low():
        budget = cloud.links().sites[0].budget
        if budget and budget.periods and budget.periods[0].used_bytes < 21_500_000:
            cloud.query_table(f"SELECT v + {len(drawn)} FROM m WHERE _site = 'a' LIMIT 300000")
            drawn.append(True)
        return error_of(max_error=0.02) == error

    drawn = []
    eventually(is_coarse_once_the_budget_is_low)
    assert error_of() == fine
