import dataclasses
import json
import os
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from narrows.cli import main
from narrows.model.errors import NarrowsError
from narrows_loadgen.bench.peers import ingest, queries, run, targets
from narrows_loadgen.bench.peers.edge import Edge
from narrows_loadgen.bench.peers.engines import influxdb, site, victoria_metrics
from narrows_loadgen.bench.peers.small_writes import SmallWrites
from narrows_loadgen.bench.peers.workload import plant_load

JAR = Path(os.environ.get("QUESTDB_JAR", Path(__file__).parents[2] / ".ci/questdb/lib/questdb.jar"))


def bench(*flags):
    done = CliRunner().invoke(main, ["bench", *map(str, flags)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done


@pytest.mark.skipif(not victoria_metrics.find(), reason="victoria-metrics is not installed")
@pytest.mark.skipif(not influxdb.find(), reason="influxd is not installed")
@pytest.mark.skipif(
    not (JAR.exists() and shutil.which("java")), reason="QuestDB is absent: run `make questdb`"
)
def test_every_engine_stores_each_value_and_answers_each_question():
    flags = "--rows", 15_000, "--runs", 1, "--idle", 1, "--questdb", JAR, "--json"
    report = json.loads(bench("peers", *flags).stdout)
    engines = report["engines"]
    assert list(engines) == ["narrows", "VictoriaMetrics", "InfluxDB", "QuestDB", "DuckDB"]
    for name, found in engines.items():
        assert found["version"][0].isdigit()
        assert list(found["query_ms"]) == ["hour", "minutes", "latest"]
        if name != "DuckDB":
            assert (found["ingest"]["values"], found["small_writes"]["writes"]) == (160_000, 400)
    assert len(report["targets"]) == 12
    assert report["edge"]["round_trips"] >= 1


def test_without_peers_it_measures_narrows_alone(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda _: None)
    done = bench("peers", "--only", "ingest", "--rows", 1)
    assert done.stderr.count("is left out") == 3
    assert "Memory under full ingest" in done.stdout
    assert "VictoriaMetrics" not in done.stdout


def test_the_bare_command_runs_every_part(monkeypatch):
    def compare(_, parts, rows, *more):
        raise NarrowsError(f"{sorted(parts)} of {rows}")

    monkeypatch.setattr(run, "compare", compare)
    output = CliRunner().invoke(main, ["bench"]).output
    assert "['edge', 'ingest', 'queries', 'small-writes'] of 2000000" in output


def test_missing_values_and_wrong_answers_fail_the_run(tmp_path):
    load = plant_load(20_000)
    with site.start(tmp_path) as engine:
        with pytest.raises(NarrowsError, match=r"holds \[10000,"):
            ingest.measure(engine, dataclasses.replace(load, bodies=load.bodies[:1]))
        other = dataclasses.replace(load, temperatures=load.temperatures[:50] + 0.01)
        with pytest.raises(NarrowsError, match="narrows has a wrong answer"):
            queries.measure(engine, other, 1)


def test_each_target_is_met_at_its_edge_and_missed_past_it():
    def verdicts(worse):
        def result(rate, writes, ms, peak=0):
            times = dict.fromkeys(["hour", "minutes", "latest"], ms)
            written = ingest.Ingest(1, 1, 1, rate, peak)
            return targets.Result("1", True, written, SmallWrites(1, writes), times)

        results = {
            "narrows": result(1500 - worse, 200 - worse, 30 + worse, 400_000_000 + worse),
            "VictoriaMetrics": result(500, 1, 1),
            "InfluxDB": result(300, 100, 20),
            "DuckDB": result(1, 1, 13.4),
        }
        edge = Edge(3 + worse, 200_000_000 + worse, 0.01 + worse, 1.9 + worse)
        return [verdict.met for verdict in targets.judge(results, edge)]

    assert verdicts(0) == [True] * 12
    assert verdicts(1) == [False] * 12
