"""Splits a query into fragments for the sites and a final step for the asker."""

import copy
import difflib
import logging
import re
from collections.abc import Sequence
from itertools import pairwise

import duckdb

from narrows.backends.sql import syntax
from narrows.backends.sql.confined import Connection, no_rows, run, types_of
from narrows.backends.sql.functions import Functions
from narrows.backends.sql.syntax import Node, identifier, is_a, walk
from narrows.model.errors import BadInput
from narrows.model.names import fold, sql_name
from narrows_datastore.fragment import MAX_FRAGMENTS, Fragment
from narrows_datastore.jobs import EVERY_TABLE, MakePlan, Plan, Reference, Table, Unbound
from narrows_datastore.sql.derived import Derivations, Derived
from narrows_datastore.sql.finder import Finder
from narrows_datastore.sql.fragments import fragment_of
from narrows_datastore.sql.guard import check_query
from narrows_datastore.sql.listing import answer_listings, is_a_list
from narrows_datastore.sql.rules.approximate import make_exact
from narrows_datastore.sql.rules.asof import push_asof
from narrows_datastore.sql.rules.clock import fix_clock
from narrows_datastore.sql.rules.conflicts import check_conflicts
from narrows_datastore.sql.rules.epoch_buckets import respell_epoch_buckets
from narrows_datastore.sql.rules.filters import push_filters
from narrows_datastore.sql.rules.grouping import push_grouping
from narrows_datastore.sql.rules.intervals import check_none_left, is_over_intervals, push_intervals
from narrows_datastore.sql.rules.limit import push_limit, top_rows
from narrows_datastore.sql.rules.memberships import respell_memberships
from narrows_datastore.sql.rules.projection import project
from narrows_datastore.sql.rules.ranking import push_ranking, top_groups
from narrows_datastore.sql.rules.spellings import respell
from narrows_datastore.sql.rules.system_tables import name_system_tables
from narrows_datastore.sql.rules.table_keys import push_table_keys
from narrows_datastore.sql.rules.windows import push_windows
from narrows_datastore.sql.scan import Scan, references, result_view, stream_columns
from narrows_datastore.sql.sources import register_table
from narrows_datastore.sql.statements import empty_result, explained

log = logging.getLogger(__name__)

_EXPLAIN = re.compile(r"(?:\s|--[^\n]*\n|/\*.*?\*/)*+(explain)\b(\s+analy[sz]e\b)?", re.I | re.S)
_TOO_MANY = f"The query reads streams in over {MAX_FRAGMENTS} ways. Split it."

# How much is pushed down. A level is given up if its final query has other types than the user's.
_WITH_STEPS, _EVERYTHING, _FILTERS, _NOTHING = _LEVELS = range(4)


def find_streams(db: Connection, functions: Functions, sql: str) -> list[str]:
    """The names that the query reads as streams or tables. Raises BadInput unless it only reads."""
    query = syntax.parse(db, _without_explain(sql))
    check_query(query, functions)
    name_system_tables(query)
    finder = Finder(lambda node: _scan(db, functions, Table(node["table_name"], {}), node))
    names = [scan.table.name for scan in finder.scans(query)]
    return names + [EVERY_TABLE] * any(map(is_a_list, walk(query)))


