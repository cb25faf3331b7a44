"""Which expressions only compute on one row."""

from narrows.backends.sql.functions import Functions
from narrows.backends.sql.syntax import Node, identifier, is_a, walk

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


def is_row_wise(expression: Node, functions: Functions) -> bool:
    """Whether its value depends on one row's columns alone, and is the same at any site."""
    return all(is_pure(node, functions) for node in walk(expression))


def is_pure(node: Node, functions: Functions) -> bool:
    """Of one node, whatever is inside it."""
    if is_a(node, "FUNCTION"):
        qualified = node["catalog"] or node["schema"] not in ("", "main")
        from_now = node["function_name"] == "age" and len(node["arguments"]) == 1
        return not (qualified or from_now) and identifier(node["function_name"]) in functions.pure
    if is_a(node, "OPERATOR"):
        return bool(node["type"] != "GROUPING_FUNCTION")
    return "class" not in node or node["class"] in _ROW_WISE
