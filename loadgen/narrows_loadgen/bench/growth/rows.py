"""More rows of the same 200 machines, as they arrive and as a history that is loaded later."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from narrows_loadgen.bench.growth.probe import (
    PATIENT,
    STREAM,
    Figure,
    query_ms,
    since,
    usage_of,
    write,
)
from narrows_loadgen.fleet import Fleet
from narrows_loadgen.plant import TAGS, Plant, machine_tags

_MACHINES = 200
_SECONDS_PER_REQUEST = 250


def measure(fleet: Fleet, rows: int) -> Iterator[Figure]:
    site, plant, parts = fleet.start("plant", **PATIENT), Plant(_MACHINES), []
    seconds = max(1, rows // _MACHINES)
    with usage_of(site) as usage:
        for first in range(0, seconds, _SECONDS_PER_REQUEST):
            write(site, table := plant.advance(min(_SECONDS_PER_REQUEST, seconds - first)))
            parts.append(np.asarray(table["temperature"]).reshape(-1, _MACHINES))
        site.client.flush()
    yield Figure("Writing them, CPU-s", usage.cpu_s, grows=True)
    yield Figure("Peak while writing, MB", usage.peak_bytes / 1e6)

    known = np.concatenate(parts)
    means = f"SELECT machine, avg(temperature) FROM {STREAM} GROUP BY machine ORDER BY machine"
    query_ms(site, "SELECT 1", [1], runs=1)
    first_ms = query_ms(site, means, known.mean(axis=0), runs=1)
    yield Figure("Each machine's mean, verifying every file, ms", first_ms, grows=True)
    with usage_of(site) as usage:
        yield Figure("The same again, ms", query_ms(site, means, known.mean(axis=0)), grows=True)
    yield Figure("Peak while querying, MB", usage.peak_bytes / 1e6)
    hour = (
        f"SELECT time, temperature FROM {STREAM} "
        f"WHERE machine = 'machine-0007' AND {since(seconds - 3600)} ORDER BY time"
    )
    yield Figure("One machine's last hour, ms", query_ms(site, hour, known[-3600:, 7]))
    latest = f"SELECT machine, arg_max(temperature, time) FROM {STREAM} GROUP BY 1 ORDER BY 1"
    yield Figure("Each machine's last value, ms", query_ms(site, latest, known[-1]))
    site.stop()
    yield Figure("Writing them one machine at a time, CPU-s", _backfill(fleet, seconds), grows=True)


def _backfill(fleet: Fleet, seconds: int) -> float:
    """Every partition then spans the whole history, so each could hold a row's twin."""
    site, tags, means = fleet.start("backfilled", **PATIENT), machine_tags(_MACHINES), []
    with usage_of(site) as usage:
        for machine in range(_MACHINES):
            table = Plant(1, seed=machine).advance(seconds).drop_columns(TAGS)
            for name, values in tags.items():
                table = table.append_column(name, pa.repeat(values[machine], seconds))
            write(site, table)
            means.append(np.asarray(table["temperature"]).mean())
        site.client.flush()
    sql = f"SELECT machine, avg(temperature) FROM {STREAM} GROUP BY machine ORDER BY machine"
    query_ms(site, sql, means, runs=1)
    return usage.cpu_s
