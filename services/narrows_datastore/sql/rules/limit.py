"""Has each site send only its first rows, where ORDER BY and LIMIT come straight after the scan."""

from narrows.backends.sql import syntax
from narrows.backends.sql.row_wise import is_row_wise
from narrows.backends.sql.syntax import Node, identifier, is_a
from narrows_datastore.fragment import Sort
from narrows_datastore.sql.rules.grouping import aggregates
from narrows_datastore.sql.scan import Scan, is_plain_star, references

_MAX_LIMIT = 2**40

Order = list[tuple[Node, bool, bool]]


def top_rows(scan: Scan) -> tuple[Order, int] | None:
    """The order, as (expression, descending, nulls first), and the number of rows to keep."""
    query = scan.sole_query
    if query is None or query["qualify"] or aggregates(scan, query):
        return None
    if (rows := rows_needed(query)) is None:
        return None
    items = query["select_list"]
    # Anything else, such as a window or an unnest, could need rows past the limit.
    if not all(is_plain_star(item) or is_row_wise(item, scan.functions) for item in items):
        return None

    order, clause = [], syntax.modifier(query, "ORDER")
    for sort in clause["orders"] if clause else ():
        expression = sorted_by(items, sort["expression"])
        pushed = expression and scan.pushed(expression)
        if not pushed or not references(pushed) or not scan.can_ship(pushed):
            return None
        order.append((pushed, sort["type"] == "DESCENDING", "FIRST" in sort["null_order"]))
    return order, rows


def rows_needed(query: Node) -> int | None:
    """LIMIT plus OFFSET, if they are plain numbers."""
    limit = syntax.modifier(query, "LIMIT")
    if limit is None or limit["limit_type"] != "ROW_COUNT":
        return None
    rows = syntax.integer(limit["limit"])
    skipped = syntax.integer(limit["offset"]) if limit["offset"] else 0
    if rows is None or skipped is None or min(rows, skipped) < 0 or rows + skipped > _MAX_LIMIT:
        return None
    return rows + skipped


def push_limit(scan: Scan, order: Order, rows: int) -> None:
    """Call this once the scan is grouped or projected."""
    if scan.select is not None and syntax.modifier(scan.select, "DISTINCT"):
        by_keys = all(syntax.unparse_expression(scan.db, key) in scan.keys for key, _, _ in order)
        if not (scan.grouped and by_keys):
            return
    scan.limit = rows
    scan.order = [Sort(key=scan.key(k), descending=d, nulls_first=n) for k, d, n in order]


def sorted_by(items: list[Node], sort: Node) -> Node | None:
    """In ORDER BY, a number is a position, and a bare name is an alias before it is a column."""
    if (position := syntax.integer(sort)) is not None:
        return None if any(is_a(i, "STAR") for i in items[:position]) else items[position - 1]
    names = {syntax.bare_name(reference) for reference in references(sort)}
    named = [item for item in items if identifier(item["alias"]) in names]
    if not named:
        return sort
    alone = len(named) == 1 and not any(is_a(item, "STAR") for item in items)
    return named[0] if alone and syntax.bare_name(sort) else None
