"""How an expression depends on time.

A **cut** is a function of time that never comes back to a value that it has left, such as a bucket
or a comparison with a constant. Where it is equal at two times, it is equal at all between them.
"""

import copy
from collections.abc import Iterable

from narrows.backends.sql import syntax
from narrows.backends.sql.confined import Connection
from narrows.backends.sql.syntax import Node, identifier, is_a, is_call, unparse_expression
from narrows.model.names import TIME, fold
from narrows_datastore.sql.constants import comparands, is_constant
from narrows_datastore.sql.macros import LOCAL_BUCKET
from narrows_datastore.sql.rules.buckets import is_a_date
from narrows_datastore.sql.scan import references

_BY_DAY = "day dayofmonth dayofweek dow isodow weekday dayofyear doy dayname week weekofyear"
_BY_DAY += " month monthname quarter year isoyear yearweek"
_PARTS = {"minute": "minute", "hour": "hour"} | dict.fromkeys(_BY_DAY.split(), "day")


class NeedsEveryTime(Exception):
    """The expression depends on time other than through cuts."""


def cuts_in(db: Connection, node: Node) -> list[Node]:
    """The outermost cuts, which fix all that the expression takes from time."""
    if not any(map(is_time, references(node))):
        return []
    if is_time(node):
        raise NeedsEveryTime
    if _follows_time(db, node):
        return [node]
    limits = list(comparands(node)) if "class" in node else []
    if limits and _follows_time(db, limits[0][0]):
        return [_comparison(db, *limit) for limit in limits]
    if (part := _part(node)) and _follows_time(db, part[1]):
        subject = unparse_expression(db, part[1])
        return [syntax.parse_expression(db, f"date_trunc('{part[0]}', {subject})")]
    return [cut for child in syntax.children(node) for cut in cuts_in(db, child)]


def innermost(db: Connection, cut: Node) -> Node:
    """The part of a cut that is applied to time itself."""
    limits = list(comparands(cut))
    subject = limits[0][0] if limits else _bucketed(db, cut)
    return cut if subject is None or is_time(subject) else innermost(db, subject)


def at_time(db: Connection, node: Node, time: str) -> str:
    """The expression as SQL, with other SQL in the place of time."""
    node = copy.deepcopy(node)
    for reference in filter(is_time, references(node)):
        syntax.rewrite(db, reference, time)
    return unparse_expression(db, node)


def same_at(db: Connection, cuts: Iterable[Node], first: str, last: str) -> str:
    """SQL for whether no cut falls between two times."""
    same = (
        f"({at_time(db, cut, first)}) IS NOT DISTINCT FROM ({at_time(db, cut, last)})"
        for cut in cuts
    )
    return f"({' AND '.join(same) or 'true'})"


def is_time(node: Node) -> bool:
    return is_a(node, "COLUMN_REF") and fold(node["column_names"][-1]) == TIME


def _follows_time(db: Connection, node: Node) -> bool:
    subject = _bucketed(db, node)
    return is_time(node) or (subject is not None and _follows_time(db, subject))


def _bucketed(db: Connection, node: Node) -> Node | None:
    if is_a(node, "CAST"):
        return node["child"] if is_a_date(db, node) else None
    if is_call(node, "date_trunc", "datetrunc", "time_bucket", LOCAL_BUCKET):
        width, subject, *rest = syntax.arguments(node)
        return subject if all(map(is_constant, (width, *rest))) else None
    return None


def _part(node: Node) -> tuple[str, Node] | None:
    """For `hour(time)` and its like: the unit within which it is constant, and its subject."""
    if not is_a(node, "FUNCTION") or not (given := syntax.arguments(node)):
        return None
    name = identifier(node["function_name"])
    if name in ("date_part", "datepart") and is_a(given[0], "CONSTANT"):
        name, given = identifier(str(given[0]["literal"].get("text"))), given[1:]
    return (_PARTS[name], given[0]) if name in _PARTS and len(given) == 1 else None


def _comparison(db: Connection, subject: Node, limit: Node, lower: bool, inclusive: bool) -> Node:
    left, right = (unparse_expression(db, side) for side in (subject, limit))
    return syntax.parse_expression(db, f"({left}) {'<>'[lower]}{'=' * inclusive} ({right})")
