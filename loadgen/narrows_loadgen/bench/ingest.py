"""Line-protocol ingest of the plant workload, from the first request to sealed files."""

import time
from dataclasses import dataclass

import httpx

from narrows.model.errors import NarrowsError
from narrows_loadgen.bench.engines import MEASUREMENT, Engine
from narrows_loadgen.bench.usage import Usage
from narrows_loadgen.plant import FIELDS, START_S, Plant, line_protocol

MACHINES = 200
LINES_PER_REQUEST = 10_000

_TIMEOUT_S = 120


@dataclass(frozen=True)
class Load:
    bodies: list[bytes]
    rows: int
    end_s: int


@dataclass(frozen=True)
class Result:
    engine: str
    version: str
    durable: bool
    stored_rows: int
    stored_values: int
    cpu_s: float
    wall_s: float
    values_per_cpu_s: int
    peak_pss_bytes: int


def plant_load(rows: int) -> Load:
    """At least `rows` rows, in whole requests."""
    plant, seconds = Plant(MACHINES), LINES_PER_REQUEST // MACHINES
    requests = -(-rows // LINES_PER_REQUEST)
    bodies = [line_protocol(MEASUREMENT, plant.advance(seconds)) for _ in range(requests)]
    return Load(bodies, requests * LINES_PER_REQUEST, START_S + requests * seconds)


def measure(engine: Engine, load: Load) -> Result:
    """Raises NarrowsError unless the engine afterwards holds every value, once."""
    with httpx.Client(timeout=_TIMEOUT_S, trust_env=False) as http, Usage(engine.pid) as usage:
        started = time.monotonic()
        for body in load.bodies:
            _post(http, engine.write_url, body)
        _post(http, engine.flush_url, b"")
        wall_s = time.monotonic() - started

    counts = engine.count(load.end_s)
    if counts != [load.rows] * len(FIELDS):
        raise NarrowsError(
            f"{engine.name} was sent {load.rows} values of each field, but holds {counts}."
        )
    # The kernel counts CPU time in hundredths of a second.
    cpu_s = max(round(usage.cpu_s, 2), 0.01)
    return Result(
        engine.name,
        engine.version,
        engine.durable,
        stored_rows=max(counts),
        stored_values=sum(counts),
        cpu_s=cpu_s,
        wall_s=round(wall_s, 2),
        values_per_cpu_s=round(sum(counts) / cpu_s),
        peak_pss_bytes=usage.peak_bytes,
    )


def _post(http: httpx.Client, url: str, body: bytes) -> None:
    """Sends again after a 503, as Telegraf does. The server's cost of that is counted."""
    deadline = time.monotonic() + _TIMEOUT_S
    try:
        while (answer := http.post(url, content=body)).status_code == 503:
            if time.monotonic() > deadline:
                break
            time.sleep(float(answer.headers.get("retry-after", 1)))
    except httpx.TransportError as error:
        raise NarrowsError(f"POST {url} failed: {error!r}") from error
    if not answer.is_success:
        raise NarrowsError(f"POST {url} gave {answer.status_code}: {answer.text[:500]}")
