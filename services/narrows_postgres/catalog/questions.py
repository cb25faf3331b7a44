"""Tells a question about the server from a query of streams, and is the job of answering it."""

from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa

from narrows.runtime.worker_pool import Job
from narrows_postgres.statements import Statement

# Only whole names count, as a stream may well be called pg_up.
_LISTINGS = {"pg_class", "pg_attribute", "pg_tables", "information_schema", "to_regclass"}
_NAMES = _LISTINGS | {"pg_type", "pg_namespace", "pg_database", "pg_extension", "pg_settings"}
_NAMES |= {"pg_roles", "pg_views", "pg_proc", "regclass", "regtype"}
_NAMES |= {"current_user", "session_user", "current_schema", "current_catalog"}
_CALLS = {"version", "current_setting", "set_config", "current_database", "current_schemas"}
_CALLS |= {"pg_backend_pid", "pg_is_in_recovery", "pg_advisory_unlock_all", "format_type"}


@dataclass(frozen=True)
class AskCatalog(Job[pa.Table]):
    sql: str
    listing: pa.Table | None
    """The answer of SHOW ALL TABLES, if the question needs it."""
    settings: Mapping[str, str]
    user: str
    database: str
    process: int


def is_about_the_server(statement: Statement) -> bool:
    word = statement.word
    return any(
        (name in _NAMES and word(place - 1) != "as")
        or (name in _CALLS and word(place + 1) == "(")
        or (name == "pg_catalog" and word(place + 2).startswith("pg_"))
        for place, name in enumerate(statement.words)
    )


def needs_the_listing(statement: Statement) -> bool:
    return not (_LISTINGS | {"regclass"}).isdisjoint(statement.words)