class Planner:
    """Plans one query. It leaves temporary views on `db`, which must have no access to files."""

    def __init__(self, db: Connection, functions: Functions, job: MakePlan) -> None:
        self._db = db
        self._functions = functions
        self._job = job
        self._derivations = Derivations()

    def plan(self) -> Plan:
        db, sql = self._db, _without_explain(self._job.sql)
        query = syntax.parse(db, sql)
        check_query(query, self._functions)
        changed = name_system_tables(query)
        scans = self._declare(query)
        columns = {name for scan in scans for name in scan.columns}
        is_timeless = not fix_clock(db, query, self._job.now, columns) and self._is_pure(query)
        changed |= respell(db, self._functions, query, self._job.now)
        changed |= answer_listings(db, query, self._job, self._described)
        for scan in Finder(self._open).scans(query):
            check_conflicts(scan)
        original = self._bound(syntax.unparse(db, query) if changed else sql)

        for level in _LEVELS:
            try:
                if not (split := self._split(copy.deepcopy(query), level)):
                    continue
                fragments, final, tables = split
                if types_of(db, final) == list(original.types):
                    shown = None if sql == self._job.sql else tuple(map(explained, fragments))
                    return Plan(
                        fragments, final, tuple(original.columns), shown, tables, is_timeless
                    )
            except (duckdb.ProgrammingError, duckdb.NotSupportedError) as error:
                log.debug("Pushing down less: %s", error)
                if level == _NOTHING and self._derivations.tables:
                    raise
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

    def _is_pure(self, query: Node) -> bool:
        """Planning evaluates some calls, and gap filling reads the clock."""
        known = self._functions.pure, self._functions.aggregates
        calls = {
            identifier(node["function_name"]) for node in walk(query) if is_a(node, "FUNCTION")
        }
        return not calls.difference(*known)

    def _declare(self, query: Node) -> list[Scan]:
        """Let DuckDB bind what the query reads: streams without their rows, and tables with."""
        finder = Finder(self._open)
        scans = list(finder.scans(query))
        for name, table in {identifier(s.node["table_name"]): s.table for s in scans}.items():
            run(self._db, f"CREATE TEMP VIEW {sql_name(name)} AS {no_rows(table.columns)}")
        for name in _names(finder.tables):
            register_table(self._db, Reference(name, self._job.references[fold(name)].rows))
        return scans

    def _bound(self, sql: str) -> duckdb.DuckDBPyRelation:
        try:
            return self._db.sql(sql)
        except duckdb.ProgrammingError as error:
            # Only in the user's own SQL is the line that it points to of any use.
            own = sql == _without_explain(self._job.sql)
            raise Unbound(str(error) if own else str(error).partition("\n\nLINE ")[0]) from error

    def _described(self, query: Node) -> list[tuple[str, str]]:
        bound = self._bound(syntax.unparse(self._db, query))
        return list(zip(bound.columns, map(str, bound.types), strict=True))

    def _open(self, node: Node) -> Scan | None:
        name, job = node["table_name"], self._job
        table = self._derivations.tables.get(name) or job.tables.get(key := fold(name))
        if table is None and key not in job.references:
            nearest = difflib.get_close_matches(key, job.known, 1)
            hint = f"Did you mean {nearest[0]!r}?" if nearest else "SHOW TABLES lists them."
            raise Unbound(f"There is no stream or table {name!r}. {hint}", stream=name)
        if table and fold(name) in job.references:
            raise BadInput(
                f"{name!r} is both a reference table here and a stream below. Put the table under "
                "another name, and delete this one."
            )
        return _scan(self._db, self._functions, table, node) if table else None

    def _derive(self, query: Node, level: int) -> bool:
        """Replace streams with derived tables, inside out. Says if any was a matter of choice."""
        self._derivations, chosen = Derivations(), False
        while len(self._derivations.tables) <= MAX_FRAGMENTS:
            scans = list(Finder(self._open, inline=True, prune=False).scans(query))
            if level == _WITH_STEPS and self._choose_a_step(scans):
                chosen = True
            elif not any(
                push_intervals(s, self._derivations) for s in scans if _is_alone(s, scans)
            ):
                return chosen
        raise BadInput(_TOO_MANY)

    def _choose_a_step(self, scans: Sequence[Scan]) -> bool:
        return any(push_asof(a, b, self._derivations) for a, b in pairwise(scans)) or any(
            push_windows(scan, self._derivations) for scan in scans
        )

    def _split(
        self, query: Node, level: int
    ) -> tuple[tuple[Fragment, ...], str, tuple[str, ...]] | None:
        """The fragments, the final query and its tables, unless the next level does as much."""
        if level <= _EVERYTHING:
            respell_epoch_buckets(self._db, query)
            respell_memberships(self._db, self._functions, query)
        needs_a_step = _may_be_a_step if level == _WITH_STEPS else is_over_intervals
        stepped = any(map(needs_a_step, walk(query))) and self._derive(query, level)
        if level == _WITH_STEPS and not stepped:
            return None
        finder = Finder(self._open, inline=level <= _EVERYTHING)
        scans = list(finder.scans(query))
        check_none_left(query)
        if level != _NOTHING:
            push_filters(scans)
        for scan in scans:
            if level == _NOTHING:
                scan.select = None
            if level > _EVERYTHING:
                project(scan)
                continue
            top, k, opening = top_rows(scan), top_groups(scan), self._job.opening
            if not push_grouping(scan, is_alone=_is_alone(scan, scans)):
                project(scan)
            elif k and opening:
                push_ranking(scan, opening.model_copy(update={"k": k}))
            if top:
                push_limit(scan, *top)
            push_table_keys(scan, finder.tables, len(self._job.sites))

        if level != _NOTHING:
            make_exact(self._db, query)

        fragments: list[Fragment] = []
        for scan in scans:
            if (fragment := fragment_of(scan, self._job)) not in fragments:
                view = result_view(len(fragments))
                run(self._db, f"CREATE OR REPLACE TEMP VIEW {view} AS {empty_result(fragment)}")
                fragments.append(fragment)
            self._read_result(scan, fragments.index(fragment))
        if sum(len(one.scans) + bool(one.step) for one in fragments) > MAX_FRAGMENTS:
            raise BadInput(_TOO_MANY)
        return tuple(fragments), syntax.unparse(self._db, query), _names(finder.tables)

    def _read_result(self, scan: Scan, number: int) -> None:
        """Put the fragment's result where the stream was."""
        items = [f"{sql} AS {sql_name(name)}" for name, sql in scan.exposed.items()]
        select = f"SELECT {', '.join(items) or 'true AS __narrows'} FROM {result_view(number)}"
        table = syntax.parse(self._db, f"FROM ({select})")["from_table"]
        kept = {key: scan.node[key] for key in ("sample", "column_name_alias")}
        scan.node["alias"] = scan.alias
        syntax.become(scan.node, table | kept)


def _scan(db: Connection, functions: Functions, table: Table, node: Node) -> Scan:
    columns = table.visible if isinstance(table, Derived) else stream_columns(table)
    return Scan(db, functions, table, node, node["alias"] or node["table_name"], columns)


def _is_alone(scan: Scan, scans: Sequence[Scan]) -> bool:
    return not any(other is not scan and other.select is scan.select for other in scans)


def _names(tables: Sequence[Node]) -> tuple[str, ...]:
    return tuple(sorted({identifier(table["table_name"]) for table in tables}))


def _may_be_a_step(node: Node) -> bool:
    return is_a(node, "WINDOW") or node.get("ref_type") == "ASOF"


def _without_explain(sql: str) -> str:
    """`sql` with a leading EXPLAIN blanked, so that positions in errors stay true."""
    if (match := _EXPLAIN.match(sql)) is None:
        return sql
    if match[2]:
        raise BadInput("EXPLAIN ANALYZE is not supported. Every answer has its cost in `stats`.")
    return sql[: match.start(1)] + " " * len(match[1]) + sql[match.end(1) :]
