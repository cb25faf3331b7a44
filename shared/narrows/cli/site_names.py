"""The names that the prompt completes, fetched while the user types."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from narrows.cli.completion import Names, Table
from narrows.client import Client
from narrows.model.errors import NarrowsError
from narrows.model.names import fold

REFRESH_S = 30

_SENSOR_FUNCTIONS = """
    average counter_agg delta duration_in integral interpolate locf num_resets rate state_agg
    time_bucket_gapfill time_weight
"""
_FUNCTIONS = """
    SELECT DISTINCT function_name FROM duckdb_functions()
    WHERE function_type IN ('scalar', 'aggregate', 'macro', 'window')
      AND regexp_full_match(function_name, '[a-z][a-z0-9_]*')
      AND NOT regexp_matches(function_name, '^(pg|icu|has|duckdb)_')
"""
_RESERVED = """
    SELECT keyword_name FROM duckdb_keywords()
    WHERE keyword_category NOT IN ('unreserved', 'column_name')
"""


class SiteNames:
    """A site that does not answer leaves the names as they were."""

    def __init__(self, connect: Callable[[], Client]) -> None:
        self._connect = connect
        self._dialect = Names()
        self._tables: dict[str, Table] = {}
        # Not a daemon: leaving while a thread is inside DuckDB aborts the process.
        self._loading = threading.Thread(target=self._load_dialect)
        self._loading.start()
        self._fetching: threading.Thread | None = None
        self._due_s = 0.0

    def latest(self) -> Names:
        """Never waits. If the names are old, a later call has newer ones."""
        if time.monotonic() >= self._due_s and not (self._fetching and self._fetching.is_alive()):
            self._due_s = time.monotonic() + REFRESH_S
            self._fetching = threading.Thread(target=self._fetch, daemon=True)
            self._fetching.start()
        return replace(self._dialect, tables=self._tables)

    def expire(self) -> None:
        self._due_s = 0.0

    def _load_dialect(self) -> None:
        self._dialect = dialect()

    def _fetch(self) -> None:
        self._loading.join()  # The reserved words decide which names are quoted.
        with suppress(NarrowsError), self._connect() as client:
            rows = client.query("SHOW ALL TABLES", allow_partial=True)["rows"]
            self._tables = {
                fold(name): Table(name, kind, dict(zip(columns, types, strict=True)))
                for name, kind, columns, types in rows
            }


def dialect() -> Names:
    """The names that every site has."""
    import duckdb

    with duckdb.connect(config={"threads": 1}) as db:
        functions, reserved = (
            {name for (name,) in db.execute(sql).fetchall()} for sql in (_FUNCTIONS, _RESERVED)
        )
    return Names(sorted(functions.union(_SENSOR_FUNCTIONS.split())), frozenset(reserved))
