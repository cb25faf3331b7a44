"""Admits only what reads streams: no files, no network, no settings and no writes."""

from narrows.backends.sql.functions import Functions
from narrows.backends.sql.row_wise import is_row_wise
from narrows.backends.sql.syntax import (
    ONE_QUERY,
    READING_QUERIES,
    Node,
    children,
    identifier,
    is_a,
    is_query,
    walk,
)
from narrows.model.errors import BadInput
from narrows.model.names import INTERNAL_PREFIX
from narrows_datastore.sql.listing import check_listing

_TABLES = {"BASE_TABLE", "SUBQUERY", "JOIN", "EMPTY", "EXPRESSION_LIST", "PIVOT", "TABLE_FUNCTION"}
_GENERATORS = ("range", "generate_series", "unnest", "json_each", "json_tree")


def check_query(query: Node, functions: Functions) -> None:
    """That each table's name is a stream's or a CTE's is checked when the scans are found."""
    for node in walk(query):
        if is_query(node):
            if node["type"] not in READING_QUERIES:
                raise BadInput(f"The SQL would write. {ONE_QUERY}")
            for cte in node["cte_map"]["map"]:
                if identifier(cte["key"]).startswith(INTERNAL_PREFIX):
                    raise BadInput(f"The name {cte['key']!r} is reserved. Use another.")
        elif is_a(node, "FUNCTION", "WINDOW"):
            if identifier(node["function_name"]) in functions.forbidden:
                raise BadInput(f"The function {node['function_name']} is not allowed. {ONE_QUERY}")
        elif is_a(node, "PARAMETER"):
            raise BadInput("The SQL has a parameter. Write its value in its place.")
        elif "sample" in node:
            _check_table(node)


def _check_table(table: Node) -> None:
    if table["type"] == "SHOW_REF":
        check_listing(table)
    elif table["type"] not in _TABLES:
        raise BadInput(f"The query reads a kind of table that is not allowed. {ONE_QUERY}")
    if table["type"] == "TABLE_FUNCTION":
        name = table["function"].get("function_name", "")
        if identifier(name) not in _GENERATORS:
            raise BadInput(
                f"The table function {name} is not allowed; only {', '.join(_GENERATORS)} are. "
                + ONE_QUERY
            )


def is_window_call(expression: Node, functions: Functions) -> bool:
    """Whether it is one window function, over what `is_row_wise`."""
    if not is_a(expression, "WINDOW") or expression["catalog"] or expression["schema"]:
        return False
    allowed = identifier(expression["function_name"]) not in functions.forbidden
    return allowed and all(is_row_wise(part, functions) for part in children(expression))
