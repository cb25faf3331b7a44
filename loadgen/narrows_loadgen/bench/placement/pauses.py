"""How long a box does no work: when it is replaced, and when its site is lost."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from narrows.model.batch import TIME_TYPE
from narrows_loadgen.bench.placement.sites import Sites, repeating, three_plants, wait_for

ROWS_PER_S = 10_000
_WRITE_EVERY_S, _SETTLING_S = 0.05, 3


@dataclass(frozen=True)
class Pauses:
    usual_s: float
    """The longest between two batches while nothing happens."""
    replacing_s: list[float]
    after_loss_s: list[float]
    """From the cloud's seeing the loss, to the end of the first batch at another site."""


def measure(folder: Path, rounds: int) -> Pauses:
    with three_plants(folder) as sites:
        with _loaded(sites, "replaced", "edge") as replaced:
            spans = [_timed(lambda: time.sleep(_SETTLING_S))]
            for number in range(1, rounds + 1):
                spec = _spec("replaced", "edge", ms=number / 1e6)
                spans.append(_timed(partial(sites.deploy, "replaced", spec)))
        with _loaded(sites, "moved", "models") as moved:
            losses = [_lose_its_site(sites) for _ in range(rounds)]
    usual_s, *replacing_s = (
        max(b - a for a, b in pairwise(replaced) if a < end and b > begun) for begun, end in spans
    )
    after_loss_s = [min(at for at in moved if at > killed) - seen for killed, seen in losses]
    return Pauses(usual_s, replacing_s, after_loss_s)


def _spec(name: str, pool: str, ms: float = 0) -> dict[str, Any]:
    """The operator notes when it ended each batch."""
    boxes = {
        "readings": {"source": name, "at": "plant-a", "columns": {"v": "double"}},
        "model": {"python": "pause", "params": {"ms": ms}, "pool": pool},
        "batches": {
            "aggregate": {"n": "count(*)", "mean": "avg(v)"},
            "by": ["_site", "paused_at"],
            "window": "5s",
        },
    }
    return {"boxes": boxes, "outputs": {"out": {"stream": f"{name}_batches"}}}


@contextmanager
def _loaded(sites: Sites, name: str, pool: str) -> Iterator[list[float]]:
    """The list gets the end of each batch, once every row has been counted exactly once."""
    size, random = int(ROWS_PER_S * _WRITE_EVERY_S), np.random.default_rng(0)
    written, ends = list[int](), list[float]()

    def write() -> None:
        times = pa.array(time.time_ns() // 1000 + np.arange(size), TIME_TYPE)
        sites.plants[0].append_table(name, pa.table({"time": times, "v": random.random(size)}))
        written.append(size)

    sites.deploy(name, _spec(name, pool))
    with repeating(write, _WRITE_EVERY_S):
        time.sleep(_SETTLING_S)
        yield ends
    total = f"SELECT sum(n * _change) FROM {name}_batches"
    wait_for(lambda: sites.rows(total) == [[sum(written)]], "every row to be counted once", 0.5)
    found = sites.rows(f"SELECT DISTINCT epoch(paused_at) FROM {name}_batches ORDER BY 1")
    ends += [at for (at,) in found]


def _timed(work: Callable[[], None]) -> tuple[float, float]:
    begun = time.time()
    work()
    time.sleep(_SETTLING_S)
    return begun, time.time()


def _lose_its_site(sites: Sites) -> tuple[float, float]:
    """When the site was dead, and when the cloud saw that."""
    name = sites.status("moved")["lent"]["model@plant-a"]["site"]
    site = next(one for one in sites.plants if one.name == name)
    site.kill()
    killed = time.time()

    def is_seen() -> bool:
        return not any(one.connected for one in sites.cloud.links().sites if one.name == name)

    wait_for(is_seen, "the loss to be seen", 0.005)
    seen = time.time()
    time.sleep(2 * _SETTLING_S)
    site.restart()
    time.sleep(_SETTLING_S)
    return killed, seen
