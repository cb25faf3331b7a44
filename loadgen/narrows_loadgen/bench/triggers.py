"""From an acknowledged write to its webhook, at a loaded site whose uplink is down."""

import os
import random
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import orjson

from narrows.model.errors import NarrowsError
from narrows_loadgen.bench.usage import Usage
from narrows_loadgen.fleet import Fleet, Site
from narrows_loadgen.plant import FIELDS, WALKS, Plant, line_protocol
from narrows_loadgen.processes import wait_until
from narrows_loadgen.wire import Wire

VALUES_PER_S = 100_000
TRIGGERS, ON_THE_LOADED_STREAM = 1000, 20

_LOADED, _QUIET = "plant", "alarms"
_MACHINES = VALUES_PER_S // len(FIELDS)
_REQUESTS_PER_S = 10
_PROBES_PER_S = 10
_IDLE_STREAMS = 98
_WARM_UP_S = 3
_ARRIVES_WITHIN_S = 60


def measure(folder: Path, seconds: int, triggers: int = TRIGGERS) -> dict[str, float]:
    """Half of the probes are rows of the loaded stream, and half of a quiet one."""
    bodies = _bodies(seconds + _WARM_UP_S)
    with Fleet(folder) as fleet, _receiver() as (url, arrivals):
        wire = Wire(fleet.start("cloud"))
        site = fleet.start("plant", parent=wire)
        wire.cut()
        streams = [_LOADED, _QUIET, *(f"idle-{n}" for n in range(_IDLE_STREAMS))]
        values = ",".join(f"{name}={level}" for name, (level, _, _) in WALKS.items())
        _write(site.http, site, "\n".join(f"{s},machine=probe {values},probe=0i" for s in streams))
        started = time.monotonic()
        for name, spec in _triggers(triggers, streams[2:], url).items():
            site.http.put(f"{site.url}/v1/triggers/{name}", json=spec).raise_for_status()
        install_s, start = time.monotonic() - started, time.monotonic()
        with Usage(site.pid_of("datastore")) as usage, ThreadPoolExecutor(1) as pool:
            loading = pool.submit(_load, site, bodies, start)
            acks = _probe(site, start + _WARM_UP_S, seconds)
            loaded_s = loading.result()
        wait_until(
            lambda: acks.keys() <= arrivals.keys(),
            _ARRIVES_WITHIN_S,
            lambda: f"{len(acks.keys() - arrivals.keys())} firings never came.",
        )
        if (uplink := site.links().uplink) is None or uplink.connected:
            raise NarrowsError("The uplink was up, so the figures do not count.")
    figures = {
        "probes": len(acks),
        "values_per_s": len(bodies) / _REQUESTS_PER_S * VALUES_PER_S / loaded_s,
        "install_s": install_s,
        "site_cores": usage.cpu_s / loaded_s,
        "load_average": os.getloadavg()[0],
    }
    for name, chosen in (("", (0, 1)), ("loaded_stream_", (1,)), ("quiet_stream_", (0,))):
        delays = [1000 * (arrivals[n] - at) for n, at in acks.items() if n % 2 in chosen]
        for label, percent in (("p50", 50), ("p99", 99), ("max", 100)):
            figures[f"{name}{label}_ms"] = float(np.percentile(delays, percent))
    return figures


def _triggers(count: int, idle: Sequence[str], url: str) -> dict[str, dict[str, Any]]:
    """Those on the loaded stream are of every kind, and only the probe's is meant to fire."""
    specs: list[dict[str, Any]] = [
        {"when": "avg(temperature) > 200", "window": "10s"},
        {"when": "max(vibration) > 50", "window": "1m", "every": "10s"},
        {"silent": "10m"},
    ]
    walks = list(WALKS.items())
    for n in range(ON_THE_LOADED_STREAM - len(specs) - 1):
        name, (level, _, _) = walks[n % len(walks)]
        extras = [{}, {"hold": "5s"}, {"clear": f"{name} < {1.5 * level}"}][n // len(walks)]
        specs.append({"when": f"{name} > {(2 + n) * level}", **extras})
    specs = [{"stream": _LOADED, **spec} for spec in specs]
    specs += [{"stream": stream, "when": "probe > 0"} for stream in (_LOADED, _QUIET)]
    for n in range(count - len(specs)):
        specs.append({"stream": idle[n % len(idle)], "when": f"temperature > {100 + n}"})
    return {f"t{n:04}": spec | {"webhook": url} for n, spec in enumerate(specs)}


def _bodies(seconds: int) -> list[bytes]:
    """Each machine reports once a second. A line has `@` where its time goes."""
    plant, size, bodies = Plant(_MACHINES), _MACHINES // _REQUESTS_PER_S, []
    for _ in range(seconds):
        lines = line_protocol(_LOADED, plant.advance(1)).splitlines()
        untimed = [line.rpartition(b" ")[0] + b" @\n" for line in lines]
        bodies += [b"".join(untimed[n : n + size]) for n in range(0, _MACHINES, size)]
    return bodies


def _load(site: Site, bodies: Sequence[bytes], start: float) -> float:
    """How long it took. A request that is behind its time goes at once."""
    with httpx.Client(timeout=_ARRIVES_WITHIN_S, trust_env=False) as http:
        for number, body in enumerate(bodies):
            time.sleep(max(0, start + number / _REQUESTS_PER_S - time.monotonic()))
            _write(http, site, body.replace(b"@", b"%d" % time.time_ns()))
    return max(time.monotonic() - start, len(bodies) / _REQUESTS_PER_S)


def _probe(site: Site, start: float, seconds: int) -> dict[int, float]:
    """When each was acknowledged. They come at random moments, and each is resolved in turn."""
    moments, acks = random.Random(0), {}
    for number in range(1, seconds * _PROBES_PER_S + 1):
        time.sleep(max(0, start + (number - moments.random()) / _PROBES_PER_S - time.monotonic()))
        series, now = f"{_LOADED if number % 2 else _QUIET},machine=probe", time.time_ns()
        _write(site.http, site, f"{series} probe={number}i {now}\n{series} probe=0i {now + 1000}")
        acks[number] = time.monotonic()
    return acks


def _write(http: httpx.Client, site: Site, body: str | bytes) -> None:
    if not (answer := http.post(f"{site.url}/api/v2/write", content=body)).is_success:
        raise NarrowsError(f"A write got {answer.status_code}: {answer.text[:500]}")


@contextmanager
def _receiver() -> Iterator[tuple[str, dict[int, float]]]:
    """Its URL, and when each probe's firing first arrived."""
    arrivals: dict[int, float] = {}

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self) -> None:
            firing = orjson.loads(self.rfile.read(int(self.headers["content-length"])))
            arrivals.setdefault(firing["values"].get("probe", 0), time.monotonic())
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/", arrivals
        finally:
            server.shutdown()
