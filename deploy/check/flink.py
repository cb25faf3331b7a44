"""The checks of the profile `flink`, in order. Each returns what it found."""

import json
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from deploy.check.compose import Project
from deploy.check.endpoint import Endpoint
from deploy.check.expecting import eventually, expect
from deploy.check.readings import STREAM, Readings
from narrows_loadgen.demo.oracle import difference

_JOBMANAGER, _TASKMANAGER = "flink-jobmanager", "flink-taskmanager"
_PATH = "/v1/pipelines/hot"
_BATCH_ROWS = 10_000
_AGGREGATES = {"n": "count(*)", "mean": "avg(heat)", "peak": "max(heat)"}
_RESULTS = "SELECT machine, n, mean, peak FROM hot WHERE _change = 1"
_BATCH_SQL = f"""
    SELECT machine, {", ".join(f"{sql} AS {name}" for name, sql in _AGGREGATES.items())}
    FROM {STREAM} WHERE heat > 70 GROUP BY machine
"""
_FETCH = "import httpx, sys; print(httpx.get(sys.argv[1]).text)"


class Flink:
    def __init__(self, ports: Mapping[str, str]) -> None:
        self.compose = Project(
            ["docker-compose.yml"],
            {
                "COMPOSE_PROFILES": "flink",
                "NARROWS_FLINK_IMAGE": "narrows-flink:check",
                "STACK_BIND": "127.0.0.1",
                "CLOUD_PORT": ports["cloud"],
                "CLOUD_POSTGRES_PORT": ports["cloud-postgres"],
            },
        )
        self._url = f"https://127.0.0.1:{ports['cloud']}"
        self._readings = Readings()

    def checks(self) -> list[Callable[[], str]]:
        return [
            self.build,
            self.start,
            self.run_a_pipeline,
            self.kill_taskmanager,
            self.add_a_taskmanager,
            self.stop_and_resume,
            self.recreate_flink,
            self.delete_it,
        ]

    def build(self) -> str:
        self.compose("build")
        return "both images are built"

    def start(self) -> str:
        names = self.compose("config", "--services").split()
        cloud = [name for name in names if name.startswith(("cloud-", "flink-"))]
        self.compose("up", "--detach", "--wait", "kafka", "prometheus", *cloud)
        for name in _JOBMANAGER, _TASKMANAGER:
            expect(f"The user of {name}", self.compose.inside(name, "id", "-u"), "9999")
        self._await_slots(8)
        return "the cloud and Flink are healthy, with 8 slots"

    def run_a_pipeline(self) -> str:
        self._write()
        self._put(parallel=2)
        return self._compare()

    def kill_taskmanager(self) -> str:
        self._write()
        self.compose("kill", _TASKMANAGER)
        self._write()
        eventually("It has a fault", lambda: bool(self._status()["fault"]), True)
        self.compose("start", _TASKMANAGER)
        return self._compare()

    def add_a_taskmanager(self) -> str:
        def free_slots() -> list[int]:
            return [one["freeSlots"] for one in self._ask("taskmanagers")["taskmanagers"]]

        self.compose("up", "--detach", "--wait", f"--scale={_TASKMANAGER}=2", _TASKMANAGER)
        self._await_slots(16)
        self._put(parallel=8)
        eventually("Each TaskManager runs tasks", lambda: max(free_slots()) < 8, True)
        self._write()
        return f"with tasks on two TaskManagers, {self._compare()}"

    def stop_and_resume(self) -> str:
        savepoint = self._cloud.call("POST", f"{_PATH}/stop").json()["flink"]["savepoint"]
        self.compose.inside(_JOBMANAGER, "ls", f"{savepoint.removeprefix('file:')}/_metadata")
        self._write()
        self._cloud.call("POST", f"{_PATH}/resume")
        return f"from a savepoint, {self._compare()}"

    def recreate_flink(self) -> str:
        self._write()
        self.compose("up", "--detach", "--no-deps", "--force-recreate", _JOBMANAGER, _TASKMANAGER)
        self._write()
        return f"in new containers, {self._compare()}"

    def delete_it(self) -> str:
        self._cloud.call("DELETE", _PATH)
        left = _JOBMANAGER, "ls", "/checkpoints"
        eventually("The checkpoints", lambda: self.compose.inside(*left), "")
        expect("The jobs that run", self._ask("overview")["jobs-running"], 0)
        return "its job and its checkpoints are gone"

    @cached_property
    def _cloud(self) -> Endpoint:
        token, authority = (
            self.compose.inside("cloud-proxy", "cat", f"/secrets/site/{name}")
            for name in ("token", "ca.pem")
        )
        return Endpoint(self._url, token, authority)

    def _put(self, parallel: int) -> None:
        """All readings are in one window, so its results are right only if its state lasts."""
        window = {"by": "machine", "window": "1h", "timeout": "1s"}
        boxes = {
            "readings": {"source": STREAM, "start": "earliest"},
            "warm": {"filter": "heat > 70"},
            "summed": {"aggregate": _AGGREGATES, "parallel": parallel, **window},
        }
        outputs = {"out": {"stream": "hot", "tags": "machine"}}
        self._cloud.call("PUT", _PATH, json={"runner": "flink", "boxes": boxes, "outputs": outputs})

    def _write(self) -> None:
        self._cloud.append(STREAM, self._readings.make("cloud", _BATCH_ROWS))

    def _compare(self) -> str:
        wanted = self._readings.answer(_BATCH_SQL, ["cloud"])

        def fault(sql: str) -> str | None:
            return difference(wanted, self._cloud.query(sql))

        expect("What is wrong with the batch answer", fault(_BATCH_SQL), None)
        eventually("What is wrong with the results", lambda: fault(_RESULTS), None)
        eventually("The job's state", lambda: self._status()["flink"]["state"], "running")
        return f"the results of {self._readings.count:,} rows equal batch SQL's"

    def _status(self) -> Any:
        return self._cloud.get(_PATH)["status"]

    def _ask(self, path: str) -> Any:
        url = f"http://{_JOBMANAGER}:8081/{path}"
        return json.loads(self.compose.inside("cloud-analytics", "python", "-c", _FETCH, url))

    def _await_slots(self, count: int) -> None:
        eventually("Flink's slots", lambda: self._ask("overview")["slots-total"], count)
