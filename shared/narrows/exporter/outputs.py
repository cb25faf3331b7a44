"""The kinds of file. Slices are appended to a spool, from which the file is made at the end."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from narrows.model.errors import BadInput, Conflict
from narrows.model.exports import Form
from narrows.model.names import fold

_ROW_GROUP_BYTES = 16 * 2**20
_CHANGED = "The query's columns have changed since the export began."


class Output(Protocol):
    def opening(self) -> bytes:
        """What the spool begins with."""

    def spooled(self, answer: bytes) -> tuple[memoryview, int]:
        """With its number of rows. Raises Conflict unless it has the file's columns."""

    def finish(self, spool: Path, draft: Path) -> Path:
        """Which of the two is now the whole file, on disk."""


def form_of(path: Path) -> Form:
    forms: dict[str, Form] = {".csv": "csv", ".parquet": "arrow"}
    if (form := forms.get(path.suffix.lower())) is None:
        raise BadInput(f"Cannot tell the format of {path}. End its name in .parquet or .csv.")
    return form


def output_for(form: Form, head: bytes) -> Output:
    """`head` is the answer without any row. Raises BadInput if no file can have its columns."""
    return _Csv(head) if form == "csv" else _Parquet(head)


class _Csv:
    """The site writes the lines, so they are those of any other query."""

    def __init__(self, head: bytes) -> None:
        self._head = head

    def opening(self) -> bytes:
        return self._head

    def spooled(self, answer: bytes) -> tuple[memoryview, int]:
        if not answer.startswith(self._head):
            raise Conflict(_CHANGED)
        lines = memoryview(answer)[len(self._head) :]
        quotes, ends = (np.flatnonzero(np.frombuffer(lines, np.uint8) == one) for one in b'"\n')
        return lines, int(np.count_nonzero(np.searchsorted(quotes, ends) % 2 == 0))

    def finish(self, spool: Path, draft: Path) -> Path:
        return spool


class _Parquet:
    """A Parquet file cannot be appended to, so the spool is one Arrow stream after another."""

    def __init__(self, head: bytes) -> None:
        self._schema = pa.ipc.open_stream(head).schema
        seen = set()
        for field in self._schema:
            if fold(field.name) in seen:
                raise BadInput(f"Two columns are named {field.name!r}. Rename one with AS.")
            seen.add(fold(field.name))
            try:
                pq.write_table(pa.schema([field]).empty_table(), pa.BufferOutputStream())
            except pa.ArrowException:
                raise BadInput(
                    f"Parquet has no type for the column {field.name!r}, which is {field.type}. "
                    "Cast it to a number or to VARCHAR, or export to CSV."
                ) from None

    def opening(self) -> bytes:
        return b""

    def spooled(self, answer: bytes) -> tuple[memoryview, int]:
        table, sink = pa.ipc.open_stream(answer).read_all(), pa.BufferOutputStream()
        if table.schema != self._schema:
            raise Conflict(_CHANGED)
        if len(table):
            options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
            with pa.ipc.new_stream(sink, self._schema, options=options) as writer:
                writer.write_table(table)
        return memoryview(sink.getvalue()), len(table)

    def finish(self, spool: Path, draft: Path) -> Path:
        # A dictionary of floats would take every NaN for the same one.
        words = [field.name for field in self._schema if pa.types.is_string(field.type)]
        with draft.open("wb") as file:
            with pq.ParquetWriter(
                file,
                self._schema,
                compression="zstd",
                use_dictionary=words,
                write_page_checksum=True,
                store_schema=False,
            ) as writer:
                for group in _row_groups(spool):
                    writer.write_table(group)
            file.flush()
            os.fsync(file.fileno())
        return draft


def _row_groups(spool: Path) -> Iterator[pa.Table]:
    batches, size = [], 0
    with pa.OSFile(os.fsencode(spool)) as file:
        while file.tell() < file.size():
            for batch in pa.ipc.open_stream(file):
                batches.append(batch)
                if (size := size + batch.nbytes) >= _ROW_GROUP_BYTES:
                    yield pa.Table.from_batches(batches)
                    batches, size = [], 0
    if batches:
        yield pa.Table.from_batches(batches)
