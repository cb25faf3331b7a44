"""Checks the single SQL expressions that triggers and pipelines are written in."""

from collections.abc import Collection
from difflib import get_close_matches
from typing import NamedTuple

from narrows.backends.sql.confined import Connection
from narrows.backends.sql.functions import Functions
from narrows.backends.sql.row_wise import is_pure
from narrows.backends.sql.syntax import (
    Node,
    identifier,
    is_a,
    parse_expression,
    unparse_expression,
    walk,
)
from narrows.model.errors import BadInput

_MAX_LISTED = 30


class Expression(NamedTuple):
    sql: str
    """Written out again and in parentheses, so that it cannot reach beyond them."""
    names: frozenset[str]
    """Every identifier that may be a column's."""
    node: Node

    def reads(self, columns: Collection[str]) -> frozenset[str]:
        return frozenset(name for name in columns if identifier(name) in self.names)


def checked(db: Connection, functions: Functions, sql: str, *, groups: bool = False) -> Expression:
    """Raises BadInput unless it only computes on a row, or with `groups` on a group of rows."""
    node = parse_expression(db, sql)
    if alias := node["alias"]:
        raise BadInput(f"{sql[:100]!r} ends in the stray word {alias!r}. Remove it.")
    for part in walk(node):
        if functions.is_aggregate(part) and not groups:
            raise BadInput(f"{part['function_name']} is an aggregate, which needs a window.")
        if not (is_pure(part, functions) or is_a(part, "LAMBDA") or _is_plain(part, functions)):
            raise BadInput(_why_not(part))
    columns = (part["column_names"] for part in walk(node) if is_a(part, "COLUMN_REF"))
    names = frozenset(identifier(name) for path in columns for name in path)
    return Expression(f"({unparse_expression(db, node)})", names, node)


def check_names(expression: Expression, columns: Collection[str]) -> None:
    """DuckDB would name its own candidates, among which are columns that the user never sees."""
    if any(is_a(part, "LAMBDA") for part in walk(expression.node)):
        return
    known = set(map(identifier, columns))
    for path in (
        part["column_names"] for part in walk(expression.node) if is_a(part, "COLUMN_REF")
    ):
        if known.isdisjoint(map(identifier, path[:2])):
            raise no_column(".".join(path), columns)


def no_column(name: str, columns: Collection[str]) -> BadInput:
    listed = get_close_matches(name, columns, 1) or list(columns)[:_MAX_LISTED]
    hint = f"Did you mean {listed[0]!r}?" if len(listed) == 1 else f"There are {', '.join(listed)}."
    return BadInput(f"There is no column {name[:100]!r}. {hint}", column=name)


def _is_plain(node: Node, functions: Functions) -> bool:
    """An aggregate that gives its value, and reaches nothing but its arguments."""
    if not functions.is_aggregate(node) or identifier(node["function_name"]) in functions.forbidden:
        return False
    return not (node["catalog"] or node["schema"] or node["export_state"])


def _why_not(node: Node) -> str:
    if is_a(node, "FUNCTION"):
        return (
            f"There is no function {node['function_name']} that depends on its arguments alone. "
            "Check its name, and use the column `time` in place of the clock."
        )
    kinds = {"SUBQUERY": "a subquery", "WINDOW": "a window function", "STAR": "a star"}
    kind = kinds.get(node["class"], "that")
    return f"An expression may only compute on columns, so it cannot hold {kind}."
