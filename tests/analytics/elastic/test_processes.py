"""Workers as processes, and what a user sees of any workers."""

import json
import os
import signal
from contextlib import asynccontextmanager, suppress

import psutil
import pytest

from narrows_analytics.elastic.processes import Processes
from tests.analytics.elastic import fragile
from tests.analytics.elastic.contract import Contract
from tests.analytics.elastic.plant import PIPELINE, Plant
from tests.analytics.live import follow, pipelines, status, submit
from tests.support.live import degraded, eventually

pytestmark = pytest.mark.usefixtures("with_fragile")


class Side:
    kind, image = "processes", None

    def __init__(self, folder):
        self._folder = folder

    @asynccontextmanager
    async def pool(self, job):
        pool = Processes(job, self._folder)
        yield pool
        await pool.close()

    def running(self, site=None):
        found = []
        for child in psutil.Process(site and site.pid_of("analytics")).children():
            with suppress(psutil.Error):
                found += [child.pid] * ("narrows_analytics.elastic.worker" in child.cmdline())
        return found

    def kill(self, pid):
        os.kill(pid, signal.SIGKILL)

    def exists(self, pid):
        with suppress(psutil.Error):
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        return False


@pytest.fixture
def side(tmp_path):
    return Side(tmp_path)


@pytest.fixture(scope="module")
def shared_site(shared_fleet, with_fragile):
    return shared_fleet.start("plant", shedding_interval_s=0.5)


@pytest.fixture
def site(shared_site):
    yield shared_site
    for one in shared_site.http.get(pipelines(shared_site)).json()["pipelines"]:
        shared_site.http.delete(pipelines(shared_site, one["name"])).raise_for_status()


class TestProcesses(Contract):
    pass


def test_a_deadly_row_becomes_a_dead_letter_and_the_others_go_on(site):
    plant = Plant(site, "deadly", "scaling: {least: 0, most: 2}")
    assert plant.states == []
    plant.write(30, fragile.RAISES, fragile.DEADLY)
    plant.assert_each_once()
    eventually(lambda: len(plant.letters()) == 2)
    assert {json.loads(row)["n"]: reason[:30] for row, reason in plant.letters()} == {
        fragile.RAISES: "ValueError: unlucky",
        fragile.DEADLY: "3 workers have crashed on it. ",
    }


def test_a_worker_that_keeps_crashing_is_reported_and_loses_no_row(site, side, tmp_path):
    plant = Plant(site, "crashing", box=f"params: {{unless: {tmp_path}/broken}}")
    plant.write(5)
    plant.assert_each_once()
    (tmp_path / "broken").touch()
    side.kill(int(plant.select("worker")[0][0].split(":")[1]))
    eventually(lambda: plant.status["crashes"])
    plant.write(5)
    eventually(lambda: plant.metric("worker_crashes_total", box="model") >= 3)
    assert "backed off. It exited with the code 3" in plant.status["fault"]
    eventually(lambda: "crashing: boxes.model" in degraded(site, "analytics").get("workers", ""))
    (tmp_path / "broken").unlink()
    plant.assert_each_once()
    assert not plant.letters()


def test_a_change_elsewhere_keeps_the_workers_and_a_view_has_its_own(site):
    plant = Plant(site, "kept", "scaling: {most: 1}")
    plant.write(5)
    plant.assert_each_once()
    plant.put("scaling: {most: 1}\nhistory: 1h")
    plant.write(5)
    plant.assert_each_once()
    ((worker,),) = plant.select("DISTINCT worker")
    query = "boxes: {a: {source: kept_in, start: earliest}, b: {python: fragile, replicable: true}}"
    with follow(site, query) as events:
        rows = events.take(10)
    assert [row["square"] for row in rows] == [n * n for n in range(10)]
    assert worker not in {row["worker"] for row in rows}


def test_it_scales_first_and_sheds_only_when_it_cannot(site):
    """A batch of 600 rows takes one worker longer than the delay of 5 s that it may have."""
    plant = Plant(site, "sheds", "shedding: true\nscaling: {most: 8}", "params: {ms: 10}")
    plant.write(600)
    plant.assert_each_once()
    assert plant.metric("scaling_decisions_total", box="model", action="start") > 1

    plant.put("shedding: true\nscaling: {most: 2}", "params: {ms: 10}")
    eventually(lambda: plant.status.get("most") == 2)
    plant.write(20_000)
    eventually(lambda: any(task["dropped"] for task in status(site, "sheds")["tasks"]))
    assert (plant.states, plant.status["may_grow"]) == (["ready"] * 2, False)


def test_the_queue_counts_the_rows_that_wait_in_their_stream(site):
    plant = Plant(site, "queue", "scaling: {most: 1}")
    plant.write(100, fragile.STUCK)
    for _ in range(30):
        plant.write(100)
    eventually(lambda: 2900 <= plant.status.get("queued_rows", 0) <= 3131)


@pytest.mark.parametrize(
    ("top", "box", "fault"),
    [
        ("scaling: true", "", "give it `replicable: true`"),
        ("scaling: {max: 3}", "", "there is no member 'max'"),
        ("scaling: {least: 3, most: 2}", "", "`least` is 3, which is above `most`, 2"),
        ("scaling: {policy: billing-unit}", "", "give the `unit`"),
        ("scaling: {memory: 512}", "", "at least 64MiB"),
        ("scaling: {workers: containers}", "", "boxes.model: Containers need an engine and Kafka"),
        ("", "image: models", "Set docker_hosts and kafka_brokers"),
        ("", "params: {speed: 1}", "boxes.model: The operator cannot be made: TypeError"),
    ],
)
def test_what_cannot_run_is_refused_by_name(site, top, box, fault):
    answer = submit(site, "bad", PIPELINE.format(name="bad", top=top, box=box))
    assert answer.status_code == 400
    assert fault in answer.json()["detail"]
