"""Each site's rows, the questions about them, and what one DuckDB with every row answers."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from narrows.model.errors import NarrowsError

STREAM = "readings"
MACHINES, MINUTES = 10, 100

_START = datetime(2025, 3, 1, tzinfo=UTC)
_LAST = _START + timedelta(minutes=MINUTES - 1)
_CODES = 500

AGGREGATE = f"SELECT machine, count(*), avg(temp), max(temp) FROM {STREAM} GROUP BY 1 ORDER BY 1"
LAST_VALUES = (
    f"SELECT _site, machine, arg_max(temp, time) FROM {STREAM} GROUP BY 1, 2 ORDER BY 1, 2"
)
ONE_SITE = f"SELECT count(*), avg(temp) FROM {STREAM} WHERE _site = 'site-000'"
RAW_ROWS = f"SELECT _site, machine, temp FROM {STREAM} WHERE time >= '{_LAST}' ORDER BY 1, 2"
BY_SITE = f"SELECT _site, count(*), sum(temp) FROM {STREAM} GROUP BY 1 ORDER BY 1"
TOP_CODES = f"SELECT code, count(*) FROM {STREAM} GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10"


def rows_of(site: str) -> pa.Table:
    random, count = np.random.default_rng(list(site.encode())), MACHINES * MINUTES
    return pa.table(
        {
            "time": [_START + timedelta(minutes=row // MACHINES) for row in range(count)],
            "machine": [f"m{row % MACHINES}" for row in range(count)],
            "temp": random.normal(70, 5, count).round(2),
            "code": [f"E{code}" for code in random.zipf(1.2, count) % _CODES],
        }
    )


class Oracle:
    def __init__(self, sites: Sequence[str]) -> None:
        tables = [
            (rows := rows_of(site)).append_column("_site", pa.repeat(site, len(rows)))
            for site in sites
        ]
        self._db = duckdb.connect()
        self._db.register(STREAM, pa.concat_tables(tables))
        self._answers: dict[str, list[tuple[Any, ...]]] = {}

    def answer(self, sql: str) -> list[tuple[Any, ...]]:
        if sql not in self._answers:
            self._answers[sql] = self._db.sql(sql).fetchall()
        return self._answers[sql]


def check(what: str, found: Sequence[Sequence[Any]], expected: Sequence[Sequence[Any]]) -> None:
    if len(found) != len(expected):
        raise NarrowsError(f"{what} gave {len(found)} rows, not {len(expected)}.")
    for ours, theirs in zip(found, expected, strict=True):
        if len(ours) != len(theirs) or not all(map(_is_same, ours, theirs)):
            raise NarrowsError(f"{what} gave the row {list(ours)}, not {list(theirs)}.")


def _is_same(one: Any, other: Any) -> bool:
    return math.isclose(one, other, rel_tol=1e-9) if isinstance(other, float) else one == other
