"""Tells whether a query's answer is its answers over slices of time, one after another.

That holds where each row of the answer comes from one row of one stream. The rule admits only what
it knows to be so, and anything else runs whole.
"""

from collections.abc import Iterator, Mapping

from narrows.backends.sql import syntax
from narrows.backends.sql.confined import Connection
from narrows.backends.sql.functions import Functions
from narrows.backends.sql.syntax import Node, identifier, is_a, is_query, walk
from narrows.model.exports import Slicing
from narrows.model.names import TIME
from narrows_datastore.jobs import FindSlicing

# Not pure, and yet no other row has a part in their values.
_PER_ROW = {"now", "today", "ago", "current_date", "get_current_timestamp", "hash", "unnest"}
_ACROSS_ROWS = {"time_bucket_gapfill", "locf", "interpolate"}
# The sides whose rows give the same output, whatever other rows that side has.
_SLICEABLE_SIDES = {
    "INNER": ("left", "right"),
    "LEFT": ("left",),
    "RIGHT": ("right",),
    "SEMI": ("left",),
    "ANTI": ("left",),
}

_Ctes = Mapping[str, Node]


def find_slicing(db: Connection, functions: Functions, job: FindSlicing) -> Slicing | str:
    """Or else why there is none, as words to follow "it"."""
    query, stream = syntax.parse(db, job.sql), identifier(job.stream)
    nodes = list(walk(query))
    if reason := next((r for node in nodes for r in _faults(node, query, functions)), None):
        return reason
    entries = [entry for node in nodes if is_query(node) for entry in node["cte_map"]["map"]]
    ctes = {identifier(entry["key"]): entry["value"]["query_node"] for entry in entries}
    if len(ctes) < len(entries) or stream in ctes:
        return "gives a CTE the name of another, or of its stream"
    if not (chain := _chain(query["from_table"], stream, ctes)):
        return "reads its stream in a subquery, or in a join that looks at several of its rows"
    names = [_name(node) for node in nodes]
    if any(names.count(name) > 1 for name in chain):
        return "reads its stream more than once"

    if not (order := syntax.modifier(query, "ORDER")):
        return Slicing()
    first, *others = order["orders"]
    if not _is_time(_meant(first["expression"], query)):
        return "is not sorted by time first"
    if job.time_in_a_table or _may_be_another_time(nodes):
        return "is sorted by a `time` that may not be the stream's"
    return Slicing(descending=first["type"] == "DESCENDING", divisible=not others)


def _faults(node: Node, top: Node, functions: Functions) -> Iterator[str]:
    if is_query(node):
        if node["type"] != "SELECT_NODE":
            yield "combines several queries"
            return
        if node["group_sets"] or node["having"] or node["aggregate_handling"] == "FORCE_AGGREGATES":
            yield "aggregates"
        for kind in (one["type"].removesuffix("_MODIFIER") for one in node["modifiers"]):
            if kind != "ORDER":
                yield f"has a {kind.partition('_')[0]}"
            elif node is not top:
                yield "sorts in a subquery"
    if is_a(node, "WINDOW"):
        yield "has a window function"
    elif node.get("sample"):
        yield "takes a sample"
    elif is_a(node, "FUNCTION"):
        name = identifier(node["function_name"])
        if name in functions.aggregates:
            yield "aggregates"
        elif name in _ACROSS_ROWS or not (name in functions.pure or name in _PER_ROW):
            yield f"calls {name}"


def _chain(table: Node, stream: str, ctes: _Ctes) -> list[str] | None:
    """The CTEs through which `table` gives the stream's rows one by one, and then the stream."""
    if (name := _name(table)) == stream:
        return [stream]
    if name is not None and name in ctes:
        others = {key: one for key, one in ctes.items() if key != name}
        rest = _chain(ctes[name]["from_table"], stream, others)
        return rest and [name, *rest]
    if table["type"] == "SUBQUERY":
        return _chain(table["subquery"]["node"]["from_table"], stream, ctes)
    if table["type"] == "JOIN" and table["ref_type"] in ("REGULAR", "CROSS", "NATURAL"):
        sides = _SLICEABLE_SIDES.get(table["join_type"], ())
        return next(filter(None, (_chain(table[side], stream, ctes) for side in sides)), None)
    return None


def _name(node: Node) -> str | None:
    return identifier(node["table_name"]) if node.get("type") == "BASE_TABLE" else None


def _meant(key: Node, query: Node) -> Node:
    """The select item that a key of ORDER BY names by its alias or position, or else the key."""
    items: list[Node] = query["select_list"]
    if (position := syntax.integer(key)) and position <= len(items):
        shifted = any(is_a(node, "STAR") for node in walk(items[:position]))
        return key if shifted else items[position - 1]
    named = [item for item in items if identifier(item["alias"]) == syntax.bare_name(key)]
    return named[0] if len(named) == 1 else key


def _is_time(node: Node) -> bool:
    return is_a(node, "COLUMN_REF") and identifier(node["column_names"][-1]) == TIME


def _may_be_another_time(nodes: list[Node]) -> bool:
    """Whether anything but the stream's own column can have the name `time`."""
    tables = {
        identifier(node["alias"] or node.get("table_name", ""))
        for node in nodes
        if node.get("type") in ("BASE_TABLE", "SUBQUERY")
    }
    for node in nodes:
        renamed = (*node.get("column_name_alias", ()), *node.get("aliases", ()))
        replaced = (one["key"] for one in node.get("replace_list", ()))
        if TIME in map(identifier, (*renamed, *replaced)) or node.get("rename_list"):
            return True
        if _is_time(node):
            if not tables.issuperset(map(identifier, node["column_names"][:-1])):
                return True  # A member of a struct.
        elif identifier(node.get("alias", "")) == TIME or node.get("function_name") == "unnest":
            return True
        if is_a(node, "STAR") and node["columns"]:
            return True
    return False
