"""Line-protocol ingest of the plant workload, from the first request to sealed files."""

import time
from dataclasses import dataclass

from narrows.model.errors import NarrowsError
from narrows_loadgen.bench.peers.engines.base import Engine
from narrows_loadgen.bench.peers.workload import MEASUREMENT, Load
from narrows_loadgen.bench.usage import Usage
from narrows_loadgen.plant import FIELDS
from narrows_loadgen.processes import wait_until

_PATIENCE_S, _VISIBLE_S = 120, 30


@dataclass(frozen=True)
class Ingest:
    values: int
    cpu_s: float
    wall_s: float
    values_per_cpu_s: int
    peak_pss_bytes: int


def measure(engine: Engine, load: Load) -> Ingest:
    with Usage(engine.pid) as usage:
        started = time.monotonic()
        for body in load.bodies:
            _write(engine, body)
        engine.flush()
        wall_s = time.monotonic() - started
    check_holds(engine, MEASUREMENT, load.rows, load.end_s)
    # The kernel counts CPU time in hundredths of a second.
    values, cpu_s = load.rows * len(FIELDS), max(round(usage.cpu_s, 2), 0.01)
    return Ingest(values, cpu_s, round(wall_s, 2), round(values / cpu_s), usage.peak_bytes)


def check_holds(engine: Engine, measurement: str, rows: int, end_s: int) -> None:
    """An engine that acknowledges early may also show its rows late."""
    right = [rows] * len(FIELDS)
    wait_until(
        lambda: engine.count(measurement, end_s) == right,
        0 if engine.durable else _VISIBLE_S,
        lambda: (
            f"{engine.name} was sent {rows} values of each field, "
            f"but holds {engine.count(measurement, end_s)}."
        ),
        0.5,
    )


def _write(engine: Engine, body: bytes) -> None:
    """Sends again after a 503, as Telegraf does. The server's cost of that is counted."""
    deadline = time.monotonic() + _PATIENCE_S
    while (answer := engine.http.post(engine.write_path, content=body)).is_server_error:
        if time.monotonic() > deadline:
            raise NarrowsError(f"{engine.name} keeps refusing writes: {answer.text[:500]}")
        time.sleep(float(answer.headers.get("retry-after", 1)))
