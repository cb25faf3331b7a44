"""Answers questions about the server, from a confined database that holds nothing but names."""

from collections.abc import Sequence
from importlib.resources import files

import pyarrow as pa

from narrows.backends.sql import syntax
from narrows.backends.sql.confined import Connection, connect, run, translated_errors
from narrows.backends.sql.functions import Functions
from narrows.backends.sql.syntax import READING_QUERIES, Node, identifier, is_a, is_query, walk
from narrows.model.errors import BadInput
from narrows.model.limits import past_result_limit
from narrows.model.names import sql_text
from narrows.model.system_tables import SCHEMA, SYSTEM_TABLES
from narrows.runtime.worker_process import answer_jobs, give_way, join_parent
from narrows_postgres.catalog.dialect import translate
from narrows_postgres.catalog.questions import AskCatalog
from narrows_postgres.values.types import BY_DUCKDB, BY_OID, CHAR, OID, marked

MAX_RESULT_BYTES = 64 * 2**20

_TABLES = {"SUBQUERY", "JOIN", "EMPTY", "EXPRESSION_LIST", "BASE_TABLE"}
_KEYWORDS = "keyword_name FROM duckdb_keywords() WHERE keyword_category <> 'unreserved'"


class Catalog:
    def __init__(self, memory_bytes: int) -> None:
        self._memory_bytes = memory_bytes
        self._db = db = connect(memory_bytes)
        forbidden = Functions.of(db).forbidden
        reserved = _names(db, _KEYWORDS)
        run(db, f"CREATE MACRO keywords() AS [{', '.join(map(sql_text, sorted(reserved)))}]")
        run(db, files(__package__).joinpath("schema.sql").read_text())
        own = _names(db, "function_name FROM duckdb_functions() WHERE NOT internal")
        self._forbidden = forbidden - own
        self._relations = _names(db, "table_name FROM information_schema.tables")
        self._duckdbs_own = _names(db, "view_name FROM duckdb_views() WHERE internal")
        described = [
            (t.oid, t.name, t.shown, t.size, t.element.oid if t.element else 0, t.array_oid)
            for t in BY_OID.values()
        ]
        self._fill("known_types", described)
        self._fill("duckdb_to_oid", [(name, kind.oid) for name, kind in BY_DUCKDB.items()])

    def answer(self, job: AskCatalog) -> pa.Table:
        with translated_errors(self._memory_bytes):
            query = syntax.parse(self._db, job.sql)
            translate(self._db, query)
            self._check(query)
            self._load(job)
            rows = self._db.sql(syntax.unparse(self._db, query)).to_arrow_table()
        if rows.nbytes > MAX_RESULT_BYTES:
            raise past_result_limit(MAX_RESULT_BYTES, "Add a filter or a LIMIT")
        return pa.table(rows.columns, schema=pa.schema(map(_typed, rows.schema)))

    def _check(self, query: Node) -> None:
        nodes = list(walk(query))
        ctes = {
            identifier(cte["key"]) for n in filter(is_query, nodes) for cte in n["cte_map"]["map"]
        }
        known = self._relations | (ctes - self._duckdbs_own)
        for node in nodes:
            if is_query(node):
                refused = node["type"] not in READING_QUERIES and "statements that write"
            elif is_a(node, "FUNCTION", "WINDOW"):
                name = identifier(node["function_name"])
                refused = name in self._forbidden and f"function {name}"
            elif node.get("type") == "BASE_TABLE":
                name = identifier(".".join(node["qualified_name"]["path"]))
                refused = name not in known and f"table {name!r}"
            else:
                refused = "sample" in node and node["type"] not in _TABLES and "such tables"
            if refused:
                raise BadInput(
                    f"The catalog has no {refused}. It is only a part of PostgreSQL's, and a "
                    "query that reads it, or a setting, cannot read streams too."
                )

    def _load(self, job: AskCatalog) -> None:
        self._fill("known_session", [(job.user, job.database, job.process)])
        self._fill("pg_settings", list(job.settings.items()))
        system = [(SCHEMA, name, [*one], [*one.values()]) for name, one in SYSTEM_TABLES.items()]
        self._fill("known_relations", system)
        if job.listing is not None:
            listed = self._db.from_arrow(job.listing)
            listed.select("'public', name, column_names, column_types").insert_into(
                "known_relations"
            )

    def _fill(self, table: str, rows: Sequence[Sequence[object]]) -> None:
        run(self._db, f"TRUNCATE {table}")
        columns = {
            f"c{number}": list(values) for number, values in enumerate(zip(*rows, strict=True))
        }
        self._db.from_arrow(pa.table(columns)).insert_into(table)


def _typed(field: pa.Field) -> pa.Field:
    if pa.types.is_dictionary(field.type):
        return marked(field, CHAR)
    if field.type == pa.uint32():
        return marked(field, OID)
    return marked(field, OID.array) if field.type == pa.list_(pa.uint32()) else field


def _names(db: Connection, select: str) -> set[str]:
    return {name for (name,) in db.sql(f"SELECT {select}").fetchall()}


def main() -> None:
    channel, memory_bytes = join_parent()
    catalog = Catalog(memory_bytes)
    give_way(memory_bytes)
    answer_jobs(channel, catalog.answer)
