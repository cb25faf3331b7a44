"""The time that each question takes: over HTTP, and in a bare DuckDB as the limit."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import TypeVar

import duckdb
import numpy as np

from narrows.model.errors import NarrowsError
from narrows.model.names import sql_text
from narrows_loadgen.bench.peers.engines.base import Engine
from narrows_loadgen.bench.peers.engines.site import sql_of
from narrows_loadgen.bench.peers.workload import MEASUREMENT, TITLES, Kind, Load, Question

A = TypeVar("A")

_WARM_UPS = 3


def measure(engine: Engine, load: Load, runs: int) -> dict[Kind, float]:
    return _milliseconds(engine.name, engine.ask, engine.temperatures, load, runs)


def measure_bare(partitions: Path, load: Load, runs: int) -> dict[Kind, float]:
    """Over the Parquet files that narrows has made, up to an Arrow table."""
    with duckdb.connect() as db:
        files = sql_text(str(partitions / "*.parquet"))
        db.execute(f"SET TimeZone = 'UTC'; CREATE VIEW {MEASUREMENT} AS FROM read_parquet({files})")
        return _milliseconds(
            "DuckDB",
            lambda question: db.sql(sql_of(question)).to_arrow_table(),
            lambda _, table: table.column(1).to_pylist(),
            load,
            runs,
        )


def _milliseconds(
    name: str,
    ask: Callable[[Question], A],
    read: Callable[[Question, A], Sequence[float]],
    load: Load,
    runs: int,
) -> dict[Kind, float]:
    """Medians. Raises NarrowsError unless every answer is right."""
    medians = {}
    for kind, title in TITLES.items():
        spans = []
        for question, right in [load.question(kind, n) for n in range(_WARM_UPS + runs)]:
            started = time.perf_counter()
            answer = ask(question)
            spans.append(time.perf_counter() - started)
            found = np.array(read(question, answer))
            if found.shape != right.shape or not np.allclose(found, right, rtol=1e-9):
                raise NarrowsError(f"{name} has a wrong answer for: {title}.")
        medians[kind] = round(1000 * median(spans[_WARM_UPS:]), 1)
    return medians
