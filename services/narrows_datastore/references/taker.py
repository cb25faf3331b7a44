"""The child's side of handing tables down: it keeps what the parent lists, as far as it can."""

import asyncio
from collections.abc import Sequence
from functools import partial

import pyarrow as pa

from narrows.formats.rows.cells import Budget, check_distinct
from narrows.formats.table_bodies import table_bytes
from narrows.formats.wire import Allowance, decode_table
from narrows.model.errors import BadInput, Conflict, NarrowsError
from narrows.model.names import MAX_COLUMNS, check_name, fold
from narrows_datastore.ingest import Ingest
from narrows_datastore.references.giver import Giver
from narrows_datastore.references.messages import (
    MAX_REFUSAL_CHARS,
    Gap,
    ListAnswer,
    ListAsk,
    Listed,
    mark_of,
    version_of_list,
)
from narrows_datastore.references.shelf import SQL_TYPES, Entry, Kept, Shelf

# Nothing announces that the disk has room again.
_RECHECK_S = 10


class Taker:
    def __init__(self, shelf: Shelf, ingest: Ingest, giver: Giver) -> None:
        self._shelf = shelf
        self._ingest = ingest
        self._giver = giver
        # After a restart this is mostly the parent's list still, which then need not be sent.
        self._listed = [Listed.of(kept.entry) for kept in shelf.inherited()]

    async def answer(self, ask: ListAsk) -> ListAnswer:
        if ask.tables is not None:
            await self._ingest.between_writes(partial(self._follow, ask.tables))
        loop = asyncio.get_running_loop()
        deadline = loop.time() + ask.wait_s
        while version_of_list(self._listed) == ask.version:
            gaps = self._gaps()
            if mark_of(gaps) != ask.seen:
                return ListAnswer(gaps=gaps)
            if (left_s := deadline - loop.time()) <= 0:
                return ListAnswer()
            await self._giver.news.until(partial(self._differ, gaps), min(left_s, _RECHECK_S))
        return ListAnswer(unknown=True)

    async def take(self, version: str, packed: bytes) -> None:
        kept = await self._ingest.decode(partial(self._unpack, self._find(version), packed))

        def put() -> None:
            self._find(version)  # A later list may have overtaken it.
            self._shelf.put(kept, hand_down=True)

        await self._ingest.between_writes(put)

    def _follow(self, listed: Sequence[Listed]) -> None:
        keys = {fold(one.name) for one in listed}
        for kept in self._shelf.inherited():
            if fold(kept.entry.name) not in keys:
                self._shelf.delete(kept.entry.name, inherited=True)
        self._listed = list(listed)

    def _find(self, version: str) -> Listed:
        for one in self._listed:
            if one.version == version:
                return one
        raise Conflict("These rows are of no table in the parent's last list.")

    def _differ(self, gaps: dict[str, Gap]) -> bool:
        return self._gaps() != gaps

    def _gaps(self) -> dict[str, Gap]:
        gaps = {one.version: self._gap(one) for one in self._listed}
        return {version: gap for version, gap in gaps.items() if gap != Gap()}

    def _gap(self, listed: Listed) -> Gap:
        kept = self._shelf.tables.get(fold(listed.name))
        if kept and kept.entry.inherited and kept.entry.version == listed.version:
            return Gap(lacking=self._giver.lacking(listed.version))
        try:
            self._shelf.check(listed.name, listed.size, inherited=True)
        except NarrowsError as refusal:
            return Gap(refusal=refusal.detail[:MAX_REFUSAL_CHARS])
        return Gap(wanted=True)

    def _unpack(self, listed: Listed, packed: bytes) -> Kept:
        self._shelf.check(listed.name, listed.size, inherited=True)
        try:
            rows = decode_table(
                packed, Allowance(listed.size // Budget.CELL_BYTES + 8 * MAX_COLUMNS)
            )
        except NarrowsError as error:
            raise BadInput(error.detail) from None
        _check_columns(rows.schema)
        if table_bytes(rows) != listed.size:
            raise BadInput(f"The table {listed.name!r} is not of the size that was listed.")
        return Kept(Entry(**listed.model_dump(), inherited=True), rows)


def _check_columns(schema: pa.Schema) -> None:
    check_distinct(schema.names)
    for column in schema:
        check_name("column", column.name)
        if column.type not in SQL_TYPES:
            raise BadInput(f"This site cannot hold a column of {column.type}. Upgrade it.")
