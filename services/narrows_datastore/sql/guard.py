"""Admits only what reads streams: no files, no network, no settings and no writes."""

from narrows.model.errors import BadInput
from narrows.model.names import INTERNAL_PREFIX
from narrows_datastore.sql.functions import Functions
from narrows_datastore.sql.listing import check_listing
from narrows_datastore.sql.syntax import (
    ONE_QUERY,
    Node,
    children,
    identifier,
    is_a,
    is_query,
    walk,
)

_QUERIES = {"SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE"}
_TABLES = {"BASE_TABLE", "SUBQUERY", "JOIN", "EMPTY", "EXPRESSION_LIST", "PIVOT", "TABLE_FUNCTION"}
_GENERATORS = ("range", "generate_series", "unnest", "json_each", "json_tree")
_ROW_WISE = {
    "COLUMN_REF",
    "CONSTANT",
    "CAST",
    "TYPE",
    "COMPARISON",
    "CONJUNCTION",
    "CASE",
    "BETWEEN",
}


def check_query(query: Node, functions: Functions) -> None:
    """That each table's name is a stream's or a CTE's is checked when the scans are found."""
    for node in walk(query):
        if is_query(node):
            if node["type"] not in _QUERIES:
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


def is_row_wise(expression: Node, functions: Functions) -> bool:
    """Whether its value depends on one row's columns alone, and is the same at any site."""
    for node in walk(expression):
        if is_a(node, "FUNCTION"):
            qualified = node["catalog"] or node["schema"] not in ("", "main")
            from_now = node["function_name"] == "age" and len(node["arguments"]) == 1
            if qualified or from_now or identifier(node["function_name"]) not in functions.pure:
                return False
        elif is_a(node, "OPERATOR"):
            if node["type"] == "GROUPING_FUNCTION":
                return False
        elif "class" in node and node["class"] not in _ROW_WISE:
            return False
    return True


def is_window_call(expression: Node, functions: Functions) -> bool:
    """Whether it is one window function, over what `is_row_wise`."""
    if not is_a(expression, "WINDOW") or expression["catalog"] or expression["schema"]:
        return False
    allowed = identifier(expression["function_name"]) not in functions.forbidden
    return allowed and all(is_row_wise(part, functions) for part in children(expression))
