"""SHOW TABLES and DESCRIBE, answered from the schemas that the asker knows."""

from collections.abc import Callable, Sequence

from narrows.backends.sql import syntax
from narrows.backends.sql.confined import Connection, no_rows
from narrows.backends.sql.syntax import Node, identifier, walk
from narrows.model.errors import BadInput
from narrows.model.names import INTERNAL_PREFIX, RESERVED, TIME, fold, sql_name, sql_text
from narrows_datastore.jobs import MakePlan, Table

_TABLES, _ALL_TABLES = '"tables"', "__show_tables_expanded"
_LISTED = {"name": "VARCHAR", "kind": "VARCHAR"}
_LISTED |= {"column_names": "VARCHAR[]", "column_types": "VARCHAR[]"}
_DESCRIBED = dict.fromkeys(("column_name", "column_type", "role"), "VARCHAR")

Columns = list[tuple[str, str]]


def check_listing(table: Node) -> None:
    if table["show_type"] != "DESCRIBE" and not is_a_list(table):
        raise BadInput(
            "Of SHOW and SUMMARIZE there are only SHOW TABLES, SHOW ALL TABLES and DESCRIBE."
        )


def is_a_list(node: Node) -> bool:
    """Whether it lists the tables."""
    return node.get("type") == "SHOW_REF" and identifier(node["table_name"]) in (
        _TABLES,
        _ALL_TABLES,
    )


def answer_listings(
    db: Connection, query: Node, job: MakePlan, columns_of: Callable[[Node], Columns]
) -> bool:
    """Put each one's rows in its place, and say if there was any."""
    listings = [node for node in walk(query) if node.get("type") == "SHOW_REF"]
    for node in reversed(listings):
        if is_a_list(node):
            shown = "name" if identifier(node["table_name"]) == _TABLES else "*"
            sql = f"SELECT {shown} FROM ({_rows(_LISTED, _tables(db, job))}) ORDER BY name"
        else:
            source = node["query"].get("from_table", {}).get("table_name", "")
            table = job.tables.get(fold(source))
            whole = node["query"] == syntax.parse(db, f"FROM {sql_name(source or '_')}")
            rows = [
                (sql_text(name), sql_text(kind), _role(table if whole else None, name))
                for name, kind in columns_of(node["query"])
            ]
            sql = _rows(_DESCRIBED, rows)
        syntax.become(node, syntax.parse(db, f"FROM ({sql})")["from_table"])
    return bool(listings)


def _tables(db: Connection, job: MakePlan) -> list[Sequence[str]]:
    found = [(t.name, "stream", db.sql(no_rows(t.columns))) for t in job.tables.values()]
    tables = (t for t in job.references.values() if not t.name.startswith(INTERNAL_PREFIX))
    found += [(t.name, "table", db.from_arrow(t.rows)) for t in tables]
    return [
        (sql_text(name), sql_text(kind), _list(rows.columns), _list(rows.types))
        for name, kind, rows in found
    ]


def _list(values: Sequence[object]) -> str:
    return f"[{', '.join(sql_text(str(value)) for value in values)}]"


def _role(table: Table | None, column: str) -> str:
    if table is None:
        return "NULL"
    if column in RESERVED:
        return "'time'" if column == TIME else "'system'"
    return "'tag'" if column in table.tags else "'field'"


def _rows(columns: dict[str, str], rows: Sequence[Sequence[str]]) -> str:
    values = ", ".join(f"({', '.join(row)})" for row in rows)
    return no_rows(columns) + (f" UNION ALL VALUES {values}" if rows else "")
