"""Looks through a subquery or CTE that only filters and projects a stream.

In `SELECT avg(f) FROM (SELECT c * 1.8 AS f FROM s WHERE ok)` the other rules then see one scan.
"""

from dataclasses import replace

from narrows.backends.sql.syntax import Node, conjuncts, identifier, is_a, walk
from narrows_datastore.sql.rules.filters import pushed_condition
from narrows_datastore.sql.scan import Scan, is_plain_star, references

_CLAUSES = ("modifiers", "group_expressions", "group_sets", "having", "qualify", "sample")

# A chain of CTEs that each name a column twice would otherwise double it at every link.
_MAX_NODES = 200


def look_through(inner: Scan, query: Node, node: Node, alias: str) -> Scan | None:
    """The scan that `node`, which refers to `query` over `inner`, amounts to."""
    if any(query[clause] for clause in _CLAUSES) or inner.opaque or inner.sampled:
        return None
    if query["aggregate_handling"] != "STANDARD_HANDLING" or inner.table.conflicts:
        return None
    conditions, within = conjuncts(query["where_clause"]), replace(inner, select=query, path=())
    filters = [pushed for part in conditions if (pushed := pushed_condition(within, part))]
    items = [_outputs(within, item) for item in query["select_list"]]
    outputs = [output for item in items for output in item]
    columns = {identifier(output["alias"]): output for output in outputs}
    if len(filters) < len(conditions) or not all(items) or len(columns) < len(outputs):
        return None
    return replace(inner, node=node, alias=alias, columns=columns, filters=inner.filters + filters)


def _outputs(inner: Scan, item: Node) -> list[Node]:
    if is_plain_star(item) and identifier(item["relation_name"]) in ("", identifier(inner.alias)):
        excluded = set(map(identifier, item["exclude_list"]))
        return [output for name, output in inner.columns.items() if name not in excluded]
    pushed = inner.pushed(inner.without_aliases(item))
    if pushed is None or sum("class" in node for node in walk(pushed)) > _MAX_NODES:
        return []
    # A literal put in a column's place would be cast by other rules than the column is.
    if not references(pushed) or not inner.can_ship(pushed):
        return []
    name = item["alias"]
    if not name and is_a(item, "COLUMN_REF") and (key := inner.column_of(item)):
        name = inner.columns[key]["alias"]
    return [{**pushed, "alias": name}] if name else []
