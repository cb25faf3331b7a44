"""The servers under test, each started on loopback in an empty folder."""

import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import httpx

from narrows.model.errors import NarrowsError
from narrows_loadgen.fleet import Fleet
from narrows_loadgen.plant import FIELDS
from narrows_loadgen.ports import Port
from narrows_loadgen.processes import Process, wait_until

MEASUREMENT = "plant"

_START_S = 60


@dataclass(frozen=True)
class Engine:
    name: str
    version: str
    durable: bool
    """Whether an acknowledged write survives a crash."""
    pid: int
    write_url: str
    flush_url: str
    count: Callable[[int], list[int]]
    """The stored values of each field, among those from before a time in seconds."""


@contextmanager
def narrows(folder: Path) -> Iterator[Engine]:
    """A site with every service and default settings."""
    with Fleet(folder) as fleet:
        site = fleet.start("bench")

        def count(end_s: int) -> list[int]:
            counts = ", ".join(f"count({field})" for field in FIELDS)
            sql = f"SELECT {counts} FROM {MEASUREMENT} WHERE time < to_timestamp({end_s})"
            return list(site.client.query(sql)["rows"][0])

        urls = f"{site.url}/write?db=bench", f"{site.url}/v1/flush"
        yield Engine("narrows", version("narrows"), True, site.pid_of("datastore"), *urls, count)


def find_victoria_metrics() -> str | None:
    return shutil.which("victoria-metrics") or shutil.which("victoria-metrics-prod")


@contextmanager
def victoria_metrics(folder: Path, program: str) -> Iterator[Engine]:
    """With default settings, but for a retention that keeps the workload's times."""
    folder.mkdir()
    log = folder / "log"
    with ExitStack() as cleanup:
        port = Port()
        cleanup.callback(port.release)
        http = cleanup.enter_context(httpx.Client(base_url=port.url, timeout=60, trust_env=False))
        flags = [f"-httpListenAddr={port.address}", f"-storageDataPath={folder / 'data'}"]
        process = Process([program, *flags, "-retentionPeriod=100y"], log)
        cleanup.callback(process.kill)

        def failure() -> str:
            return f"VictoriaMetrics did not start. Its log ends:\n{log.read_text()[-2000:]}"

        def ready() -> bool:
            if not process.running:
                raise NarrowsError(failure())
            with suppress(httpx.TransportError):
                return http.get("/health").is_success
            return False

        def count_field(field: str, end_s: int) -> int:
            query = f"sum(count_over_time({MEASUREMENT}_{field}[1y]))"
            answer = http.get("/api/v1/query", params={"query": query, "time": end_s, "nocache": 1})
            series = answer.raise_for_status().json()["data"]["result"]
            return int(series[0]["value"][1]) if series else 0

        wait_until(ready, _START_S, failure)
        yield Engine(
            "VictoriaMetrics",
            _victoria_metrics_version(program),
            False,
            process.pid,
            f"{port.url}/write?db=bench",
            f"{port.url}/internal/force_flush",
            lambda end_s: [count_field(field, end_s) for field in FIELDS],
        )


def _victoria_metrics_version(program: str) -> str:
    # Debian's build does not know its own version.
    commands = [program, "--version"], ["dpkg-query", "--show", "victoria-metrics"]
    for command in commands:
        with suppress(OSError):
            output = subprocess.run(command, capture_output=True, text=True).stdout
            if found := re.search(r"\d+\.\d+\.\d+", output):
                return found[0]
    return "unknown"
