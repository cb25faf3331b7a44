"""The figures that narrows is held to, and how one run compares with them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from narrows_loadgen.bench.peers.edge import Edge
from narrows_loadgen.bench.peers.ingest import Ingest
from narrows_loadgen.bench.peers.small_writes import SmallWrites
from narrows_loadgen.bench.peers.workload import TITLES, Kind


@dataclass(frozen=True)
class Result:
    version: str
    durable: bool | None = None
    ingest: Ingest | None = None
    small_writes: SmallWrites | None = None
    query_ms: Mapping[Kind, float] | None = None


@dataclass(frozen=True)
class Verdict:
    measure: str
    found: float
    target: str
    met: bool


def judge(results: Mapping[str, Result], edge: Edge | None) -> Iterator[Verdict]:
    """Those targets for which the run has the figures."""
    nothing = Result("")
    ours, influx, bare = (results.get(name, nothing) for name in ("narrows", "InfluxDB", "DuckDB"))
    for name, times in ("VictoriaMetrics", 3), ("InfluxDB", 5):
        if ours.ingest and (theirs := results.get(name, nothing).ingest):
            ratio = ours.ingest.values_per_cpu_s / theirs.values_per_cpu_s
            yield _at_least(f"Ingest per CPU-second, over {name}'s", ratio, times)
    if ours.small_writes and influx.small_writes:
        ratio = ours.small_writes.writes_per_s / influx.small_writes.writes_per_s
        yield _at_least("One-row writes, over InfluxDB's", ratio, 2)
    if ours.query_ms and bare.query_ms:
        for kind, title in TITLES.items():
            yield _at_most(f"{title}, ms", ours.query_ms[kind], 10 + 1.5 * bare.query_ms[kind])
    if ours.query_ms and influx.query_ms:
        ratio = ours.query_ms["latest"] / influx.query_ms["latest"]
        yield _at_most("The last value's time, over InfluxDB's", ratio, 1.5)
    if ours.ingest:
        yield _at_most("Memory under full ingest, MB", ours.ingest.peak_pss_bytes / 1e6, 400)
    if edge:
        yield _at_most("Memory at rest, MB", edge.idle_pss_bytes / 1e6, 200)
        yield _at_most("CPU at rest, % of a core", 100 * edge.idle_cores, 1)
        yield _at_most("Seconds until ready", edge.ready_s, 3)
        yield _at_most("Round trips of a query", int(edge.round_trips), 1)


def _at_least(measure: str, found: float, least: float) -> Verdict:
    return Verdict(measure, round(found, 2), f"at least {least:g}", found >= least)


def _at_most(measure: str, found: float, most: float) -> Verdict:
    return Verdict(measure, round(found, 2), f"at most {most:g}", found <= most)
