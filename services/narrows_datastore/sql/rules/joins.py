"""What the rules need to know of a scan's joins, and of the conditions that stayed above it."""

from collections.abc import Iterator

from narrows.backends.sql import syntax
from narrows.backends.sql.syntax import Node, identifier
from narrows_datastore.sql.scan import Scan

_PADDED = {"LEFT": ("right",), "RIGHT": ("left",), "FULL": ("left", "right")}


def sides(scan: Scan) -> Iterator[tuple[Node, str]]:
    """Each join above the scan, innermost first, and the side of it that the scan is on."""
    below = scan.node
    for join in reversed(scan.path):
        yield join, "left" if join["left"] is below else "right"
        below = join


def other_side(join: Node, side: str) -> Node:
    other: Node = join["right" if side == "left" else "left"]
    return other


def is_padded(scan: Scan) -> bool:
    """Whether an outer join can put NULLs in the place of its row."""
    return any(side in _PADDED.get(join["join_type"], ()) for join, side in sides(scan))


def conditions(scan: Scan, query: Node) -> list[Node]:
    found = (query["where_clause"], *(join["condition"] for join in scan.path))
    return [condition for condition in found if condition]


def using_columns(scan: Scan) -> list[str]:
    """The keys in `scan.columns` that its joins have in USING."""
    names = (identifier(name) for join in scan.path for name in join["using_columns"])
    return [name for name in dict.fromkeys(names) if name in scan.columns]


def shared_names(scan: Scan) -> frozenset[str]:
    """Those of them that, without a qualifier, need not mean the scan's column."""
    return frozenset(
        identifier(name)
        for join, side in sides(scan)
        if side == "right" or join["join_type"] in ("RIGHT", "FULL")
        for name in join["using_columns"]
    )


def matched_by(scan: Scan, query: Node) -> list[Node]:
    """All that those conditions see of the stream, as pushed expressions."""
    using = [{**scan.columns[name], "alias": ""} for name in using_columns(scan)]
    plain = map(scan.without_aliases, conditions(scan, query))
    return using + [part for condition in plain for part in scan.pushed_parts(condition)]


def binds_alone(scan: Scan, table: Node) -> None:
    """Raises a DuckDB error if this part of a FROM clause may read the others' columns."""
    if table["type"] == "JOIN":
        for side in ("left", "right"):
            binds_alone(scan, table[side])
    elif table["type"] != "BASE_TABLE":
        query = syntax.parse(scan.db, "FROM t") | {"from_table": table}
        scan.db.sql(syntax.unparse(scan.db, query))
