"""What a filter, a map and a keyed tumbling aggregate cost, in a real site."""

import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from narrows.formats.ipc import ARROW_STREAM, pack
from narrows.model.batch import TIME_TYPE
from narrows.model.errors import NarrowsError
from narrows_loadgen.bench.usage import Usage
from narrows_loadgen.fleet import Fleet, Site
from narrows_loadgen.processes import wait_until

MACHINES, REQUEST_ROWS = 1000, 50_000

_START_S = 1_700_000_040
_WAIT_S = 600
_PIPELINE = """
boxes:
  readings:
    source: {stream}
    start: {start}
    idle: 1h
    columns: {{machine: varchar, temperature: double}}
  valid: {{filter: temperature > 45}}
  converted: {{map: {{fahrenheit: temperature * 1.8 + 32}}}}
  minutes:
    aggregate: {{n: count(*), mean: avg(fahrenheit), top: max(fahrenheit)}}
    by: machine
    window: 1m
outputs:
  out: {{stream: {output}}}
"""


@dataclass(frozen=True)
class Result:
    identity: str
    mode: str
    rows: int
    cpu_s: float
    """Of the analytics service and its process. For a backlog, of the datastore too."""
    rows_per_cpu_s: int
    peak_bytes: int


def measure(folder: Path, rows: int) -> list[Result]:
    with Fleet(folder) as fleet:
        site, results = fleet.start("plant", split=("datastore", "manager", "analytics")), []
        for identity in ("append", "series"):
            _await_results(site, live := _submit(site, identity, "now"), 0)
            with Usage(site.pid_of("analytics")) as usage:
                written = _write(site, identity, rows)
                _await_results(site, live, written)
            results.append(_result(identity, "live", written, [usage]))
            _check(site, identity, live)

            site.client.flush()
            with ExitStack() as stack:
                services = map(site.pid_of, ("analytics", "datastore"))
                usages = [stack.enter_context(Usage(pid)) for pid in services]
                _await_results(site, backlog := _submit(site, identity, "earliest"), written)
            results.append(_result(identity, "backlog", written, usages))
            _check(site, identity, backlog)
    return results


def _url(site: Site, name: str) -> str:
    return f"{site.url_of('analytics')}/v1/pipelines/{name}"


def _submit(site: Site, stream: str, start: str) -> str:
    name = f"{stream}_{start}"
    spec = _PIPELINE.format(stream=stream, start=start, output=name)
    site.http.put(_url(site, name), content=spec).raise_for_status()
    return name


def _status(site: Site, name: str) -> dict[str, Any]:
    return dict(site.http.get(_url(site, name)).raise_for_status().json()["status"])


def _write(site: Site, identity: str, rows: int) -> int:
    """Each machine reports once a second. A last row, an hour on, ends every window."""
    random, names = np.random.default_rng(0), pa.array(f"machine-{n}" for n in range(MACHINES))
    pieces = [np.arange(first, first + REQUEST_ROWS) for first in range(0, rows, REQUEST_ROWS)]
    for numbers in [*pieces, pieces[-1][-1:] + 3600 * MACHINES]:
        columns = {
            "time": pa.array((_START_S + numbers // MACHINES) * 10**6, TIME_TYPE),
            "machine": names.take(numbers % MACHINES),
            "temperature": np.round(random.normal(60, 10, len(numbers)), 2) * (len(numbers) > 1),
            "pressure": np.round(random.normal(5, 1, len(numbers)), 2),
        }
        site.http.post(
            f"{site.url}/v1/streams/{identity}/rows",
            content=pack(pa.table(columns)),
            params={"identity": identity, "tags": "machine"},
            headers={"content-type": ARROW_STREAM},
        ).raise_for_status()
    return len(pieces) * REQUEST_ROWS


def _await_results(site: Site, name: str, rows: int) -> None:
    expected = -(-rows // (60 * MACHINES)) * MACHINES

    def has_all() -> bool:
        time.sleep(0.25)
        outputs = _status(site, name).get("outputs")
        return bool(outputs and outputs["out"]["sinks"]["stream"]["rows"] >= expected)

    wait_until(has_all, _WAIT_S, lambda: f"The pipeline does not finish: {_status(site, name)}")


def _check(site: Site, stream: str, name: str) -> None:
    site.http.delete(_url(site, name)).raise_for_status()
    batch = (
        "SELECT time_bucket(INTERVAL 1 MINUTE, time) AS time, machine, count(*) AS n, "
        f"max(temperature * 1.8 + 32) AS top FROM {stream} WHERE temperature > 45 GROUP BY ALL"
    )
    ours = f"SELECT time, machine, n, top FROM {name}"
    both = f"(({batch}) EXCEPT ALL {ours}) UNION ALL ({ours} EXCEPT ALL ({batch}))"
    if site.client.query(f"SELECT count(*) FROM ({both})")["rows"] != [[0]]:
        raise NarrowsError("The pipeline's results differ from those of batch SQL.")


def _result(identity: str, mode: str, rows: int, usages: list[Usage]) -> Result:
    cpu_s = sum(usage.cpu_s for usage in usages)
    return Result(identity, mode, rows, round(cpu_s, 2), round(rows / cpu_s), usages[0].peak_bytes)
