"""What the measurements of growth share: their figures, and timed queries that are checked."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from statistics import median
from typing import Any, NamedTuple

import httpx
import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from narrows.client import stream_path
from narrows.model.batch import rfc3339
from narrows.model.errors import NarrowsError
from narrows.model.names import sql_text
from narrows_loadgen.bench.usage import Usage
from narrows_loadgen.fleet import Site
from narrows_loadgen.plant import START_S, TAGS
from narrows_loadgen.processes import wait_until

STREAM = "plant"
ARROW = "application/vnd.apache.arrow.stream"
# The largest scans take longer than the default on a slow machine.
PATIENT: dict[str, Any] = {"query_timeout_s": 600}

_PROBE_EVERY_S = 0.02
_TAKEN_WITHIN_S = 120


class Figure(NamedTuple):
    title: str
    value: float
    grows: bool = False
    """Whether the work behind it grows with the size. If not, neither should the figure."""


def usage_of(site: Site) -> Usage:
    return Usage(site.pid_of("datastore"))


def since(second: int) -> str:
    return f"time >= {sql_text(rfc3339((START_S + second) * 10**6))}"


def write(site: Site, rows: pa.Table) -> None:
    """One request, to a stream of series."""
    body = pa.BufferOutputStream()
    with pa.ipc.new_stream(body, rows.schema) as writer:
        writer.write_table(rows)
    post(
        site,
        f"{stream_path(STREAM)}/rows",
        content=body.getvalue().to_pybytes(),
        params={"identity": "series", "tags": list(TAGS)},
        headers={"content-type": ARROW},
    )


def post(site: Site, path: str, **options: Any) -> None:
    """Again while the site is too busy, as a sender would."""

    def is_taken() -> bool:
        answer = site.http.post(site.url + path, **options)
        return answer.status_code != 503 and answer.raise_for_status().is_success

    wait_until(is_taken, _TAKEN_WITHIN_S, site.log)


def ask(site: Site, sql: str, accept: str = ARROW) -> httpx.Response:
    answer = site.http.post(
        f"{site.url}/v1/query",
        json={"sql": sql},
        headers={"accept": accept},
        timeout=PATIENT["query_timeout_s"],
    )
    if not answer.is_success:
        raise NarrowsError(f"{sql} failed: {answer.text}")
    return answer


def check(what: str, found: ArrayLike, right: ArrayLike) -> None:
    if np.shape(found) != np.shape(right) or not np.allclose(found, right, rtol=1e-9):
        raise NarrowsError(f"This has a wrong answer: {what}")


def query_ms(site: Site, sql: str, right: ArrayLike, runs: int = 5) -> float:
    """The median. Raises NarrowsError unless the last column of each answer is `right`."""
    spans = []
    for _ in range(runs):
        started = time.perf_counter()
        answer = ask(site, sql)
        spans.append(time.perf_counter() - started)
        check(sql, pa.ipc.open_stream(answer.content).read_all().columns[-1], right)
    return 1000 * median(spans)


def median_ms(work: Callable[[], object], runs: int = 5) -> float:
    def once() -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return 1000 * median(once() for _ in range(runs))


def get_ms(site: Site, path: str, params: Mapping[str, str] | None = None, runs: int = 5) -> float:
    return median_ms(lambda: site.http.get(site.url + path, params=params).raise_for_status(), runs)


@contextmanager
def stalls(site: Site) -> Iterator[list[float]]:
    """The milliseconds that each call of /healthz takes during the block."""
    spans, done = list[float](), threading.Event()

    def probe() -> None:
        while not spans or not done.wait(_PROBE_EVERY_S):
            spans.append(get_ms(site, "/healthz", runs=1))

    (thread := threading.Thread(target=probe, name="stalls")).start()
    try:
        yield spans
    finally:
        done.set()
        thread.join()
