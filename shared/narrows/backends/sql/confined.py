"""DuckDB, confined."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import duckdb
from duckdb.sqltypes import DuckDBPyType

from narrows.model.errors import BadInput, NarrowsError, TooCostly
from narrows.model.names import sql_name, sql_text

Connection = duckdb.DuckDBPyConnection

# DuckDB does not count all that it allocates, so it is given only part of the worker's limit.
_MEMORY_SHARE = 0.7

PAST_LIMIT = "Past a limit: "
"""Starts the message with which the planner's own SQL stops a query that makes too many rows."""

_IN_A_SKETCH = re.compile(r"^.*?Python exception occurred while executing the UDF: \w+: ")
_TOO_DEEP = (
    "The query is nested too deeply: the limit is about 80 levels, and each operator in a chain "
    "such as a + b + c is one. Group the terms with parentheses, or use list_sum([a, b, c])."
)


def connect(memory_bytes: int, readable_folder: str | None = None) -> Connection:
    """A database with no network, no extensions to load, and no files but `readable_folder`'s."""
    db = duckdb.connect(
        config={
            "threads": min(os.cpu_count() or 1, 8) if readable_folder else 1,
            "memory_limit": f"{int(memory_bytes * _MEMORY_SHARE)}B",
            "temp_directory": "",
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "enable_external_file_cache": False,
        }
    )
    folders = sql_text(readable_folder) if readable_folder else ""
    for setting in (
        "TimeZone = 'UTC'",
        "Calendar = 'gregorian'",
        f"allowed_directories = [{folders}]",
        "enable_external_access = false",
        "lock_configuration = true",
    ):
        run(db, f"SET GLOBAL {setting}")
    return db


def run(db: Connection, statement: str) -> None:
    db.execute(statement).fetchall()


def types_of(db: Connection, query: str) -> list[DuckDBPyType]:
    """Bind `query` without running it."""
    return list(db.sql(query).types)


def no_rows(columns: Mapping[str, object]) -> str:
    """A query with these names and types."""
    nulls = [f"CAST(NULL AS {kind}) AS {sql_name(name)}" for name, kind in columns.items()]
    return f"SELECT {', '.join(nulls) or 'true'} WHERE false"


@contextmanager
def translated_errors(memory_bytes: int) -> Iterator[None]:
    try:
        yield
    except (duckdb.OutOfMemoryException, MemoryError) as error:
        raise _out_of_memory(memory_bytes) from error
    except RecursionError as error:
        raise BadInput(_TOO_DEEP) from error
    except (duckdb.Error, OSError) as error:
        # Where the error points into SQL, that is the planner's SQL and not the user's.
        message = str(error).partition("\n\nLINE ")[0]
        if any(sign in message for sign in ("bad_alloc", "Out of Memory", "Allocation failure")):
            raise _out_of_memory(memory_bytes) from error
        if isinstance(error, duckdb.SerializationException) and "nesting depth" in message:
            raise BadInput(_TOO_DEEP) from error
        if message.startswith(past := f"Invalid Input Error: {PAST_LIMIT}"):
            raise TooCostly(message.removeprefix(past), limit="rows") from error
        if ".parquet" in message and "partitions/" in message:
            raise NarrowsError(f"A partition cannot be read. Restore it. {message}") from error
        raise BadInput(_IN_A_SKETCH.sub("", message)) from error


def _out_of_memory(memory_bytes: int) -> TooCostly:
    return TooCostly(
        f"The query needs more than the limit of {memory_bytes} bytes of memory. Narrow it, or "
        "raise query_memory_bytes.",
        limit="memory",
    )
