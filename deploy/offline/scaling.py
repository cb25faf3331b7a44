"""Steps a real site's load up and down, kills a worker, and reports how its workers follow.

    python -m deploy.offline.scaling [ENGINE IMAGE KAFKA [WORKERS_KAFKA]]

Without arguments, the workers are processes. It fails unless each row has come out once.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
from docker import APIClient

from narrows_loadgen.fleet import Fleet
from narrows_loadgen.site import Site

_LOW, _HIGH = 50, 500
"""Rows a second. A worker can take 200."""
_STEP_S, _PATIENCE_S = 0.2, 90
_PIPELINE = """
scaling: {workers: KIND, most: 4, calm: 10s}
boxes:
  readings: {source: readings, columns: {n: bigint}}
  model: {python: pause, params: {ms: 5}, replicable: true}
outputs:
  out: {stream: scored}
"""


class _Load:
    def __init__(self, site: Site, kind: str) -> None:
        self._site, self._url, self.written = site, f"{site.url}/v1/pipelines/scored", 0
        site.http.put(self._url, content=_PIPELINE.replace("KIND", kind)).raise_for_status()

    def until(self, what: str, rate: int, reached: Callable[[int, dict[str, Any]], bool]) -> None:
        """`reached` is given the number of ready workers, and the box's status."""
        began, steps, longest = time.monotonic(), 0, 0
        while True:
            status = self._site.http.get(self._url).json()["status"]
            box = status.get("scaling", {}).get("model", {"workers": [], "queued_rows": 0})
            longest = max(longest, box["queued_rows"])
            if reached(sum(one["state"] == "ready" for one in box["workers"]), box):
                break
            if (steps := steps + 1) * _STEP_S > _PATIENCE_S:
                sys.exit(f"{what}: it never came true. {box}\n{self._site.log()[-2000:]}")
            if len(numbers := np.arange(self.written, self.written + int(rate * _STEP_S))):
                self._site.append_table("readings", pa.table({"n": numbers}))
            self.written += len(numbers)
            time.sleep(max(0, began + steps * _STEP_S - time.monotonic()))
        print(f"{what:<44}{time.monotonic() - began:5.1f} s   queue up to {longest:>5} rows")

    def select(self, sql: str) -> list[Any]:
        return list(self._site.query_table(f"SELECT {sql} FROM scored").to_pylist()[0].values())


def _kill_a_worker(site: Site, engine: str | None) -> None:
    if engine:
        with closing(APIClient(engine, "auto")) as client:
            mine = {"label": f"narrows.site={site.name}"}
            client.kill(client.containers(filters=mine)[0]["Id"])
    else:
        children = psutil.Process(site.pid_of("analytics")).children()
        next(one for one in children if "narrows_analytics.elastic.worker" in one.cmdline()).kill()


def main(*arguments: str) -> None:
    names = "docker_hosts", "worker_image", "kafka_brokers", "worker_kafka_brokers"
    settings: dict[str, Any] = dict(zip(names, arguments, strict=False))
    engine = settings.get("docker_hosts")
    with tempfile.TemporaryDirectory() as folder, Fleet(folder) as fleet:
        site = fleet.start(f"scaling-{time.time_ns()}", **settings)
        load = _Load(site, "containers" if engine else "processes")
        load.until("The first worker is ready", 0, lambda ready, _: ready == 1)
        calm_at = time.monotonic() + 10
        load.until(f"At {_LOW} rows a second", _LOW, lambda *_: time.monotonic() > calm_at)
        load.until(f"At {_HIGH}, 3 or more are ready", _HIGH, lambda ready, _: ready >= 3)
        load.until(
            "Then under a second of rows wait", _HIGH, lambda _, box: box["queued_rows"] < _HIGH
        )
        _kill_a_worker(site, engine)
        load.until(
            "One is killed, and replaced",
            _HIGH,
            lambda ready, box: box["crashes"] and ready == len(box["workers"]),
        )
        load.until(
            "Then under a second of rows wait", _HIGH, lambda _, box: box["queued_rows"] < _HIGH
        )
        load.until(f"At {_LOW}, 1 worker is left", _LOW, lambda _, box: len(box["workers"]) == 1)
        load.until("All is committed", 0, lambda *_: load.select("count(*)")[0] >= load.written)
        rows, distinct = load.select("count(*), count(DISTINCT n)")
        print(
            f"{load.written} rows were written, and {rows} came out, {distinct} of them distinct."
        )
        site.stop()
        sys.exit(not load.written == rows == distinct)


if __name__ == "__main__":
    main(*sys.argv[1:])
