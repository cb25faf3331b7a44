"""Refuses a query that uses, without a cast, a column whose type differs between sites."""

from narrows.backends.sql.syntax import Node, bare_name, identifier, is_a, modifier
from narrows.model.names import sql_name
from narrows_datastore.jobs import Unbound
from narrows_datastore.sql.rules.projection import needed_columns
from narrows_datastore.sql.scan import Scan


def check_conflicts(scan: Scan) -> None:
    if not scan.table.conflicts or scan.select is None:
        return
    aliases = {identifier(item["alias"]) for item in scan.select["select_list"]}
    order = modifier(scan.select, "ORDER")
    sorts = [sort["expression"] for sort in order["orders"]] if order else []
    by_alias = {id(sort) for sort in sorts if bare_name(sort) in aliases}

    def settled(node: Node) -> bool:
        return id(node) in by_alias or (is_a(node, "CAST") and is_a(node["child"], "COLUMN_REF"))

    used, _ = needed_columns(scan, ignore=settled)
    for name, sites_by_type in scan.table.conflicts.items():
        if identifier(name) in used:
            found = " and ".join(f"{t} at {', '.join(s)}" for t, s in sites_by_type.items())
            raise Unbound(
                f"The column {name!r} of stream {scan.table.name!r} is {found}. Write "
                f"TRY_CAST({sql_name(name)} AS DOUBLE) or CAST({sql_name(name)} AS VARCHAR) in its "
                "place, or leave it out.",
                column=name,
            )
