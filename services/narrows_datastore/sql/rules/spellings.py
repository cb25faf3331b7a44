"""Writes the calls that DuckDB lacks in terms that it has, before it is shown the query."""

from datetime import datetime

from narrows.backends.sql import syntax
from narrows.backends.sql.confined import Connection
from narrows.backends.sql.functions import Functions
from narrows.backends.sql.syntax import Node, identifier, is_call, walk
from narrows.model.errors import BadInput
from narrows_datastore.sql.rules.buckets import is_local_bucket, localise
from narrows_datastore.sql.rules.gap_filling import FILLS, GAPFILL, fill_gaps

_BY_TIME = {"last": "arg_max", "first": "arg_min"}


def respell(db: Connection, functions: Functions, query: Node, now: datetime) -> bool:
    """Says whether there was any."""
    nodes = list(walk(query))
    if not any(map(_is_foreign, nodes)):
        return False
    for node in nodes:
        syntax.keep_names(db, node, _is_foreign)
    for node in reversed(nodes):
        if _is_by_time(node):
            name = _BY_TIME[identifier(node["function_name"])]
            node.update(function_name=name, qualified_name={"path": [name]})
        elif is_local_bucket(node):
            localise(db, node)
        elif node.get("type") == "SELECT_NODE":
            fill_gaps(db, functions, node, now)
    if left := next((node for node in walk(query) if is_call(node, GAPFILL, *FILLS)), None):
        raise BadInput(
            f"{left['function_name']} belongs in the select list of a query that groups by "
            f"{GAPFILL}(width, time)."
        )
    return True


def _is_by_time(node: Node) -> bool:
    return is_call(node, *_BY_TIME) and len(node["arguments"]) == 2


def _is_foreign(node: Node) -> bool:
    return _is_by_time(node) or is_local_bucket(node) or is_call(node, GAPFILL, *FILLS)
