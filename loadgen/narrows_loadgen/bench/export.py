"""`narrows bench export`: an export's memory, its estimate, and what it does to a small query."""

import json
import re
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import click
import psutil

from narrows.model.errors import NarrowsError
from narrows_loadgen.bench.link import BITS_PER_S, ROUND_TRIP_S, Figures
from narrows_loadgen.bench.usage import Usage
from narrows_loadgen.fleet import Fleet, Site
from narrows_loadgen.plant import TAGS, Plant
from narrows_loadgen.processes import wait_until
from narrows_loadgen.scratch import scratch_folder
from narrows_loadgen.wire import Wire

_MACHINES, _BATCH_ROWS = 100, 250_000
_SAMPLES = 20
_WHOLE = "FROM plant ORDER BY time"
_QUERIES = {
    "every_column": _WHOLE,
    "one_field": "SELECT time, machine, temperature FROM plant",
    "one_hour": "FROM plant WHERE time >= '2025-01-01 00:20' AND time < '2025-01-01 01:20'",
    "filtered": "FROM plant WHERE status = 2",
}


@click.command("export")
@click.option("--millions", type=click.IntRange(1, 10), default=1, help="Rows, at first.")
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
def command(millions: int, as_json: bool) -> None:
    """An export's peak memory at two sizes, its estimate, and a small query beside it."""
    with scratch_folder("narrows-bench-") as folder:
        figures = _sizes(folder / "sizes", millions) | _priority(folder / "priority")
    lines = (f"{name}: {value:.4g}" for name, value in figures.items())
    click.echo(json.dumps(figures, indent=2) if as_json else "\n".join(lines))


def _sizes(folder: Path, millions: int) -> Figures:
    """Through three tiers. They are restarted first, so that memory from ingest does not count."""
    with Fleet(folder) as fleet:
        cloud = fleet.start("cloud")
        edge = fleet.start("edge", parent=fleet.start("middle", parent=cloud))
        plant, figures = Plant(_MACHINES), Figures()
        _write(edge, plant, millions)
        for name, sql in _QUERIES.items():
            asked = cloud.http.post(f"{cloud.url}/v1/export/plan", json={"sql": sql})
            estimate = asked.raise_for_status().json()["estimate"]["link_bytes"]
            used, _ = _finish(_start(cloud, sql, folder / "out.parquet"))
            figures[f"{name}_estimate_over_bytes"] = estimate / used
        for size in (millions, 10 * millions):
            _write(edge, plant, size - millions)
            for form in ("parquet", "csv"):
                measured = _memory(fleet, cloud, folder / f"out.{form}")
                figures |= {f"{size}m_rows_{form}_{k}": value for k, value in measured.items()}
        return figures


def _memory(fleet: Fleet, cloud: Site, out: Path) -> Figures:
    for site in fleet.sites:
        site.stop()
        site.restart()
    with ExitStack() as stack:
        usages = {s.name: stack.enter_context(Usage(s.pid_of("datastore"))) for s in fleet.sites}
        began = time.monotonic()
        used, peak = _finish(_start(cloud, _WHOLE, out))
        figures = {"s": time.monotonic() - began, "link_mb": used / 1e6, "client_mb": peak / 1e6}
    out.unlink()
    return figures | {f"{name}_mb": usage.peak_bytes / 1e6 for name, usage in usages.items()}


def _priority(folder: Path) -> Figures:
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


def _finish(export: subprocess.Popen[str]) -> tuple[int, int]:
    """Its bytes on the link, and its peak resident memory."""
    peak = 0
    with export:
        while export.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, psutil.Process(export.pid).memory_info().rss)
            time.sleep(0.02)
        said = export.communicate()[1]
    if not (found := re.search(r"with ([\d,]+) bytes", said)):
        raise NarrowsError(f"The export failed. {said}")
    return int(found[1].replace(",", "")), peak
