"""The body of a reference table, in any format of a native write."""

import io
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from narrows.formats.bodies import _STARTS_AS_JSON, _read_content_type
from narrows.formats.rows.arrow_reader import no_rows, read_ipc, read_parquet
from narrows.formats.rows.cells import Budget, Cells, Notes
from narrows.formats.rows.csv_reader import CsvReader
from narrows.formats.rows.json_reader import JsonReader
from narrows.formats.rows.options import ReadOptions
from narrows.formats.rows.table_columns import read_columns
from narrows.formats.rows.table_layout import find_table_layout
from narrows.model.errors import BadInput, TooLarge
from narrows.model.names import fold

# Before they are typed, values may take this many times the limit.
_SLACK = 2


def decode_reference(
    body: bytes, content_type: str, options: ReadOptions, before: pa.Schema | None, max_bytes: int
) -> tuple[pa.Table, list[str]]:
    """A body's rows and remarks on what was skipped, or BadInput with the place of a fault.

    `before` is the schema of the table that it replaces, which types the columns that have no
    value. Raises TooLarge where `table_bytes` would pass `max_bytes`.
    """
    kind, encoding = _read_content_type(content_type)
    if not body or body.isspace():
        raise BadInput("The body is empty. Send at least a header.", line=1)
    options = replace(options, encoding=encoding, is_file=False)
    budget, notes, assume_point = _Limit(max_bytes), Notes(), True
    types = {fold(field.name): field.type for field in before or ()}
    if kind in ("arrow", "parquet"):
        typed = (
            read_ipc(body, budget)
            if kind == "arrow"
            else read_parquet(pa.BufferReader(body), budget)
        )
        chunks = _gather(typed, budget) or [no_rows(body, parquet=kind == "parquet")]
    elif kind in ("json", "ndjson"):
        as_text = set(map(fold, options.text_columns))
        chunks = _gather(JsonReader(io.BytesIO(body), options, notes, as_text, budget), budget)
        chunks = chunks or [_header_alone(before.names if before else ())]
    else:
        if _STARTS_AS_JSON.match(body):
            raise BadInput("Line 1 is JSON, but Content-Type says CSV. Correct it.", line=1)
        reader = CsvReader(
            io.BytesIO(body), options, notes, tabs=kind == "tsv", find=find_table_layout
        )
        chunks = _gather(reader, budget) or [_header_alone(filter(None, reader.names))]
        assume_point = reader.separator != ";"
    if not any(cells.columns for cells in chunks):
        raise BadInput("The body names no columns. For an empty table, send a CSV header alone.")
    skipped = [note for note in notes.decisions if note.startswith("Skipped")]
    rows = read_columns(chunks, options, notes, assume_point=assume_point, before=types)
    if table_bytes(rows) > max_bytes:
        raise table_too_large(max_bytes)
    return rows, skipped


def table_bytes(rows: pa.Table) -> int:
    """Eight for each cell, and the text. Equal rows give equal sizes, at every site."""
    texts = (column for column in rows.columns if pa.types.is_string(column.type))
    text = sum(pc.sum(pc.binary_length(column)).as_py() or 0 for column in texts)
    return int(Budget.CELL_BYTES * len(rows) * rows.num_columns + text)


def table_too_large(max_bytes: int) -> TooLarge:
    return TooLarge(
        f"The table is larger than the limit of {max_bytes} bytes. Leave out rows or columns, "
        "write it to a stream, or raise max_table_bytes."
    )


class _Limit(Budget):
    def __init__(self, max_bytes: int) -> None:
        super().__init__(_SLACK * max_bytes)

    def check(self, size: int) -> None:
        if size > self.max_bytes:
            raise table_too_large(self.max_bytes // _SLACK)


def _gather(reader: Iterable[Cells], budget: Budget) -> list[Cells]:
    chunks, rows, names = [], 0, set[str]()
    for cells in filter(len, reader):
        rows, names = rows + len(cells), names | cells.columns.keys()
        budget.check_cells(rows, len(names))
        chunks.append(cells)
    return chunks


def _header_alone(names: Iterable[str]) -> Cells:
    return Cells(dict.fromkeys(names, pa.nulls(0)), np.zeros(0, np.int64), untyped=True)
