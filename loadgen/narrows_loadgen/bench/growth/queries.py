"""More queries at once, and larger results."""

import io
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import orjson
import pyarrow as pa
import pyarrow.csv
from numpy.typing import ArrayLike, NDArray

from narrows_loadgen.bench.growth.probe import (
    ARROW,
    PATIENT,
    STREAM,
    Figure,
    ask,
    check,
    median_ms,
    query_ms,
    stalls,
    usage_of,
    write,
)
from narrows_loadgen.fleet import Fleet, Site
from narrows_loadgen.plant import Plant

_MACHINES = 200
_SECONDS_PER_REQUEST = 250
# One partition, and most of another that is not sealed.
_SECONDS = 2250

_READERS: dict[str, tuple[str, Callable[[bytes], ArrayLike]]] = {
    "JSON": ("application/json", lambda body: [row[4] for row in orjson.loads(body)["rows"]]),
    "CSV": ("text/csv", lambda body: pyarrow.csv.read_csv(io.BytesIO(body))["temperature"]),
    "Arrow": (ARROW, lambda body: pa.ipc.open_stream(body).read_all()["temperature"]),
}


def at_once(fleet: Fleet, queries: int) -> Iterator[Figure]:
    site = fleet.start("plant", **PATIENT)
    known = _fill(site, _SECONDS)
    # A client of its own for each, as a pool would make them wait.
    limits = httpx.Limits(max_connections=None)
    with httpx.Client(limits=limits, timeout=PATIENT["query_timeout_s"], trust_env=False) as http:

        def one(number: int) -> None:
            sql = f"SELECT avg(temperature) + {number} FROM {STREAM} WHERE speed > 0 AND flow > 0"
            answer = http.post(f"{site.url}/v1/query", json={"sql": sql}).raise_for_status()
            check(sql, answer.json()["rows"], [[known.mean() + number]])

        with ThreadPoolExecutor(queries) as pool:
            list(pool.map(one, range(-min(queries, 16), 0)))
            with usage_of(site) as usage, stalls(site) as waits:
                all_ms = median_ms(lambda: list(pool.map(one, range(queries))), runs=1)
    yield Figure("Answering them all, s", all_ms / 1000, grows=True)
    yield Figure("Each, CPU-ms", 1000 * usage.cpu_s / queries)
    yield Figure("Peak, MB", usage.peak_bytes / 1e6)
    yield Figure("The longest that /healthz waits meanwhile, ms", max(waits))


def large_result(fleet: Fleet, rows: int) -> Iterator[Figure]:
    cloud = fleet.start("cloud", replication="ship-only", **PATIENT)
    plant = fleet.start("plant", parent=cloud, **PATIENT)
    known = _fill(plant, max(1, rows // _MACHINES)).ravel()
    plant.client.flush()
    sql = f"FROM {STREAM} ORDER BY time, machine"
    for site in plant, cloud:
        query_ms(site, f"SELECT count(*) FROM {STREAM}", [len(known)], runs=1)
    asked = [(f"As {form}", plant, form) for form in _READERS]
    for title, site, form in [*asked, ("As JSON, at the parent", cloud, "JSON")]:
        accept, read = _READERS[form]
        with usage_of(site) as usage, stalls(site) as waits:
            started, body = time.perf_counter(), ask(site, sql, accept).content
            took_ms = 1000 * (time.perf_counter() - started)
        check(sql, read(body), known)
        yield Figure(f"{title}, ms", took_ms, grows=True)
        if form == "JSON":
            yield Figure("Its peak, MB", usage.peak_bytes / 1e6, grows=True)
            yield Figure("The longest that /healthz waits meanwhile, ms", max(waits))


def _fill(site: Site, seconds: int) -> NDArray[np.float64]:
    """Returns the temperatures."""
    table = Plant(_MACHINES).advance(seconds)
    for first in range(0, len(table), step := _SECONDS_PER_REQUEST * _MACHINES):
        write(site, table[first : first + step])
    return np.asarray(table["temperature"])
