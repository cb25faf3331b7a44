"""Gives each system table the name under which the asker supplies its rows."""

from narrows.backends.sql.syntax import Node, identifier, walk
from narrows.model.errors import BadInput
from narrows.model.system_tables import SCHEMA, SYSTEM_TABLES, planned_name


def name_system_tables(query: Node) -> bool:
    """Says whether there was any."""
    found = [node for node in walk(query) if _is_in_the_schema(node)]
    for node in found:
        if (table := identifier(node["table_name"])) not in SYSTEM_TABLES:
            raise BadInput(
                f"There is no system table {node['table_name']!r}. Choose from "
                f"{', '.join(f'{SCHEMA}.{name}' for name in SYSTEM_TABLES)}. If a stream has a dot "
                "in its name, put all of the name in double quotes."
            )
        name = planned_name(table)
        node.update(schema_name="", table_name=name, qualified_name={"path": [name]})
        node["alias"] = node["alias"] or table
    return bool(found)


def _is_in_the_schema(node: Node) -> bool:
    is_a_table = node.get("type") == "BASE_TABLE" and not node["catalog_name"]
    return is_a_table and identifier(node["schema_name"]) == SCHEMA
