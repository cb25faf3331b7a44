"""What an edge site costs at rest, how soon it is ready, and the round trips of a query to it."""

import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from narrows.model.errors import NarrowsError
from narrows_loadgen.bench.peers.workload import MEASUREMENT, plant_load
from narrows_loadgen.bench.usage import Usage
from narrows_loadgen.fleet import Fleet, Site
from narrows_loadgen.wire import Wire

_ROUND_TRIP_S = 1.0
_STARTS = _QUERIES = 3


@dataclass(frozen=True)
class Edge:
    ready_s: float
    idle_pss_bytes: int
    idle_cores: float
    round_trips: float


def measure(folder: Path, idle_s: float) -> Edge:
    load = plant_load(1)
    with Fleet(folder) as fleet:
        cloud = fleet.start("cloud", replication="ship-only")
        edge = fleet.start("edge", parent=Wire(cloud, round_trip_s=_ROUND_TRIP_S))
        edge.http.post(f"{edge.url}/write", content=load.bodies[0]).raise_for_status()
        edge.client.flush()
        ready_s = median(_restart(edge) for _ in range(_STARTS))
        edge.wait()
        with Usage(edge.pid_of("datastore")) as usage:
            time.sleep(idle_s)
        trips = [_query_s(cloud, n, load.rows) / _ROUND_TRIP_S for n in range(1 + _QUERIES)]
    cores = usage.cpu_s / usage.wall_s
    return Edge(round(ready_s, 2), usage.peak_bytes, round(cores, 4), round(median(trips[1:]), 2))


def _restart(site: Site) -> float:
    site.stop()
    started = time.monotonic()
    site.restart(wait=False)
    site.wait_ready()
    return time.monotonic() - started


def _query_s(cloud: Site, number: int, rows: int) -> float:
    """Each number gives a query that neither site has seen."""
    sql = f"SELECT line, count(*) FROM {MEASUREMENT} WHERE speed > {number} GROUP BY line"
    started = time.monotonic()
    answer = cloud.client.query(sql)
    seconds = time.monotonic() - started
    if (found := sum(count for _, count in answer["rows"])) != rows:
        raise NarrowsError(f"The cloud counts {found} of the edge's {rows} rows.")
    return seconds
