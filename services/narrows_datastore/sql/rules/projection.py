"""Ships only the columns that the rest of the query could be naming."""

from collections.abc import Callable

from narrows.backends.sql.syntax import Node, bare_name, identifier, is_a, is_query, modifier, walk
from narrows_datastore.sql.scan import Scan


def project(scan: Scan) -> None:
    needed, dropped = needed_columns(scan)
    for name, expression in scan.columns.items():
        if name in needed:
            scan.expose_inputs(name)
        elif name in dropped:
            scan.exposed[expression["alias"]] = "NULL"


def needed_columns(
    scan: Scan, ignore: Callable[[Node], bool] | None = None
) -> tuple[set[str], set[str]]:
    """The columns whose values may be used, and those that a star only needs to exist."""
    everything, select, alias = set(scan.columns), scan.select, identifier(scan.alias)
    if select is None or scan.opaque or any(join["ref_type"] == "NATURAL" for join in scan.path):
        return everything, set()

    clauses = [value for clause, value in select.items() if clause != "cte_map"]
    own = {id(node) for node in walk(clauses, is_query)}
    order = modifier(select, "ORDER")
    order_by_all = [o["expression"] for o in order["orders"]] if order else []
    needed, dropped = set[str](), set[str]()
    for node in walk(clauses, lambda n: n is scan.node or bool(ignore and ignore(n))):
        if is_a(node, "COLUMN_REF"):
            names = [identifier(name) for name in node["column_names"]]
            if bare_name(node) == (alias or "unnamed_subquery") and alias not in everything:
                return everything, set()  # The whole row, as a struct.
            if id(node) in own and len(names) > 1 and names[0] not in (alias, *everything):
                continue
            needed.update(names)
        elif is_a(node, "FUNCTION", "WINDOW"):
            # In `x.abs()` the column is parsed as the function's schema.
            needed.update(map(identifier, (node["catalog"], node["schema"])))
            if alias and identifier(node["schema"]) == alias:
                return everything, set()
        elif is_a(node, "POSITIONAL_REFERENCE") and id(node) in own:
            return everything, set()
        elif is_a(node, "STAR"):
            relation = identifier(node["relation_name"])
            sorts_outputs = node["columns"] and not node["expr"] and order_by_all == [node]
            if relation == alias != "" or (not relation and id(node) in own and not sorts_outputs):
                unread = [*node["exclude_list"], *(entry["key"] for entry in node["replace_list"])]
                dropped.update(map(identifier, unread))
                needed.update(everything - set(map(identifier, unread)))
            needed.add(relation)
        needed.update(map(identifier, node.get("using_columns", ())))
    return needed & everything, dropped
