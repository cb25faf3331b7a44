"""Simulated ovens in the present, whose fans a site's controller can really turn up."""

import json
import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pyarrow as pa

from narrows_loadgen.ports import HOST

OVENS = tuple(f"oven-{n}" for n in range(1, 7))
IDLE_FAN = 20

_CYCLE_S = 120
_DRIFTS_S = (900, 2400)
_COOLING = 0.1
"""Degrees for each percent of a fan's speed."""
_SETTLING_S = 4


class Ovens:
    """One site's. They heat and cool in turn, around a level that drifts about 70 degrees."""

    def __init__(self, seed: int) -> None:
        self.fans = dict.fromkeys(OVENS, float(IDLE_FAN))
        self._random = np.random.default_rng(seed)
        self._drift_s = self._random.uniform(*_DRIFTS_S)
        self._turns = self._random.random() + np.arange(len(OVENS)) / len(OVENS)
        self._cooled = np.zeros(len(OVENS))

    def rows(self, seconds: Sequence[int]) -> pa.Table:
        """A row of each oven for each of these seconds since 1970, which must follow the last."""
        return pa.Table.from_pylist([row for second in seconds for row in self._step(second)])

    def _step(self, second: int) -> Iterator[dict[str, object]]:
        fans = np.array([self.fans[oven] for oven in OVENS])
        self._cooled += (_COOLING * (fans - IDLE_FAN) - self._cooled) / _SETTLING_S
        level = 70 + 3 * math.sin(math.tau * second / self._drift_s)
        load = np.sin(math.tau * (second / _CYCLE_S + self._turns))
        heat = level + 17 * load - self._cooled + self._random.normal(0, 0.2, len(OVENS))
        time = datetime.fromtimestamp(second, UTC)
        for oven, temperature, fan in zip(OVENS, heat.round(1), fans, strict=True):
            yield {"time": time, "oven": oven, "temperature": temperature, "fan": fan}


@contextmanager
def fan_drives(sites: dict[str, Ovens]) -> Iterator[str]:
    """Yields the URL that takes the messages to the actuators `fan/OVEN` of these sites."""

    class Drive(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            message = json.loads(self.rfile.read(int(self.headers["content-length"])))
            sites[message["site"]].fans[message["actuator"].removeprefix("fan/")] = message["value"]
            self.send_response(HTTPStatus.NO_CONTENT)
            self.end_headers()

        def log_message(self, format: str, *args: object) -> None:
            """The terminal is the user's."""

    with ThreadingHTTPServer((HOST, 0), Drive) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_port}/"
        finally:
            server.shutdown()
