"""Fixes `now()` and its relatives once, so that every site filters by the same moment."""

from collections.abc import Collection
from datetime import datetime

from narrows.backends.sql import syntax
from narrows.backends.sql.confined import Connection
from narrows.backends.sql.syntax import Node, identifier, is_a, walk

_CALLS = {
    ("now", 0): "{now}",
    ("get_current_timestamp", 0): "{now}",
    ("transaction_timestamp", 0): "{now}",
    ("today", 0): "CAST({now} AS DATE)",
    ("current_date", 0): "CAST({now} AS DATE)",
    ("get_current_time", 0): "CAST({now} AS TIMETZ)",
    ("current_localtimestamp", 0): "CAST({now} AS TIMESTAMP)",
    ("current_localtime", 0): "CAST(CAST({now} AS TIMESTAMP) AS TIME)",
    ("age", 1): "age(CAST({now} AS DATE), {0})",
    ("ago", 1): "{now} - CAST({0} AS INTERVAL)",
}
_KEYWORDS = {
    "current_timestamp": "now",
    "current_date": "today",
    "current_time": "get_current_time",
    "localtimestamp": "current_localtimestamp",
    "localtime": "current_localtime",
}


def fix_clock(db: Connection, query: Node, now: datetime, columns: Collection[str]) -> bool:
    """Says whether the query reads the clock.

    A column or an alias that is named like one of the keywords hides it, and is left alone.
    """
    nodes = list(walk(query))
    hidden = {identifier(name) for node in nodes for name in _names_given(node)} | set(columns)
    if not any(_template(node, hidden) for node in nodes):
        return False
    for node in nodes:
        syntax.keep_names(db, node, lambda part: _template(part, hidden))
    literal = f"CAST('{now.isoformat()}' AS TIMESTAMPTZ)"
    for node in reversed(nodes):
        if template := _template(node, hidden):
            given = syntax.arguments(node) if is_a(node, "FUNCTION") else []
            texts = [syntax.unparse_expression(db, argument) for argument in given]
            syntax.rewrite(db, node, template.format(*texts, now=literal))
    return True


def _template(node: Node, hidden: Collection[str]) -> str | None:
    """What replaces `node`, if it reads the clock."""
    if is_a(node, "FUNCTION") and node["schema"] in ("", "main"):
        return _CALLS.get((identifier(node["function_name"]), len(node["arguments"])))
    if (name := syntax.bare_name(node)) in _KEYWORDS and name not in hidden:
        return _CALLS[_KEYWORDS[name], 0]
    return None


def _names_given(node: Node) -> list[str]:
    return [node.get("alias", ""), *node.get("column_name_alias", ()), *node.get("aliases", ())]
