"""Seeded readings of machines that report irregularly, fall silent and reset their counters."""

import random
from datetime import timedelta

import pyarrow as pa

from tests.support.intervals import MINUTE

TAGS = ("line", "machine")
SCHEMA = pa.schema(
    {
        "time": pa.timestamp("us", tz="UTC"),
        "line": pa.string(),
        "machine": pa.string(),
        "power": pa.float64(),
        "parts": pa.int64(),
        "status": pa.string(),
    }
)


def history(seed, site, machine, since, until, step=10 * MINUTE, line=None):
    """In order of time. A fifth of the times are whole steps, and a fifth of fields are NULL."""
    pick, rows = random.Random(f"{seed} {site} {line} {machine}"), []
    time, parts, status = since + pick.random() * step, pick.randrange(1000), "running"
    while time < until:
        parts = pick.randrange(5) if pick.random() < 0.06 else parts + pick.randrange(30)
        status = pick.choice(["running", "idle", "fault"]) if pick.random() < 0.3 else status
        fields = {"power": pick.uniform(-50, 900), "parts": parts, "status": status}
        fields = {name: None if pick.random() < 0.2 else v for name, v in fields.items()}
        rows.append({"time": time, "_site": site, "line": line, "machine": machine, **fields})
        kind = pick.random()
        if kind < 0.2:
            time = since + ((time - since) // step + pick.randint(1, 3)) * step
        elif kind < 0.22:
            time += pick.uniform(6, 40) * step
        else:
            time += timedelta(microseconds=1) + pick.random() * step
    return rows


def arrivals(seed, rows, turns, late=0.15):
    """Deal `rows` into writes by their time, with some of them in a later write."""
    pick, writes = random.Random(seed), [[] for _ in range(turns)]
    for number, row in enumerate(sorted(rows, key=lambda row: row["time"])):
        due = number * turns // len(rows)
        writes[pick.randrange(due, turns) if pick.random() < late else due].append(row)
    return writes


def as_table(rows):
    return pa.Table.from_pylist(rows, SCHEMA)
