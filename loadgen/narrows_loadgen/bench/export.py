"""`narrows bench export`: an export's memory, its estimate, and what it does to a small query."""

import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import duckdb
import psutil

from narrows.model.errors import NarrowsError
from narrows_loadgen.bench.link import BITS_PER_S, ROUND_TRIP_S, Figures
from narrows_loadgen.bench.usage import Usage
from narrows_loadgen.fleet import Fleet, Site
from narrows_loadgen.plant import TAGS, Plant
from narrows_loadgen.processes import wait_until
from narrows_loadgen.wire import Wire

_MACHINES, _BATCH_ROWS = 100, 250_000
_SAMPLES = 20
_WHOLE = "FROM plant ORDER BY time"
_QUERIES = {
    "every column": _WHOLE,
    "one field": "SELECT time, machine, temperature FROM plant",
    "one hour": "FROM plant WHERE time >= '2025-01-01 00:20' AND time < '2025-01-01 01:20'",
    "filtered": "FROM plant WHERE status = 2",
}


def sizes(folder: Path, millions: int) -> tuple[dict[str, Figures], dict[str, Figures]]:
    """Estimates by query, and memory by size and format, through three tiers."""
    estimates, memory = {}, {}
    with Fleet(folder) as fleet:
        cloud = fleet.start("cloud")
        middle = fleet.start("middle", parent=(wire := Wire(cloud)))
        edge, plant = fleet.start("edge", parent=middle), Plant(_MACHINES)
        _write(edge, plant, millions)
        for name, sql in _QUERIES.items():
            asked = cloud.http.post(f"{cloud.url}/v1/export/plan", json={"sql": sql})
            estimate = asked.raise_for_status().json()["estimate"]["link_bytes"]
            before = wire.up + wire.down
            _finish(_start(cloud, sql, folder / "out.parquet"))
            estimates[name] = {"estimate": estimate, "socket_bytes": wire.up + wire.down - before}
        for size in (millions, 10 * millions):
            _write(edge, plant, size - millions)
            for form in ("parquet", "csv"):
                out, rows = folder / f"out.{form}", size * 1_000_000
                memory[f"{rows:,} rows, {form}"] = _memory(fleet, cloud, out, rows)
    return estimates, memory


def _memory(fleet: Fleet, cloud: Site, out: Path, rows: int) -> Figures:
    """The sites are restarted first, so that memory from ingest does not count."""
    for site in fleet.sites:
        site.stop()
        site.restart()
    with ExitStack() as stack:
        usages = {s.name: stack.enter_context(Usage(s.pid_of("datastore"))) for s in fleet.sites}
        began = time.monotonic()
        peak = _finish(_start(cloud, _WHOLE, out))
        figures = {"s": time.monotonic() - began, "command_mb": peak / 1e6}
    with duckdb.connect() as db:
        reader = db.read_csv if out.suffix == ".csv" else db.read_parquet
        if (found := len(reader(str(out)))) != rows:
            raise NarrowsError(f"The export has {found:,} rows, and {rows:,} were written.")
    figures["file_mb"] = out.stat().st_size / 1e6
    out.unlink()
    return figures | {f"{name}_mb": usage.peak_bytes / 1e6 for name, usage in usages.items()}


def priority(folder: Path) -> Figures:
    with Fleet(folder) as fleet:
        cloud = fleet.start("cloud")
        edge = fleet.start("edge", parent=(wire := Wire(cloud, BITS_PER_S, ROUND_TRIP_S)))
        edge.client.write("small", [{"v": 1}])
        _write(edge, Plant(_MACHINES), 2)

        def query_s() -> float:
            began = time.monotonic()
            cloud.client.query("SELECT count(*), max(v) FROM small")
            return time.monotonic() - began

        idle, before = [query_s() for _ in range(_SAMPLES // 2)], wire.up
        with _start(cloud, _WHOLE, folder / "out.parquet") as export:
            try:
                wait_until(lambda: wire.up > before + 300_000, 120, lambda: "No export began.")
                began, before = time.monotonic(), wire.up
                busy = [query_s() for _ in range(2 * _SAMPLES)]
                rate = 8 * (wire.up - before) / (time.monotonic() - began)
            finally:
                export.kill()
    return {
        "idle_query_s": statistics.median(idle),
        "busy_query_s": statistics.median(busy),
        "slowest_busy_query_s": max(busy),
        "percent_of_link_in_use": 100 * rate / BITS_PER_S,
    }


def _write(site: Site, plant: Plant, millions: int) -> None:
    for _ in range(millions * 1_000_000 // _BATCH_ROWS):
        site.append_table("plant", plant.advance(_BATCH_ROWS // _MACHINES), TAGS)
        site.client.flush()


def _start(site: Site, sql: str, out: Path) -> subprocess.Popen[str]:
    flags = ["--url", site.url, "--sql", sql, "--yes", "--overwrite"]
    command = [sys.executable, "-m", "narrows", "export", str(out), *flags]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


def _finish(export: subprocess.Popen[str]) -> int:
    """Its peak resident memory."""
    peak = 0
    with export:
        while export.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, psutil.Process(export.pid).memory_info().rss)
            time.sleep(0.02)
        said = export.communicate()[1]
    if export.returncode:
        raise NarrowsError(f"The export failed. {said}")
    return peak
