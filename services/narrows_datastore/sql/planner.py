"""Splits a query into fragments for the sites and a final step for the asker."""

import copy
import logging
import re

import duckdb

from narrows.model.errors import BadInput
from narrows.model.names import fold, sql_name
from narrows_datastore.fragment import MAX_FRAGMENTS, Fragment
from narrows_datastore.jobs import MakePlan, Plan, Table, Unbound
from narrows_datastore.sql import syntax
from narrows_datastore.sql.engine import Connection, no_rows, run, types_of
from narrows_datastore.sql.finder import Finder
from narrows_datastore.sql.functions import Functions
from narrows_datastore.sql.guard import check_query
from narrows_datastore.sql.rules.clock import fix_clock
from narrows_datastore.sql.rules.conflicts import check_conflicts
from narrows_datastore.sql.rules.filters import push_filters
from narrows_datastore.sql.rules.grouping import push_grouping
from narrows_datastore.sql.rules.limit import push_limit, top_rows
from narrows_datastore.sql.rules.projection import project
from narrows_datastore.sql.rules.pruning import bounds, skipped_sites
from narrows_datastore.sql.scan import Scan, references, result_view, stream_columns
from narrows_datastore.sql.statements import empty_result, over_rows
from narrows_datastore.sql.syntax import Node, identifier

log = logging.getLogger(__name__)

_EXPLAIN = re.compile(r"(?:\s|--[^\n]*\n|/\*.*?\*/)*+(explain)\b(\s+analy[sz]e\b)?", re.I | re.S)

# How much is pushed down. A level is given up if its final query has other types than the user's.
_EVERYTHING, _FILTERS, _NOTHING = _LEVELS = range(3)


def find_streams(db: Connection, functions: Functions, sql: str) -> list[str]:
    """The names that the query reads as streams. Raises BadInput unless it only reads."""
    query = syntax.parse(db, _without_explain(sql))
    check_query(query, functions)
    finder = Finder(lambda node: _scan(db, functions, Table(node["table_name"], {}), node))
    return [scan.table.name for scan in finder.scans(query)]


class Planner:
    """Plans one query. It leaves temporary views on `db`, which must have no access to files."""

    def __init__(self, db: Connection, functions: Functions, job: MakePlan) -> None:
        self._db = db
        self._functions = functions
        self._job = job

    def plan(self) -> Plan:
        db, sql = self._db, _without_explain(self._job.sql)
        query = syntax.parse(db, sql)
        check_query(query, self._functions)
        scans = list(Finder(self._open).scans(query))
        for scan in scans:
            check_conflicts(scan)
        for name, table in {identifier(s.node["table_name"]): s.table for s in scans}.items():
            run(db, f"CREATE TEMP VIEW {sql_name(name)} AS {no_rows(table.columns)}")
        try:
            original = db.sql(sql)
        except duckdb.ProgrammingError as error:
            raise Unbound(str(error)) from error
        fix_clock(db, query, self._job.now, {name for scan in scans for name in scan.columns})

        for level in _LEVELS:
            try:
                fragments, final = self._split(copy.deepcopy(query), level)
                if types_of(db, final) == list(original.types):
                    shown = tuple(over_rows(one, sql_name(one.stream)) for one in fragments)
                    explained = None if sql == self._job.sql else shown
                    return Plan(fragments, final, tuple(original.columns), explained)
            except (duckdb.ProgrammingError, duckdb.NotSupportedError) as error:
                log.debug("Pushing down less: %s", error)
            except duckdb.SerializationException:  # Rewriting can make a tree too deep.
                if level == _NOTHING:
                    raise
        for names in (reference["column_names"] for reference in references(query)):
            if len(names) > 2 and identifier(names[0]) in ("main", "temp"):
                raise BadInput(
                    f"The column {'.'.join(names)} names a schema, and streams are in none. "
                    "Write it as stream.column."
                )
        raise BadInput("DuckDB cannot write this query out again as it read it. Rephrase it.")

    def _open(self, node: Node) -> Scan:
        name = node["table_name"]
        if (table := self._job.tables.get(fold(name))) is None:
            raise Unbound(f"There is no stream {name!r}. GET /v1/streams lists them.", stream=name)
        return _scan(self._db, self._functions, table, node)

    def _split(self, query: Node, level: int) -> tuple[tuple[Fragment, ...], str]:
        scans = list(Finder(self._open, inline=level == _EVERYTHING).scans(query))
        if level != _NOTHING:
            push_filters(scans)
        for scan in scans:
            if level == _NOTHING:
                scan.select = None
            top = top_rows(scan) if level == _EVERYTHING else None
            if not (level == _EVERYTHING and push_grouping(scan)):
                project(scan)
            if top:
                push_limit(scan, *top)

        fragments: list[Fragment] = []
        for scan in scans:
            if (fragment := self._fragment(scan)) not in fragments:
                view = result_view(len(fragments))
                run(self._db, f"CREATE OR REPLACE TEMP VIEW {view} AS {empty_result(fragment)}")
                fragments.append(fragment)
            self._read_result(scan, fragments.index(fragment))
        if len(fragments) > MAX_FRAGMENTS:
            raise BadInput(f"The query reads streams in over {MAX_FRAGMENTS} ways. Split it.")
        return tuple(fragments), syntax.unparse(self._db, query)

    def _fragment(self, scan: Scan) -> Fragment:
        filters = tuple(map(scan.sql, scan.filters))
        return Fragment(
            stream=scan.table.name,
            columns={name: kind for name, kind in scan.table.columns.items() if name in scan.reads},
            filters=filters,
            keys=tuple(scan.keys or ([] if scan.states else ["true"])),
            grouped=scan.grouped,
            states=tuple(scan.states),
            order=tuple(scan.order),
            limit=scan.limit,
            bounds=bounds(scan),
            skip=skipped_sites(scan, self._job.sites),
        )

    def _read_result(self, scan: Scan, number: int) -> None:
        """Put the fragment's result where the stream was."""
        items = [f"{sql} AS {sql_name(name)}" for name, sql in scan.exposed.items()]
        select = f"SELECT {', '.join(items) or 'true AS __narrows'} FROM {result_view(number)}"
        table = syntax.parse(self._db, f"FROM ({select})")["from_table"]
        kept = {key: scan.node[key] for key in ("sample", "column_name_alias")}
        scan.node["alias"] = scan.alias
        syntax.become(scan.node, table | kept)


def _scan(db: Connection, functions: Functions, table: Table, node: Node) -> Scan:
    alias = node["alias"] or node["table_name"]
    return Scan(db, functions, table, node, alias, stream_columns(table))


def _without_explain(sql: str) -> str:
    """`sql` with a leading EXPLAIN blanked, so that positions in errors stay true."""
    if (match := _EXPLAIN.match(sql)) is None:
        return sql
    if match[2]:
        raise BadInput("EXPLAIN ANALYZE is not supported. Every answer has its cost in `stats`.")
    return sql[: match.start(1)] + " " * len(match[1]) + sql[match.end(1) :]
