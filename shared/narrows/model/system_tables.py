"""The tables in which SQL sees the fleet itself, such as `system.sites`."""

from narrows.model.names import INTERNAL_PREFIX

SCHEMA = "system"

_TIME = "TIMESTAMP WITH TIME ZONE"

SYSTEM_TABLES = {
    "sites": {
        "name": "VARCHAR",
        "parent": "VARCHAR",
        "connected": "BOOLEAN",
        "last_contact": _TIME,
        "stopped": "VARCHAR[]",
        "version": "VARCHAR",
        "clock_skew_s": "DOUBLE",
    },
    "streams": {
        "name": "VARCHAR",
        "site": "VARCHAR",
        "identity": "VARCHAR",
        "tags": "VARCHAR[]",
        "fields": "VARCHAR[]",
    },
    "partitions": {
        "stream": "VARCHAR",
        "site": "VARCHAR",
        "replica": "BOOLEAN",
        "min_time": _TIME,
        "max_time": _TIME,
        "rows": "BIGINT",
        "bytes": "BIGINT",
        "resolution_s": "BIGINT",
    },
    "link_use": {
        "site": "VARCHAR",
        "parent": "VARCHAR",
        "direction": "VARCHAR",
        "purpose": "VARCHAR",
        "bytes": "BIGINT",
    },
}
"""Each one's columns, with their types as DuckDB names them."""


def planned_name(table: str) -> str:
    """What a plan calls it. No stream can have this name."""
    return f"{INTERNAL_PREFIX}_{SCHEMA}_{table}"
