"""Rewrites what PostgreSQL means otherwise than DuckDB, in a question about the catalog."""

from narrows.backends.sql import syntax
from narrows.backends.sql.confined import Connection
from narrows.backends.sql.syntax import Node, identifier, is_a, is_call, unparse_expression, walk
from narrows.model.names import sql_name

_TYPES = {"oid": "UINTEGER", "name": "VARCHAR", "char": "VARCHAR"}
_NUMBERED = ("regclass", "regtype", "regnamespace")
_KEYWORDS = ("user", "current_user", "session_user", "current_schema", "current_catalog")


def translate(db: Connection, query: Node) -> None:
    nodes = list(walk(query))
    for item in (item for node in nodes for item in node.get("select_list", ())):
        item["alias"] = item["alias"] or _name(item)
    for node in reversed(nodes):
        if is_a(node, "CAST"):
            _cast(db, node)
        elif is_call(node, "/"):
            node.update(function_name="//", qualified_name={"path": ["//"]})
        elif (name := syntax.bare_name(node)) in _KEYWORDS:
            syntax.rewrite(db, node, f"{sql_name(name)}()")
        elif node.get("type") == "TABLE_FUNCTION":
            _table_function(db, node)
        elif node.get("type") == "BASE_TABLE" and node["schema_name"] == "information_schema":
            name = f"information_schema_{node['table_name']}"
            node["alias"] = node["alias"] or node["table_name"]
            node.update(schema_name="", table_name=name, qualified_name={"path": [name]})


def _name(item: Node) -> str:
    if is_a(item, "CAST"):
        return _name(item["child"])
    if is_a(item, "FUNCTION") and not item["is_operator"]:
        return str(item["function_name"]).removesuffix("_star")
    return str(item["column_names"][-1]) if is_a(item, "COLUMN_REF") else ""


def _cast(db: Connection, cast: Node) -> None:
    for part in walk(cast["type_expr"]):
        if own := _TYPES.get(identifier(part.get("type_name", ""))):
            part.update(type_name=own, qualified_name={"path": [own]})
    if (kind := identifier(cast["type_expr"]["type_name"])) in _NUMBERED:
        # In PostgreSQL it is an oid that is shown as a name. Here it is whichever was not given.
        given = unparse_expression(db, cast["child"])
        if is_a(cast["child"], "CONSTANT"):
            syntax.rewrite(db, cast, f"coalesce(TRY_CAST({given} AS UINTEGER), to_{kind}({given}))")
        else:
            syntax.rewrite(db, cast, f"{kind}_name({given})")


def _table_function(db: Connection, table: Node) -> None:
    """Any function may stand in FROM, and its alias also names its column."""
    call, alias = unparse_expression(db, table["function"]), table["alias"]
    rows = f"unnest({call})" if is_call(table["function"], "generate_series") else call
    names = table["column_name_alias"] or [alias] * bool(alias)
    subquery = syntax.parse(db, f"FROM (SELECT {rows})")["from_table"]
    syntax.become(table, subquery | {"column_name_alias": names})
