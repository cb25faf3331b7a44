"""Processes' `/metrics`, with figures that a test knows."""

import asyncio
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
from prometheus_client import CollectorRegistry, Gauge, generate_latest
from prometheus_client.core import CounterMetricFamily

from narrows.model.errors import Unavailable
from narrows_loadgen.ports import HOST

ROWS_PER_S = 100


class Exporter:
    """`rows_total` grows by ROWS_PER_S for the stream `busy`, and not at all for `idle`."""

    def __init__(self, site):
        self.up = True
        self._registry = CollectorRegistry()
        Gauge("narrows_info", "", ["site"], registry=self._registry).labels(site).set(1)
        self.held = Gauge("held_bytes", "", ["stream", "form"], registry=self._registry)
        self.restart()
        self._registry.register(self)
        exporter = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(200 if exporter.up else 503)
                self.send_header("content-type", "text/plain; version=0.0.4")
                self.end_headers()
                self.wfile.write(generate_latest(exporter._registry))

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer((HOST, 0), Handler)
        self.address = f"{HOST}:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def restart(self):
        self._started = time.monotonic()

    def collect(self):
        rows = CounterMetricFamily("rows", "", labels=["stream"])
        rows.add_metric(["busy"], ROWS_PER_S * (time.monotonic() - self._started))
        rows.add_metric(["idle"], 7)
        yield rows

    async def scrape(self):
        async with httpx.AsyncClient(verify=False, trust_env=False, timeout=None) as client:
            response = await client.get(f"http://{self.address}/metrics")
        if not response.is_success:
            raise Unavailable("It is down.")
        return response.text

    def close(self):
        self._server.shutdown()
        self._server.server_close()


async def settles(call, expected):
    """Asserts that `call` comes to give `expected`, since a source lags behind its processes."""
    for _ in range(900):
        if (figures := await call()) == expected:
            break
        await asyncio.sleep(0.1)
    assert figures == expected
