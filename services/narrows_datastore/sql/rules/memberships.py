"""Writes `x = ANY([...])` as `IN`. DuckDB reads it as a subquery, which cannot be pushed down."""

from narrows.backends.sql import syntax
from narrows.backends.sql.confined import Connection
from narrows.backends.sql.functions import Functions
from narrows.backends.sql.row_wise import is_row_wise
from narrows.backends.sql.syntax import Node, arguments, is_a, is_call, unparse_expression, walk
from narrows.model.names import sql_text
from narrows_datastore.sql.constants import is_constant

# Their values come back from text unchanged.
_TYPES = {"varchar", "smallint", "integer", "bigint", "hugeint", "double", "decimal", "boolean"}
_TYPES |= {"date", "timestamp", "timestamp with time zone"}


def respell_memberships(db: Connection, functions: Functions, query: Node) -> None:
    nodes = list(walk(query))
    found = [(node, given) for node in nodes if (given := _list_of(node))]
    for node in nodes if found else ():
        syntax.keep_names(db, node, _list_of)
    for node, given in reversed(found):
        if not (is_constant(given) and is_row_wise(given, functions)):
            continue
        members = db.sql(f"SELECT unnest({unparse_expression(db, given)}) AS member")
        texts = [text for (text,) in members.select("CAST(member AS VARCHAR)").fetchall()]
        if not texts:
            syntax.rewrite(db, node, "false")
        elif (kind := members.types[0]).id in _TYPES:
            values = ["NULL" if text is None else sql_text(text) for text in texts]
            values = values if kind.id == "varchar" else [f"CAST({v} AS {kind})" for v in values]
            subject = unparse_expression(db, node["child"])
            syntax.rewrite(db, node, f"({subject}) IN ({', '.join(values)})")


def _list_of(node: Node) -> Node | None:
    """If `node` asks whether a value is in a list that is written out."""
    if node.get("subquery_type") != "ANY" or node["comparison_type"] != "COMPARE_EQUAL":
        return None
    inside = node["subquery"]["node"]
    item, *_ = inside.get("select_list", [{}])
    if not is_call(item, "unnest") or inside != syntax.select_of(item):
        return None
    written, *options = arguments(item) or [{}]
    given = written
    while is_a(written, "CAST"):
        written = written["child"]
    is_a_list = is_call(written, "list_value") or written.get("type") == "ARRAY_CONSTRUCTOR"
    return given if is_a_list and not options else None
