"""A forked site stands in faithfully for one that is started afresh."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from narrows_loadgen.fleet import Fleet
from narrows_loadgen.warm import Starter
from tests.analytics import operators
from tests.analytics.live import put
from tests.loadgen.leftovers import assert_all_end
from tests.support.live import eventually


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    starter = Starter()
    monkeypatch.setattr("narrows_loadgen.site.Process", starter.start)
    with Fleet(tmp_path) as fleet:
        yield fleet
    starter.close()


def is_fork(site):
    return psutil.Process(site.pid_of("datastore")).ppid() != os.getpid()


def test_a_fork_ends_as_a_process_does_and_a_changed_environment_gets_none(fleet, monkeypatch):
    site = fleet.start("plant")
    assert is_fork(site)
    assert site.client.query("SELECT 1")["rows"] == [[1]]
    assert psutil.Process(site.pid_of("datastore")).children() == []
    site.kill()
    assert site.exit_codes() == [-signal.SIGKILL]

    site.restart(wait=False, partition_rows=-1)
    eventually(lambda: site.exit_codes() == [1])
    assert "partition_rows" in site.log()

    monkeypatch.setenv("TZ", "Pacific/Chatham")
    site.restart(wait=False, partition_rows=1000)
    assert not is_fork(site)


def test_a_fork_and_its_pipelines_find_what_is_added_to_the_path(fleet, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(operators.install(tmp_path / "operators")))
    site = fleet.start("plant")
    assert is_fork(site)
    boxes = "{a: {source: s, columns: {v: bigint}}, b: {python: edition}}"
    put(site, "found", f"{{boxes: {boxes}, outputs: {{out: {{stream: t}}}}}}")
    assert psutil.Process(site.pid_of("analytics")).children() == []


def test_no_import_of_any_test_has_made_the_sites_start_cold(tmp_path, request):
    """That is no error in itself, and yet nearly doubles the time of the tests."""
    with Fleet(tmp_path) as fleet:
        assert is_fork(fleet.start("plant")) != request.config.getoption("--cold")


OWNER = """
import sys
from narrows_loadgen import fleet, site
from narrows_loadgen.warm import Starter

starter = Starter()
site.Process = starter.start
plant = fleet.Fleet(sys.argv[1]).start("plant")
print(plant.pid_of("datastore"), flush=True)
sys.stdin.read()
"""


def test_a_fork_and_its_template_die_with_their_owner(tmp_path):
    command, root = [sys.executable, "-c", OWNER, tmp_path], Path(__file__).parents[2]
    with subprocess.Popen(
        command, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as owner:
        site = psutil.Process(int(owner.stdout.readline()))
        started = [site, site.parent()]
        owner.kill()
    assert_all_end(started)
