"""Marks a query for the groups with the highest sum or count, so that sites need not send all."""

from narrows.backends.sql import syntax
from narrows.backends.sql.row_wise import is_row_wise
from narrows.backends.sql.syntax import Node, is_a, walk
from narrows.model.topk import MAX_K, Opening
from narrows_datastore.fragment import RANKED_STATES
from narrows_datastore.sql.rules.limit import rows_needed, sorted_by
from narrows_datastore.sql.scan import Scan, is_portable

_SCORES = ("sum", "count", "count_star", "count_if", "countif")


def top_groups(scan: Scan) -> int | None:
    """How many of the groups with the highest score decide the query's result, if any do."""
    query = scan.sole_query
    if query is None or query["having"] or query["qualify"] or len(query["group_sets"]) > 1:
        return None
    order, rows = syntax.modifier(query, "ORDER"), rows_needed(query)
    if order is None or not rows or rows > MAX_K or syntax.modifier(query, "DISTINCT"):
        return None
    first, items = order["orders"][0], query["select_list"]
    if first["type"] != "DESCENDING" or "FIRST" in first["null_order"]:
        return None
    # In `sum(x) AS x ... ORDER BY sum(x)`, the second x is no alias, as aggregates do not nest.
    meanings = first["expression"], sorted_by(items, first["expression"])
    if not any(score and syntax.is_call(score, *_SCORES) for score in meanings):
        return None
    outputs = [*items, *(sort["expression"] for sort in order["orders"])]
    return rows if all(_is_of_one_group(scan, output) for output in outputs) else None


def push_ranking(scan: Scan, opening: Opening) -> None:
    """Call this once the scan is grouped. With one state, that is the score."""
    if not (scan.keys and len(scan.states) == 1 and scan.states[0].kind in RANKED_STATES):
        return
    # Keys are compared by their bytes, which intervals and collations would not be.
    by_bytes = all(map(is_portable, scan.types(scan.keys, scan.reads)))
    if by_bytes and not any("COLLATE" in key for key in scan.keys):
        scan.ranking = opening


def _is_of_one_group(scan: Scan, output: Node) -> bool:
    """A window or an unnest could need groups past the limit, and DISTINCT adds keys."""
    for node in walk(output):
        if scan.functions.is_aggregate(node):
            if node["distinct"]:
                return False
        elif "class" in node:
            shell = {**node, "arguments": []} if is_a(node, "FUNCTION") else _alone(node)
            if not is_row_wise(shell, scan.functions):
                return False
    return True


def _alone(node: Node) -> Node:
    return {"class": node["class"], "type": node["type"]}
