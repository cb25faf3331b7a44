import signal

import duckdb
import pytest

from narrows_loadgen.demo.oracle import difference
from narrows_loadgen.fleet import Fleet
from narrows_loadgen.plant import START_S
from narrows_loadgen.processes import wait_until
from narrows_loadgen.traffic.workloads import WORKLOADS
from tests.loadgen.traffic.driving import (
    assert_stored_once,
    expected_rows,
    loadgen,
    running,
    summary_of,
)


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("fleet")) as fleet:
        cloud = fleet.start("cloud", wait=False)
        plants = [fleet.start(name, parent=cloud, wait=False) for name in ("a", "b")]
        fleet.wait()
        yield cloud, *plants


def await_rows(site, stream):
    wait_until(lambda: stream in [one["name"] for one in site.client.streams()], 60, site.log)


@pytest.mark.parametrize("name", WORKLOADS)
def test_the_fleet_holds_the_rows_and_answers_as_one_duckdb(sites, name):
    cloud, a, b = sites
    flags = ["--rate=100", "--seed=5", "--backfill=2m", "--duration=1", "--query-rate=12"]
    summary = summary_of(name, "--url", a.url, "--url", b.url, "--query-url", cloud.url, *flags)
    counts = [(w["site"], w["rows"], w["backfill_rows"]) for w in summary["writes"]]
    assert counts == [("a", 12_100, 12_000), ("b", 12_100, 12_000)]
    assert (summary["rows"], summary["failure"], summary["interrupted"]) == (24_200, None, False)
    assert_stored_once(cloud, summary)

    workload, asked = WORKLOADS[name], summary["queries"]
    queries = workload.dashboard(name, START_S + 1) | workload.analysis(name, START_S + 1, 0)
    assert (asked["answered"], asked["partial"], asked["failed"]) == (12, 0, 0)
    assert asked["by_name"].keys() == queries.keys()
    assert asked["link_bytes"] == sum(one["link_bytes"] for one in asked["by_name"].values()) > 0
    with duckdb.connect() as oracle:
        oracle.execute("SET TimeZone = 'UTC'")
        oracle.register(name, expected_rows(summary))
        for sql in queries.values():
            assert difference(oracle.sql(sql).to_arrow_table(), cloud.query_table(sql)) is None, sql


def test_a_site_that_is_killed_and_restarted_gets_every_row_once(sites, tmp_path):
    cloud, a, b = sites
    with running(tmp_path, "flows", "--url", a.url, "--url", b.url, "--stream=crash") as run:
        await_rows(a, "crash")
        a.kill()
        try:
            run.wait_for(f"{a.url} does not answer")
        finally:
            a.restart()
        run.wait_for(f"{a.url} takes rows again.")
        await_rows(b, "crash")
        run.process.terminate()
        summary = run.summary()
    assert summary["writes"][0]["retries"] > 0
    assert_stored_once(cloud, summary)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM], ids=lambda one: one.name)
def test_a_signal_ends_an_endless_run_with_a_true_summary(sites, tmp_path, ending):
    _, a, _ = sites
    with running(tmp_path, "flows", "--url", a.url, "--stream", ending.name) as run:
        await_rows(a, ending.name)
        run.process.send_signal(ending)
        summary = run.summary()
    assert (summary["interrupted"], summary["failure"]) == (True, None)
    assert_stored_once(a, summary)


def test_answers_without_a_site_are_counted_as_partial(sites):
    cloud, a, b = sites
    summary_of("factory", "--url", a.url, "--stream=part", "--backfill=1", "--duration=0")
    b.kill()
    try:
        result = loadgen("factory", "--query-url", cloud.url, "--stream=part", "--duration=1")
    finally:
        b.restart()
    assert result.exit_code == 0, result.output
    assert "Partial: 1 (without b). Failed: 0." in result.stdout
