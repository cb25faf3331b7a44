"""The bytes that the example of equipment effectiveness puts on its links, across an outage."""

import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import yaml

from narrows.model.batch import TIME_TYPE
from narrows_loadgen.bench.placement.sites import Sites, repeating, three_plants, wait_for

WAYS = "as placed", "all in the cloud", "all in the cloud, a batch a minute"
MACHINES, TICK_S = 20, 0.1

_BATCH = """
SELECT time_bucket(INTERVAL 1 MINUTE, time) AS time, m._site, machine, coalesce(
    sum(parts * ideal_cycle_s) / sum(seconds) * (1 - sum(rejects) / nullif(sum(parts), 0)), 0
) AS oee
FROM machines AS m LEFT JOIN products USING (product) GROUP BY ALL
"""
_PAIRS = {
    "SELECT time, _origin, machine, oee FROM machine_oee WHERE _change = 1": _BATCH,
    "SELECT time, machines, mean, worst FROM fleet_oee WHERE _change = 1": (
        f"SELECT time, count(*), avg(oee), min(oee) FROM ({_BATCH}) GROUP BY ALL"
    ),
}


@dataclass(frozen=True)
class Traffic:
    way: str
    rows: int
    pipeline_bytes: int
    """Of the arrows, in both directions."""
    link_bytes: int
    """With the deployment, heartbeats, reports and reconnection."""


def measure(folder: Path, example: Path, way: str, seconds: float) -> Traffic:
    """The first plant's link is cut for the middle third."""
    spec = yaml.safe_load((example / "fleet-oee.yml").read_text())
    if way != WAYS[0]:
        for box in (box for box in spec["boxes"].values() if "source" not in box):
            box["at"] = "cloud"
    if way == WAYS[2]:
        spec["boxes"]["readings"]["transfer"] = {"every": "1m"}
    with three_plants(folder) as sites:
        _hand_down(sites, example / "products.csv")
        before = _relayed(sites)
        sites.deploy("oee", spec)
        rows = _work(sites, seconds)
        last = f"SELECT 1 FROM fleet_oee WHERE machines = {3 * MACHINES} AND _change = 1 AND "
        last += f"epoch(window_end) >= {time.time() - 2 * TICK_S} AND _site = 'cloud'"
        wait_for(lambda: sites.rows(last), "the last window", 1)
        link_bytes = _relayed(sites) - before
        meters = (one.link_bytes for one in sites.cloud.links().sites)
        used = sum(way.get("pipeline", 0) for one in meters if one for way in (one.up, one.down))
        for ours, batch in _PAIRS.items():
            _compare(sites, ours, batch)
    return Traffic(way, rows, used, link_bytes)


def _hand_down(sites: Sites, table: Path) -> None:
    url, headers = f"{sites.cloud.url}/v1/tables/products", {"content-type": "text/csv"}
    options: dict[str, Any] = {"params": {"hand_down": True}, "headers": headers}
    sites.cloud.http.put(url, content=table.read_bytes(), **options).raise_for_status()

    def is_everywhere() -> bool:
        return all(one.http.get(f"{one.url}/v1/tables").json()["tables"] for one in sites.plants)

    wait_for(is_everywhere, "the table")


def _work(sites: Sites, seconds: float) -> int:
    random, ticks = np.random.default_rng(0), list[float]()

    def report() -> None:
        ticks.append(time.time())
        for plant in sites.plants:
            running = random.random(MACHINES) > 0.08
            parts = random.poisson(0.9, MACHINES) * running
            rows = {
                "time": pa.array([int(ticks[-1] * 1e6)] * MACHINES, TIME_TYPE),
                "machine": [f"press-{number}" for number in range(MACHINES)],
                "product": ["bracket", "hinge"] * (MACHINES // 2),
                "seconds": [TICK_S] * MACHINES,
                "running": running,
                "parts": parts,
                "rejects": random.binomial(parts, 0.03),
            }
            plant.append_table("machines", pa.table(rows))

    with repeating(report, TICK_S):
        time.sleep(seconds / 3)
        sites.wires[0].cut()
        time.sleep(seconds / 3)
        sites.wires[0].mend()
        time.sleep(seconds / 3)
    return len(ticks) * MACHINES * len(sites.plants)


def _relayed(sites: Sites) -> int:
    return sum(wire.up + wire.down for wire in sites.wires)


def _compare(sites: Sites, ours: str, batch: str) -> None:
    def is_equal() -> bool:
        found, expected = (sites.rows(f"FROM ({sql}) ORDER BY ALL") for sql in (ours, batch))
        pairs = (
            pair for rows in zip(found, expected, strict=True) for pair in zip(*rows, strict=True)
        )
        return 0 < len(found) == len(expected) and all(
            math.isclose(a, b) if isinstance(a, float) else a == b for a, b in pairs
        )

    wait_for(is_equal, "the results to equal the batch answer", 1)
