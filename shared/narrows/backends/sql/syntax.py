"""DuckDB's own syntax tree, as JSON. No other parser reads a query exactly as DuckDB will."""

import json
import string
from collections.abc import Callable, Iterator
from typing import Any

from narrows.backends.sql.confined import Connection
from narrows.model.errors import BadInput

Node = dict[str, Any]

READING_QUERIES = {"SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE"}
"""The types of query that write nothing."""
ONE_QUERY = "Send one read-only SELECT over streams."

_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)

# Planning converts the same few expressions many times, at a millisecond for each call of DuckDB.
_MAX_CONVERSIONS = 512
_MAX_CONVERSION_CHARS = 4096
_conversions: dict[tuple[str, str], str] = {}


def identifier(name: str) -> str:
    """The key under which DuckDB takes two names as one. It folds ASCII letters only."""
    return name.translate(_ASCII_LOWER)


def parse(db: Connection, sql: str) -> Node:
    """The query node of one SELECT."""
    text = _converted(db, "json_serialize_sql", sql)
    tree = json.loads(text, object_hook=_without_location)
    if tree.get("error_type") == "parser":
        place = f" at character {int(tree['position']) + 1}" if "position" in tree else ""
        raise BadInput(f"The SQL cannot be parsed{place}: {tree['error_message']}.")
    if tree["error"]:
        hint = " A PIVOT needs an IN list of its values." if "pivot" in sql.lower() else ""
        raise BadInput(f"The SQL is not a SELECT. {ONE_QUERY}{hint}")
    if len(tree["statements"]) != 1:
        raise BadInput(f"The SQL has {len(tree['statements'])} statements. {ONE_QUERY}")
    node: Node = tree["statements"][0]["node"]
    return node


def parse_expression(db: Connection, sql: str) -> Node:
    query = parse(db, f"SELECT {sql}")
    items = query.get("select_list", [])
    if len(items) != 1 or query != select_of(items[0]):
        raise BadInput(f"{sql[:100]!r} is not one expression.")
    item: Node = items[0]
    return item


def unparse(db: Connection, query: Node) -> str:
    tree = json.dumps({"error": False, "statements": [{"node": query}]})
    return _converted(db, "json_deserialize_sql", tree)


def unparse_expression(db: Connection, expression: Node) -> str:
    return unparse(db, select_of({**expression, "alias": ""})).removeprefix("SELECT ")


def select_of(item: Node) -> Node:
    return {
        "type": "SELECT_NODE",
        "modifiers": [],
        "cte_map": {"map": []},
        "select_list": [item],
        "from_table": {"type": "EMPTY", "alias": "", "sample": None},
        "where_clause": None,
        "group_expressions": [],
        "group_sets": [],
        "aggregate_handling": "STANDARD_HANDLING",
        "having": None,
        "sample": None,
        "qualify": None,
    }


def column(name: str) -> Node:
    return {"class": "COLUMN_REF", "type": "COLUMN_REF", "alias": "", "column_names": [name]}


def is_a(node: Node | None, *classes: str) -> bool:
    return node is not None and node.get("class") in classes


def is_query(node: Node) -> bool:
    return "cte_map" in node


def children(value: Any) -> Iterator[Node]:
    """The nodes directly inside a node or a list."""
    for child in value.values() if isinstance(value, dict) else value:
        if isinstance(child, dict):
            yield child
        elif isinstance(child, list):
            yield from children(child)


def walk(value: Node | list[Any], prune: Callable[[Node], bool] | None = None) -> Iterator[Node]:
    """Every node, parents first. One that `prune` picks is left out, with all inside it."""
    stack = [value] if isinstance(value, dict) else list(children(value))[::-1]
    while stack:
        node = stack.pop()
        if not (prune and prune(node)):
            yield node
            stack += list(children(node))[::-1]


def become(node: Node, other: Node) -> None:
    """Replace `node` in its tree. It keeps its alias."""
    other = {**other, "alias": node["alias"]}
    node.clear()
    node.update(other)


