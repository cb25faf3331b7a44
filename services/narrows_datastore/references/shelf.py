"""This site's reference tables. The catalog keeps them, and memory holds them all."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Self

import pyarrow as pa
from pydantic import BaseModel, Field

from narrows.formats.table_bodies import table_bytes, table_too_large
from narrows.formats.wire import encode_table
from narrows.model.batch import ARROW_TYPES
from narrows.model.errors import Conflict, Forbidden, NotFound, TooLarge, Unavailable
from narrows.model.names import fold
from narrows_datastore.directory import Directory
from narrows_datastore.jobs import Reference
from narrows_datastore.messages import digest
from narrows_datastore.replication.replicas import Replicas
from narrows_datastore.storage.store import Store

MAX_TABLES = 256
SQL_TYPES = {arrow: str(sql) for sql, arrow in ARROW_TYPES.items()} | {pa.date32(): "DATE"}


class Entry(BaseModel, frozen=True):
    """What is known of a table beside its rows."""

    name: str
    version: str
    """A digest of the name and the rows."""
    size: int
    updated_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    hand_down: bool = False
    inherited: bool = False
    """It is the parent's."""


@dataclass(frozen=True)
class Kept:
    entry: Entry
    rows: pa.Table

    @classmethod
    def of(cls, name: str, rows: pa.Table) -> Self:
        """This may block."""
        version = digest(name.encode() + b"\0" + encode_table(rows))
        return cls(Entry(name=name, version=version, size=table_bytes(rows)), rows)

    @cached_property
    def packed(self) -> bytes:
        """The rows as they cross a link. This may block."""
        return encode_table(self.rows)


class Shelf:
    """`put` and `delete` block, and must run where no write can commit meanwhile."""

    def __init__(self, store: Store, replicas: Replicas, directory: Directory) -> None:
        self._store = store
        self._replicas = replicas
        self._directory = directory
        self.tables: Mapping[str, Kept] = {}
        """By folded name. Replaced on each change, and never changed in place."""
        self.references: Mapping[str, Reference] = {}
        """The same, as a query sees them."""
        saved = store.catalog.rows("SELECT name, entry, content FROM reference_tables")
        self._publish(
            {
                key: Kept(Entry.model_validate_json(entry), pa.ipc.open_stream(content).read_all())
                for key, entry, content in saved
            }
        )
        if "tables" not in store.settings.parent_may:
            for kept in self.inherited():
                self.delete(kept.entry.name, inherited=True)

    def inherited(self) -> list[Kept]:
        return [kept for kept in self.tables.values() if kept.entry.inherited]

    @property
    def size(self) -> int:
        return sum(kept.entry.size for kept in self.tables.values())

    def clash(self, stream: str) -> Conflict | None:
        """The refusal of a write that would make a stream with the name of a table."""
        key = fold(stream)
        if key in self.tables and self._store.schema(key) is None:
            return Conflict(
                f"{stream!r} is a reference table, and a stream cannot have its name. Write to "
                "another stream, or replace the table with PUT /v1/tables/{name}."
            )
        return None

    def check(self, name: str, size: int, *, inherited: bool) -> None:
        """Raises NarrowsError where this site cannot take such a table."""
        key, settings, tables = fold(name), self._store.settings, self.tables
        if inherited and "tables" not in settings.parent_may:
            raise Forbidden(
                f"The setting parent_may of {settings.site!r} lacks `tables`. Add that there."
            )
        if key in tables:
            self._check_owner(tables[key].entry, inherited)
        elif self._is_stream(key):
            raise Conflict(
                f"{name!r} is a stream at {settings.site!r} or below it, and a table cannot have "
                "its name. Give the table another."
            )
        elif len(tables) >= MAX_TABLES:
            raise TooLarge(f"{settings.site!r} has the limit of {MAX_TABLES} tables. Delete one.")
        if size > settings.max_table_bytes:
            raise table_too_large(settings.max_table_bytes)
        others = sum(kept.entry.size for other, kept in tables.items() if other != key)
        if others + size > settings.max_all_tables_bytes:
            raise TooLarge(
                f"The tables at {settings.site!r} would be past the limit of "
                f"{settings.max_all_tables_bytes} bytes. Delete one, or raise max_all_tables_bytes."
            )
        if shutil.disk_usage(self._store.files.folder).free < settings.min_free_bytes:
            raise Unavailable(f"{settings.site!r} has less disk than min_free_bytes. Free some.")

    def put(self, kept: Kept, hand_down: bool | None) -> Kept:
        """Durable when it returns. With None, it is handed down if the table before it was."""
        entry, key = kept.entry, fold(kept.entry.name)
        self.check(entry.name, entry.size, inherited=entry.inherited)
        old = self.tables.get(key)
        if hand_down is None:
            hand_down = old is not None and old.entry.hand_down
        if old and old.entry.version == entry.version:
            if old.entry.hand_down == hand_down:
                return old
            kept = old
        kept = replace(kept, entry=kept.entry.model_copy(update={"hand_down": hand_down}))
        sink = pa.BufferOutputStream()
        options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
        with pa.ipc.new_stream(sink, kept.rows.schema, options=options) as writer:
            writer.write_table(kept.rows)
        with self._store.catalog.transaction() as db:
            row = (key, kept.entry.model_dump_json(), memoryview(sink.getvalue()))
            db.execute("REPLACE INTO reference_tables VALUES (?, ?, ?)", row)
        self._publish({**self.tables, key: kept})
        return kept

    def delete(self, name: str, *, inherited: bool) -> None:
        if (key := fold(name)) not in self.tables:
            raise NotFound(f"There is no table {name!r}. GET /v1/tables lists them.")
        self._check_owner(self.tables[key].entry, inherited)
        with self._store.catalog.transaction() as db:
            db.execute("DELETE FROM reference_tables WHERE name = ?", (key,))
        self._publish({other: kept for other, kept in self.tables.items() if other != key})

    def _check_owner(self, entry: Entry, inherited: bool) -> None:
        if entry.inherited and not inherited:
            raise Conflict(
                f"The table {entry.name!r} was handed down by this site's parent. Change it at "
                "the site that it comes from, or use another name."
            )
        if inherited and not entry.inherited:
            raise Conflict(
                f"{self._store.settings.site!r} has a table {entry.name!r} of its own. "
                "Delete it there, and this one takes its place."
            )

    def _is_stream(self, key: str) -> bool:
        held = (stream for (_, stream), one in self._replicas.held.items() if one.schema)
        below = self._directory.below.values()
        return bool(self._store.schema(key)) or any(key in streams for streams in (*below, held))

    def _publish(self, tables: Mapping[str, Kept]) -> None:
        self.references = {key: Reference(one.entry.name, one.rows) for key, one in tables.items()}
        self.tables = tables
