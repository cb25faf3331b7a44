"""A cloud with three plants, and pipelines on them."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from narrows_loadgen.fleet import Fleet, Site
from narrows_loadgen.processes import wait_until
from narrows_loadgen.wire import Wire

_WITHIN_S = 180


@dataclass(frozen=True)
class Sites:
    cloud: Site
    plants: list[Site]
    wires: list[Wire]

    def deploy(self, name: str, spec: Mapping[str, Any]) -> None:
        self.cloud.http.put(self._url(name), json=spec, timeout=_WITHIN_S).raise_for_status()
        wait_for(lambda: self.status(name)["state"] == "applied", "the pipeline to be applied")

    def status(self, name: str) -> dict[str, Any]:
        status: dict[str, Any] = self.cloud.http.get(self._url(name)).json()["status"]
        return status

    def rows(self, sql: str) -> list[list[Any]]:
        """Empty while a stream does not exist."""
        body = {"sql": sql, "allow_partial": True}
        answer = self.cloud.http.post(f"{self.cloud.url}/v1/query", json=body)
        return answer.json()["rows"] if answer.is_success else []

    def _url(self, name: str) -> str:
        return f"{self.cloud.url}/v1/pipelines/{name}"


@contextmanager
def three_plants(folder: Path) -> Iterator[Sites]:
    """The last two have the pool `models`."""
    with Fleet(folder) as fleet:
        cloud, permits = fleet.start("cloud"), "resources,react,tables"
        wires = [Wire(cloud) for _ in range(3)]
        plants = [
            fleet.start(f"plant-{n}", parent=wire, wait=False, parent_may=permits, pools=pools)
            for n, wire, pools in zip("abc", wires, ("edge", "models", "models"), strict=True)
        ]
        fleet.wait()
        yield Sites(cloud, plants, wires)


@contextmanager
def repeating(work: Callable[[], None], every_s: float) -> Iterator[None]:
    stop = threading.Event()

    def repeat() -> None:
        due = time.monotonic()
        while not stop.wait(max(0, (due := due + every_s) - time.monotonic())):
            work()

    with ThreadPoolExecutor(1) as thread:
        repeats = thread.submit(repeat)
        try:
            yield
        finally:
            stop.set()
            repeats.result()


def wait_for(condition: Callable[[], object], what: str, every_s: float = 0.05) -> None:
    wait_until(condition, _WITHIN_S, lambda: f"It has waited {_WITHIN_S} s for {what}.", every_s)