def rewrite(db: Connection, node: Node, sql: str) -> None:
    become(node, parse_expression(db, sql))


def bare_name(node: Node) -> str | None:
    """The identifier, if `node` is an unqualified name."""
    if is_a(node, "COLUMN_REF") and len(node["column_names"]) == 1:
        return identifier(node["column_names"][0])
    return None


def integer(node: Node | None) -> int | None:
    """The value, if `node` is an integer literal."""
    if node is not None and is_a(node, "CONSTANT") and node["literal"]["kind"] == "INTEGER":
        return int(node["literal"]["text"])
    return None


def arguments(call: Node) -> list[Node]:
    return [argument["expression"] for argument in call["arguments"]]


def is_call(node: Node, *names: str) -> bool:
    return is_a(node, "FUNCTION") and identifier(node["function_name"]) in names


def named_arguments(call: Node) -> tuple[list[Node], dict[str, Node]]:
    """Those given by position, and those given by name."""
    given = [(identifier(one["name"]), one["expression"]) for one in call["arguments"]]
    return [node for name, node in given if not name], {name: node for name, node in given if name}


def is_same(a: Any, b: Any) -> bool:
    """Whether two expressions differ only in aliases, case, or a qualifier that one lacks."""
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(is_same, a, b))
    if not (isinstance(a, dict) and isinstance(b, dict)):
        return bool(a == b)
    if is_a(a, "COLUMN_REF") and is_a(b, "COLUMN_REF"):
        names = zip(a["column_names"][::-1], b["column_names"][::-1], strict=False)
        return all(identifier(x) == identifier(y) for x, y in names)
    if is_a(a, "FUNCTION") and is_call(b, identifier(a["function_name"])):
        a = {**a, "function_name": b["function_name"], "qualified_name": b["qualified_name"]}
    return a.keys() == b.keys() and all(is_same(a[key], b[key]) for key in a if key != "alias")


def outputs(query: Node) -> list[Node]:
    """The select list, and then the clauses that are evaluated after grouping."""
    clauses = (*query["select_list"], query["having"], query["qualify"], *query["modifiers"])
    return [clause for clause in clauses if clause]


def keep_names(db: Connection, query: Node, changes: Callable[[Node], object]) -> None:
    """An item without an alias is named by its text. Fix that, where a part of it will change."""
    for item in query.get("select_list", ()):
        named = item["alias"] or any(is_a(node, "STAR") for node in walk(item, is_query))
        if not named and any(map(changes, walk(item))):
            plain = is_a(item, "COLUMN_REF")
            item["alias"] = item["column_names"][-1] if plain else unparse_expression(db, item)


def conjuncts(condition: Node | None) -> list[Node]:
    if condition is None:
        return []
    if condition["type"] == "CONJUNCTION_AND":
        return [part for child in condition["children"] for part in conjuncts(child)]
    return [condition]


def conjunction(parts: list[Node]) -> Node | None:
    if len(parts) > 1:
        return {"class": "CONJUNCTION", "type": "CONJUNCTION_AND", "alias": "", "children": parts}
    return parts[0] if parts else None


def modifier(query: Node, kind: str) -> Node | None:
    """The query's DISTINCT, ORDER or LIMIT clause."""
    return next((m for m in query["modifiers"] if m["type"] == f"{kind}_MODIFIER"), None)


def _converted(db: Connection, function: str, text: str) -> str:
    """Between SQL and its tree. Neither way reads the catalog, so any connection gives the same."""
    if (result := _conversions.get((function, text))) is None:
        result = str(db.execute(f"SELECT {function}(?)", [text]).fetchall()[0][0])
        if len(text) + len(result) <= _MAX_CONVERSION_CHARS:
            if len(_conversions) >= _MAX_CONVERSIONS:
                _conversions.clear()
            _conversions[function, text] = result
    return result


def _without_location(node: Node) -> Node:
    node.pop("query_location", None)
    node.pop("query_location_length", None)
    return node
