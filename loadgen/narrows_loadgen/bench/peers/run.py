"""Takes each engine that can be had through the measures, one after another."""

import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from importlib.metadata import version
from pathlib import Path

import httpx

from narrows.model.errors import NarrowsError
from narrows_loadgen.bench.peers import ingest, queries, small_writes
from narrows_loadgen.bench.peers.engines import influxdb, questdb, site, victoria_metrics
from narrows_loadgen.bench.peers.engines.base import Engine
from narrows_loadgen.bench.peers.targets import Result
from narrows_loadgen.bench.peers.workload import plant_load

Say = Callable[[str], None]

_ROWS_PER_SMALL_WRITE = 50


def compare(
    folder: Path, parts: Collection[str], rows: int, runs: int, jar: Path | None, say: Say
) -> dict[str, Result]:
    """The queries read what the ingest has written, so either part measures that."""
    load = plant_load(rows) if {"ingest", "queries"}.intersection(parts) else None
    results, bare = {}, {}
    for server in _servers(folder, jar, say):
        with server as engine:
            say(f"Measuring {engine.name} {engine.version}...")
            try:
                written = ingest.measure(engine, load) if load else None
                asked = singles = None
                if load and "queries" in parts:
                    asked = queries.measure(engine, load, runs)
                    if isinstance(engine, site.Narrows):
                        limit = queries.measure_bare(engine.partitions, load, runs)
                        bare["DuckDB"] = Result(version("duckdb"), query_ms=limit)
                if "small-writes" in parts:
                    singles = small_writes.measure(engine, rows // _ROWS_PER_SMALL_WRITE or 1)
            except httpx.HTTPError as error:
                raise NarrowsError(f"{engine.name} has failed: {error!r}") from error
        results[engine.name] = Result(engine.version, engine.durable, written, singles, asked)
    return results | bare


def _servers(folder: Path, jar: Path | None, say: Say) -> Iterator[AbstractContextManager[Engine]]:
    yield site.start(folder / "narrows")
    for peer, name in (victoria_metrics, "victoria-metrics"), (influxdb, "influxd"):
        if program := peer.find():
            yield peer.start(folder / name, program)
        else:
            say(f"{name} is not on the PATH, and is left out.")
    if jar and shutil.which("java"):
        yield questdb.start(folder / "questdb", jar.absolute())
    else:
        say("QuestDB needs --questdb and java, and is left out.")
