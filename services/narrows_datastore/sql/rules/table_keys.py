"""Has sites leave out the rows whose keys a reference table will not match.

The join or `IN` still runs, so the list of keys is only sent where it is likely to pay.
"""

from collections.abc import Iterator, Sequence

import duckdb

from narrows.backends.sql import syntax
from narrows.backends.sql.row_wise import is_row_wise
from narrows.backends.sql.syntax import Node, conjuncts, identifier, is_a
from narrows.model.names import sql_name, sql_text
from narrows_datastore.sql.rules.joins import other_side, sides
from narrows_datastore.sql.scan import Scan

MAX_KEYS = 1000
_FREE_BYTES = 200
# A guess at the groups that one key saves, where there are buckets or other keys too.
_GROUPS_FOR_A_KEY = 4

# The scan's column, a query for the values that it can match, and the table in that.
_Match = tuple[str, Node, Node]


def push_table_keys(scan: Scan, tables: Sequence[Node], sites: int) -> None:
    """`tables` are the query's references to such tables. Call this once the scan is grouped."""
    if scan.select is None or scan.opaque or scan.sampled:
        return
    for name, query, table in _matches(scan, scan.select, tables):
        column = scan.columns[name]
        if is_a(column, "COLUMN_REF") and (keys := _keys(scan, column, query)) is not None:
            dropped = _rows(scan, table) - len(keys)
            saved = dropped * (_GROUPS_FOR_A_KEY if len(scan.keys) > 1 else 1)
            listed = ", ".join(keys)
            if not scan.grouped or len(listed) <= _FREE_BYTES or len(keys) * sites <= saved:
                among = f"{sql_name(column['column_names'][0])} IN ({listed})"
                scan.filters.append(syntax.parse_expression(scan.db, among if keys else "false"))


def _matches(scan: Scan, select: Node, tables: Sequence[Node]) -> Iterator[_Match]:
    where = conjuncts(select["where_clause"])
    for join, side in sides(scan):
        kind, table = join["join_type"], other_side(join, side)
        if join["ref_type"] not in ("REGULAR", "CROSS"):
            return
        only_matched = kind in ("INNER", "SEMI") or (kind, side) == ("LEFT", "right")
        if only_matched and any(table is one for one in tables):
            # Where no join above pads or renames them, WHERE holds for the pairs of this one.
            inner = kind != "SEMI" and all(j is join or _is_inner(j) for j in scan.path)
            own, above = conjuncts(join["condition"]), where if inner else []
            filters = [part for part in (*own, *above) if _select(scan, table, part)]
            pairs = [(syntax.column(name),) * 2 for name in join["using_columns"]]
            for part in (*own, *(above if kind == "INNER" else ())):
                if part["type"] == "COMPARE_EQUAL":
                    pairs += [(part["left"], part["right"]), (part["right"], part["left"])]
            for ours, theirs in pairs:
                name = is_a(ours, "COLUMN_REF") and scan.column_of(ours)
                if name and (query := _select(scan, table, theirs)):
                    yield name, query | {"where_clause": syntax.conjunction(filters)}, table
        if not (kind == "INNER" or (side == "left" and kind in ("LEFT", "SEMI", "ANTI"))):
            return
    for part in where:
        if part.get("subquery_type") == "ANY" and part["comparison_type"] == "COMPARE_EQUAL":
            query, subject = part["subquery"]["node"], part["child"]
            name = is_a(subject, "COLUMN_REF") and scan.column_of(subject)
            if name and _is_a_plain_lookup(scan, query, tables):
                yield name, query, query["from_table"]


def _is_inner(join: Node) -> bool:
    return join["join_type"] == "INNER" and join["ref_type"] in ("REGULAR", "CROSS")


def _is_a_plain_lookup(scan: Scan, query: Node, tables: Sequence[Node]) -> bool:
    if not any(query.get("from_table") is table for table in tables):
        return False
    parts = (*query["select_list"], *conjuncts(query["where_clause"]))
    others = any(query[clause] for clause in ("sample", "qualify", "having"))
    limited = syntax.modifier(query, "LIMIT") or query["cte_map"]["map"]
    return not (others or limited) and all(is_row_wise(part, scan.functions) for part in parts)


def _select(scan: Scan, table: Node, expression: Node) -> Node | None:
    """A query for the expression, if it is computed from the table's columns alone."""
    if not is_row_wise(expression, scan.functions) or table["sample"]:
        return None
    query = syntax.select_of({**expression, "alias": ""}) | {"from_table": table}
    try:
        scan.db.sql(syntax.unparse(scan.db, query))
    except duckdb.ProgrammingError:
        return None
    return query


def _keys(scan: Scan, column: Node, query: Node) -> list[str] | None:
    """As literals, if they are few and of the column's own type."""
    kind = scan.table.columns[column["column_names"][0]]
    try:
        found = scan.db.sql(
            f"SELECT DISTINCT key FROM ({syntax.unparse(scan.db, query)}) t(key) "
            f"WHERE key IS NOT NULL ORDER BY key LIMIT {MAX_KEYS + 1}"
        )
        if kind not in ("VARCHAR", "BIGINT") or str(found.types[0]) != kind:
            return None
        keys = [key for (key,) in found.fetchall()]
    except (duckdb.DataError, duckdb.ProgrammingError):
        return None
    if len(keys) > MAX_KEYS or any("\0" in str(key) for key in keys):
        return None
    return [sql_text(key) if kind == "VARCHAR" else str(key) for key in keys]


def _rows(scan: Scan, table: Node) -> int:
    count = f"SELECT count(*) FROM {sql_name(identifier(table['table_name']))}"
    return int(scan.db.sql(count).fetchall()[0][0])
