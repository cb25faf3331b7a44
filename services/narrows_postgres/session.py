"""Runs one client's statements, each where it belongs."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import pyarrow as pa

from narrows.model.errors import NarrowsError
from narrows.model.names import fold
from narrows.model.system_tables import SCHEMA, SYSTEM_TABLES
from narrows.runtime.deadline import time_limit
from narrows.runtime.keyring import Grant
from narrows.runtime.worker_pool import WorkerPool
from narrows_postgres import variables
from narrows_postgres.binding import Argument, bound, inferred
from narrows_postgres.catalog.questions import (
    AskCatalog,
    is_about_the_server,
    needs_the_listing,
)
from narrows_postgres.commands import SessionState, setting_name
from narrows_postgres.datastore import Datastore
from narrows_postgres.errors import Refusal, State, refusal_of
from narrows_postgres.spellings import respelled
from narrows_postgres.statements import Statement
from narrows_postgres.values.parameters import sample_of
from narrows_postgres.values.types import BY_DUCKDB, INTEGERS, TEXT, PgType

CATALOG_TIMEOUT_S = 10

_WRITES = "insert update delete merge truncate create alter drop grant revoke comment refresh"
_OTHERS = "copy declare fetch move close prepare execute listen notify lock call do vacuum analyze"
_OTHERS += " cluster reindex checkpoint load discard commit end rollback abort release savepoint"
_WITHOUT_ROWS = {*_WRITES.split(), *_OTHERS.split(), "begin", "start", "set", "reset", "unlisten"}
_WITHOUT_ROWS |= {"deallocate"}


@dataclass(frozen=True)
class Login:
    user: str
    database: str
    grant: Grant
    process: int
    """Stands for a process id."""


class Outcome(NamedTuple):
    tag: str
    rows: pa.Table | None = None
    caveats: Sequence[str] = ()


class Session:
    def __init__(
        self, login: Login, state: SessionState, datastore: Datastore, catalog: WorkerPool
    ) -> None:
        self.state = state
        self._login = login
        self._datastore = datastore
        self._catalog = catalog
        self._last = {"missing_sites": "", "link_bytes": "0"}

    def settings(self) -> dict[str, str]:
        """With what SHOW tells of the last query."""
        return variables.shown(self.state.values, self._login.grant.token) | self._last

    async def run(self, statement: Statement, arguments: Sequence[Argument] = ()) -> Outcome:
        if not has_rows(statement):
            return Outcome(self.state.run(statement) or _refuse(statement))
        return await self._read(statement, arguments, describe=False)

    async def columns(self, statement: Statement, kinds: Sequence[PgType | None]) -> pa.Schema:
        """Of the rows that it would give, with parameters of these types."""
        samples = [Argument(sample_of(kind), kind) for kind in kinds]
        outcome = await self._read(statement, samples, describe=True)
        assert outcome.rows is not None
        return outcome.rows.schema

    async def parameter_types(
        self, statement: Statement, given: Sequence[PgType | None]
    ) -> list[PgType]:
        """Those that are not given are text, unless their place says otherwise."""
        wanted: dict[int, PgType] = {}
        if None in given:
            try:
                listing = await self._datastore.listing()
            except NarrowsError as error:
                raise refusal_of(error) from error
            columns = await asyncio.to_thread(_columns_named, statement, listing)
            wanted = await asyncio.to_thread(inferred, statement, columns)
        return [kind or wanted.get(number, TEXT) for number, kind in enumerate(given, 1)]

    async def _read(
        self, statement: Statement, arguments: Sequence[Argument], *, describe: bool
    ) -> Outcome:
        if statement.words[0] == "show" and "tables" not in statement.words:
            return Outcome("SHOW", self._show(statement))

        def prepare() -> tuple[str, bool]:
            edits = [*respelled(statement), *bound(statement, arguments)]
            return statement.edited(edits), is_about_the_server(statement)

        sql, is_local = await asyncio.to_thread(prepare)
        terms = variables.terms_of(self.state.values)
        try:
            if is_local:
                return Outcome("SELECT", await self._ask_catalog(statement, sql))
            answer = await self._datastore.query(sql, describe=describe, **terms)
        except NarrowsError as error:
            if error.facts.get("limit") == "time" and (is_local or "timeout_s" in terms):
                remedy = "" if is_local else f", or raise {variables.TIMEOUT}"
                # A site of an older release does not say how long it waited.
                limit_s = error.facts.get("limit_s") or terms["timeout_s"]
                told = f"The query took longer than its limit of {limit_s:g} s. Narrow it{remedy}."
                raise Refusal(State.CANCELLED, told) from error
            raise _placed(refusal_of(error), statement) from error
        if not describe:
            missing, stats = answer.facts["missing_sites"], answer.facts["stats"]
            self._last = {
                "missing_sites": ", ".join(missing),
                "link_bytes": str(stats["link_bytes"]),
            }
        return Outcome("SELECT", answer.rows, list(answer.caveats()))

    async def _ask_catalog(self, statement: Statement, sql: str) -> pa.Table:
        listing = await self._datastore.listing() if needs_the_listing(statement) else None
        login = self._login
        job = AskCatalog(sql, listing, self.settings(), login.user, login.database, login.process)
        async with time_limit(CATALOG_TIMEOUT_S):
            return await self._catalog.run(job)

    def _show(self, statement: Statement) -> pa.Table:
        settings, (name, _) = self.settings(), setting_name(statement, 1)
        if name == "all":
            return pa.table({"name": list(settings), "setting": list(settings.values())})
        key = name if name in self._last else variables.key_of(name)
        return pa.table({one: [value] for one, value in settings.items() if one.lower() == key})


def has_rows(statement: Statement) -> bool:
    return statement.words[0] not in _WITHOUT_ROWS


def _refuse(statement: Statement) -> str:
    verb = statement.words[0]
    if verb in _WRITES.split():
        raise Refusal(
            State.READ_ONLY, f"This port only reads, so it has no {verb.upper()}. Write over REST."
        )
    remedy = "Use psql --csv, or narrows export." if verb == "copy" else "Send a SELECT."
    raise Refusal(State.NOT_SUPPORTED, f"This {verb.upper()} is not supported. {remedy}")


def _placed(refusal: Refusal, statement: Statement) -> Refusal:
    """With the place of a syntax error, which psql points to."""
    found = re.search(r" at character (\d+)", refusal.message)
    if found and refusal.state == State.SYNTAX and not statement.parameter_count:
        place = str(statement.tokens[0].start + int(found[1]))
        return Refusal(refusal.state, refusal.message.replace(found[0], "", 1), P=place)
    return refusal


def _columns_named(statement: Statement, listing: pa.Table) -> dict[str, PgType]:
    """Of the tables that the statement names."""
    named = {fold(token.value) for token in statement.tokens if token.kind in ("word", "name")}
    is_named = [fold(name) in named for name in listing["name"].to_pylist()]
    tables = [
        dict(zip(table["column_names"], table["column_types"], strict=True))
        for table in listing.filter(pa.array(is_named, pa.bool_())).to_pylist()
    ]
    tables += [one for name, one in SYSTEM_TABLES.items() if {SCHEMA, name} <= named]
    columns = [(fold(name), BY_DUCKDB.get(kind, TEXT)) for t in tables for name, kind in t.items()]
    # A driver would cut the fraction off a value for what only shares an integer column's name.
    aliases = {fold(after.value) for one, after in pairwise(statement.tokens) if one.value == "as"}
    whole = {name: kind for name, kind in columns if kind in INTEGERS and name not in aliases}
    return whole | {name: kind for name, kind in columns if kind not in INTEGERS}
