"""What a thin, metered link gives and costs, measured with real sites and an emulated WAN."""

import os
import shutil
import statistics
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from narrows.model.errors import NarrowsError, Unavailable
from narrows.model.link import Uplink
from narrows_loadgen.fleet import Fleet, Site
from narrows_loadgen.processes import wait_until
from narrows_loadgen.wire import Wire

BITS_PER_S, ROUND_TRIP_S = 1e6, 0.6

_SMALL = "SELECT count(*), max(v) FROM small"
_SAMPLES = 10
_DASHBOARDS = 8
_WAIT_S = 120

Figures = dict[str, float]


@dataclass(frozen=True)
class _Pair:
    cloud: Site
    plant: Site
    wire: Wire

    @property
    def uplink(self) -> Uplink:
        uplink = self.plant.links().uplink
        assert uplink, "the plant has a parent"
        return uplink

    @property
    def counted(self) -> int:
        return budget.socket_bytes if (budget := self.uplink.budget) else 0

    @property
    def relayed(self) -> int:
        return self.wire.up + self.wire.down

    def put(self, kind: str, **spec: object) -> None:
        url = f"{self.cloud.url}/v1/resources/{kind}/bench"
        self.cloud.http.put(url, json=spec).raise_for_status()

    def write_noise(self, size: int) -> None:
        """The stream `noise`, which nothing can compress."""
        values = pa.Array.from_buffers(
            pa.int64(), size // 8, [None, pa.py_buffer(os.urandom(size))]
        )
        self.plant.append_table("noise", pa.table({"v": values}))
        self.plant.client.flush()

    def query_s(self) -> float:
        began = time.monotonic()
        self.cloud.client.query(_SMALL)
        return time.monotonic() - began


def priority(folder: Path) -> Figures:
    """A small query's time, on an idle link and while a partition is copied."""
    with _pair(folder, BITS_PER_S, ROUND_TRIP_S) as pair:
        pair.write_noise(6_000_000)
        _, _, *idle = (pair.query_s() for _ in range(_SAMPLES + 2))
        before = pair.wire.up
        pair.put("replication-policy", strategy="replicate-all", stream="noise")
        _until(lambda: pair.wire.up > before + 300_000, "The copy did not begin.")
        began, before = time.monotonic(), _copied(pair)
        busy = [pair.query_s() for _ in range(2 * _SAMPLES)]
        rate = 8 * (_copied(pair) - before) / (time.monotonic() - began)
    return {
        "idle_query_s": statistics.median(idle),
        "busy_query_s": statistics.median(busy),
        "slowest_busy_query_s": max(busy),
        "transfer_percent_of_link": 100 * rate / BITS_PER_S,
    }


def half_open(folder: Path) -> Figures:
    """From the moment that a connection passes nothing more, until a new one is up."""
    with _pair(folder, BITS_PER_S, ROUND_TRIP_S) as pair:
        pair.query_s()
        first, began = pair.uplink.connected_at, time.monotonic()
        pair.wire.strand()
        _until(lambda: pair.uplink.connected_at != first, "The plant did not notice.")
        noticed_s = time.monotonic() - began
        _until(lambda: pair.uplink.connected, "The link was not replaced.")
        replaced_s = time.monotonic() - began
        pair.query_s()
    return {"noticed_s": noticed_s, "replaced_s": replaced_s}


def idle(folder: Path, minutes: int) -> Figures:
    """Whole minutes, so that reports and heartbeats have their true weight."""
    with _pair(folder, BITS_PER_S, ROUND_TRIP_S) as pair:
        time.sleep(8)  # Past the first catalog and report.
        counted, relayed = pair.counted, pair.relayed
        time.sleep(60 * minutes)
        scale = 24 * 60 / minutes / 1e6
        return {
            "socket_mb_a_day": (pair.counted - counted) * scale,
            "tcp_payload_mb_a_day": (pair.relayed - relayed) * scale,
        }


def greed(folder: Path, budget: int = 10_000_000) -> Figures:
    """Dashboards ask for large answers, on a fast link, and go on asking when refused."""
    with _pair(folder) as pair:
        pair.write_noise(budget // 8 // 8 * 8)
        pair.put("link-policy", daily_budget=budget)
        failed = threading.Event()

        def dashboard(_: int) -> None:
            refusals = 0
            while refusals < _SAMPLES and not failed.is_set():
                try:
                    pair.cloud.query_table("SELECT v FROM noise")
                except Unavailable as error:
                    refusals += "budget" in error.detail
                if pair.relayed > 2 * budget or time.monotonic() > deadline:
                    failed.set()

        deadline = time.monotonic() + _WAIT_S
        with ThreadPoolExecutor(_DASHBOARDS) as pool:
            list(pool.map(dashboard, range(_DASHBOARDS)))
        if failed.is_set():
            raise NarrowsError("The budget did not stop the dashboards.")
        return {
            "relayed_percent_of_budget": 100 * pair.relayed / budget,
            "counted_percent_of_budget": 100 * pair.counted / budget,
        }


@contextmanager
def _pair(folder: Path, *line: float) -> Iterator[_Pair]:
    with Fleet(folder) as fleet:
        tls = _certificate(folder)
        cloud = fleet.start("cloud", replication="ship-only", token="bench", **tls)
        with Wire(cloud, *line) as wire:
            plant = fleet.start(
                "plant",
                parent=wire.url.replace("http:", "https:"),
                parent_token=cloud.create_token("plant", "link", site="plant"),
                tls_ca=tls["tls_ca"],
            )
            pair = _Pair(cloud, plant, wire)
            plant.client.write("small", [{"v": 1}])
            _until(lambda: _answers(pair), "The plant did not connect.")
            yield pair


def _answers(pair: _Pair) -> bool:
    with suppress(NarrowsError):
        return bool(pair.query_s())
    return False


def _certificate(folder: Path) -> dict[str, Any]:
    if not shutil.which("openssl"):
        raise NarrowsError("This benchmark makes a certificate with openssl. Install it.")
    folder.mkdir(parents=True, exist_ok=True)
    cert, key = folder / "cert.pem", folder / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=cloud"
    names = "subjectAltName=IP:127.0.0.1"
    command = [*request.split(), "-addext", names, "-keyout", str(key), "-out", str(cert)]
    subprocess.run(command, check=True, capture_output=True)
    return {"tls_cert": cert, "tls_key": key, "tls_ca": cert}


def _copied(pair: _Pair) -> int:
    meter = pair.cloud.links().sites[0].link_bytes
    return meter.up["replication"] if meter else 0


def _until(condition: Callable[[], bool], failure: str) -> None:
    wait_until(condition, _WAIT_S, lambda: failure)
