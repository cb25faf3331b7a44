"""A top-k over many live sites, each with every key."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from typing import Any

import duckdb
import pyarrow as pa

from narrows.model.errors import NarrowsError
from narrows_loadgen.fleet import Fleet
from narrows_loadgen.simulate.topk.splits import PowerLaw
from narrows_loadgen.wire import Wire

K = 100
_STARTED_AT_ONCE = 4
_REPEATS = 3


@dataclass(frozen=True)
class Cost:
    """Medians."""

    rounds: float
    link_bytes: float
    socket_bytes: float
    seconds: float


def measure(fleet: Fleet, sites: int, keys: int) -> dict[str, Cost]:
    """Each turn has new keys, since the links would compress a repeat to almost nothing."""
    options: dict[str, Any] = {"replication": "ship-only", "max_remembered_bytes": 0}
    options |= {"query_timeout_s": 600, "heartbeat_s": 600, "report_interval_s": 3600}
    cloud, wires = fleet.start("cloud", **options), []
    for number in range(sites):
        wires.append(Wire(cloud))
        fleet.start(f"site-{number}", parent=wires[-1], wait=False, **options)
        if len(wires) % _STARTED_AT_ONCE == 0:
            fleet.wait()
    fleet.wait()

    db, law = duckdb.connect(), PowerLaw("exponential", keys=keys, nodes=sites, k=K)
    for turn in range(_REPEATS):
        lists = [rows.rename_columns(["key", "score"]) for rows in law.lists(turn).values()]
        for site, rows in zip(fleet.sites[1:], lists, strict=True):
            site.append_table(f"flows{turn}", rows)
            site.client.flush()
        db.register(f"flows{turn}", pa.concat_tables(lists))

    def query(turn: int) -> str:
        return f"SELECT key, sum(score) FROM flows{turn} GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT {K}"

    def by(algorithm: str) -> Callable[[int], tuple[list[Any], int, int]]:
        def ask(turn: int) -> tuple[list[Any], int, int]:
            got = cloud.client.topk(
                f"flows{turn}", "key", score="sum(score)", k=K, algorithm=algorithm
            )
            rows = [[item["key"], item["score"]] for item in got["items"]]
            return rows, got["rounds"], got["stats"]["link_bytes"]

        return ask

    def in_sql(turn: int) -> tuple[list[Any], int, int]:
        got = cloud.client.query(query(turn))
        return got["rows"], got["stats"].get("topk_rounds", 1), got["stats"]["link_bytes"]

    costs = {}
    # `naive` pushes the earlier messages out of the links' history, before SQL repeats them.
    ways = {name: by(name) for name in ("certified", "tput", "naive")} | {"SQL": in_sql}
    for name, ask in ways.items():
        cloud.client.query("SELECT max(score) FROM flows0")  # Starts the sites' workers.
        runs = []
        for turn in range(_REPEATS):
            before, started = sum(w.up + w.down for w in wires), time.perf_counter()
            rows, rounds, link_bytes = ask(turn)
            seconds, after = time.perf_counter() - started, sum(w.up + w.down for w in wires)
            if rows != list(map(list, db.sql(query(turn)).fetchall())):
                raise NarrowsError(f"The answer of {name} is not that of one DuckDB.")
            runs.append((rounds, link_bytes, after - before, seconds))
        costs[name] = Cost(*map(median, zip(*runs, strict=True)))
    return costs
