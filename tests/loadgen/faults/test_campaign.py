"""Short campaigns on real sites."""

import json
import tempfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from narrows.cli import main
from narrows_loadgen.faults import injection, rig
from narrows_loadgen.faults.schedule import KINDS
from tests.support.servers import KAFKA_LIBS

# Kafka takes longer to start than all the rest takes to run, and a fork's workers are not its own.
CHEAP = sorted(KINDS.keys() - {"kafka", "kill-workers"})


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    in_folder = partial(tempfile.TemporaryDirectory, dir=folder)
    monkeypatch.setattr(
        "narrows_loadgen.scratch.tempfile", SimpleNamespace(TemporaryDirectory=in_folder)
    )
    yield
    assert not list(folder.iterdir())
    assert str(folder) not in Path("/proc/mounts").read_text()


def campaign(kinds, *options):
    only = [f"--only={kind}" for kind in kinds]
    return CliRunner().invoke(main, ["faults", *only, *map(str, options)], catch_exceptions=False)


def test_the_fleet_keeps_its_promises_through_every_cheap_kind_of_fault(tmp_path):
    if lacking := rig.lacking(CHEAP, KAFKA_LIBS):
        pytest.skip(str(lacking))
    run = campaign(CHEAP, "--seed=0", "--faults", len(CHEAP), "--keep", tmp_path, "--json")
    assert run.exit_code == 0, run.output
    report = json.loads(run.stdout)
    assert report["passed"]
    assert report["faults_by_kind"] == dict.fromkeys(CHEAP, 1)
    assert report["replica_rows"]["plant"]
    assert not list(tmp_path.glob("run-*"))


def test_a_site_that_loses_rows_fails_the_run_which_is_kept(tmp_path, monkeypatch):
    def delete(_, site, __):
        site.http.delete(f"{site.url}/v1/streams/events").raise_for_status()
        yield injection.Harm("its rows deleted")

    monkeypatch.setitem(injection._BLOCKS, "cut", delete)
    run = campaign(["cut", "kafka"], "--faults=1", "--keep", tmp_path, "--kafka-libs", tmp_path)
    assert run.exit_code == 1
    assert "Leaving out kafka: Kafka is absent" in run.stderr
    assert " lost: " in run.stdout
    (kept,) = tmp_path.glob("run-*")
    assert json.loads((kept / "history.json").read_text())["writes"]
    assert len(list(kept.glob("sites/*/*.log"))) == 5


def test_with_no_kind_left_nothing_is_run(tmp_path):
    run = campaign(["kafka"], "--kafka-libs", tmp_path)
    assert run.exit_code == 1
    assert "Cannot do kafka: Kafka is absent" in run.stderr
