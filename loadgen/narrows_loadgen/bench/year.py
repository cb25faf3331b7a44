"""A year of one plant's rows, written to a site with a fixed quota."""

import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa

from narrows.model.batch import TIME_TYPE
from narrows.model.errors import NarrowsError
from narrows.model.quantities import DAY_S
from narrows_loadgen.fleet import Fleet, Site
from narrows_loadgen.plant import WALKS, Plant, line_protocol

_START_S = 1_704_067_200
_PATIENCE_S = 120
_SAMPLE_S = 0.02
_STATISTICS = ", ".join(f"sum({name}), min({name}), max({name})" for name in WALKS)
_DAILY = f"SELECT time::DATE, machine, count(*), {_STATISTICS} FROM m GROUP BY ALL ORDER BY 1, 2"


@dataclass(frozen=True)
class Year:
    rows: int
    quota_bytes: int
    peak_bytes: int
    """Of the datastore's folder, without its reserve."""
    refused_writes: int
    seconds: float
    query_seconds: float
    levels: list[dict[str, object]]


def measure(fleet: Fleet, days: int, machines: int, step_s: int, quota_bytes: int) -> Year:
    site = fleet.start("plant", max_data_bytes=quota_bytes)
    rule = {"stream": "m", "mode": "coarsen"}
    site.http.put(f"{site.url}/v1/resources/retention/m", json=rule).raise_for_status()
    db, plant, folder = duckdb.connect(), Plant(machines), site.folder_of("datastore") / "datastore"
    db.execute("SET TimeZone = 'UTC'").fetchall()
    expected, rows, refused, started = [], 0, 0, time.perf_counter()
    with _peak_of(folder) as peak:
        for day in range(days):
            times = np.arange(0, DAY_S, step_s) + _START_S + day * DAY_S
            stamps = pa.array(np.repeat(times, machines) * 10**6, TIME_TYPE)
            table = plant.advance(len(times)).set_column(0, "time", stamps)
            refused, rows = refused + _write(site, table), rows + len(table)
            expected.append(db.register("m", table).sql(_DAILY).to_arrow_table())
    asked = time.perf_counter()
    got, seconds = site.query_table(_DAILY), time.perf_counter() - asked
    _compare(got, pa.concat_tables(expected))
    entries = site.http.get(f"{site.url}/v1/streams/m/lineage").json()["lineage"]
    levels = [
        {name: one.get(name) for name in ("resolution_s", "first", "last", "bytes")}
        for one in entries
    ]
    return Year(rows, quota_bytes, peak.result(), refused, asked - started, seconds, levels)


def _write(site: Site, table: pa.Table) -> int:
    """Returns how often the site had no room. A year arrives far faster here than at a plant."""
    lines, deadline, refused = line_protocol("m", table), time.monotonic() + _PATIENCE_S, 0
    while True:
        try:
            site.client.write_lines(lines)
        except NarrowsError as error:
            if "max_data_bytes" not in error.detail or time.monotonic() > deadline:
                raise
            refused += 1
            time.sleep(0.2)
        else:
            return refused


@contextmanager
def _peak_of(folder: Path) -> Iterator[Future[int]]:
    ended = threading.Event()

    def watch() -> int:
        peak = 0
        while not ended.wait(_SAMPLE_S):
            peak = max(peak, _size(folder))
        return peak

    with ThreadPoolExecutor(1) as thread:
        try:
            yield thread.submit(watch)
        finally:
            ended.set()


def _size(folder: Path) -> int:
    size = 0
    for parent, _, names in os.walk(folder):
        for name in set(names) - {"reserve"}:
            with suppress(FileNotFoundError):
                size += Path(parent, name).stat().st_size
    return size


def _compare(got: pa.Table, expected: pa.Table) -> None:
    if len(got) != len(expected):
        raise NarrowsError(f"The site has {len(got)} days of machines, and not {len(expected)}.")
    for name, ours, theirs in zip(expected.column_names, got, expected, strict=True):
        rounds = name.startswith("sum")
        if not (np.allclose(ours, theirs, rtol=1e-12, atol=0) if rounds else ours.equals(theirs)):
            raise NarrowsError(f"The daily {name} is not that of one DuckDB.")
