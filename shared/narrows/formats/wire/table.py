"""A table: its fields, its length, perhaps a column to group its rows by, and its columns."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from narrows.formats.wire import pco
from narrows.formats.wire.allowance import Allowance
from narrows.formats.wire.columns import pack_column, read_column
from narrows.formats.wire.framing import Reader, varint
from narrows.formats.wire.integers import Integers
from narrows.formats.wire.schema import WORDS, pack_fields, read_fields, wire_type
from narrows.formats.wire.text import words_of
from narrows.model.errors import NarrowsError

_VERSION = 1
_TRIAL_ROWS = 8192
_MIN_GROUP_ROWS = 4


def encode_table(table: pa.Table) -> bytes:
    """Equal rows give equal bytes. Of the schema, only names and types are kept."""
    fields = [pa.field(field.name, wire_type(field.type)) for field in table.schema]
    columns = [column.combine_chunks() for column in table.columns]
    head = bytes([_VERSION]) + pack_fields(fields) + varint(len(table))
    return head + _pack_columns(fields, columns, _series_key(fields, columns))


def decode_table(payload: bytes, allowance: Allowance | None = None) -> pa.Table:
    """Raises NarrowsError if the payload is damaged, or before it exceeds `allowance`."""
    with _reading():
        return _read_table(Reader(payload, allowance or Allowance()))


def count_rows(payload: bytes) -> int:
    with _reading():
        return _read_head(Reader(payload, Allowance()))[1]


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (ValueError, TypeError, IndexError, RuntimeError, OSError, pa.ArrowException) as error:
        raise NarrowsError(f"A site sent rows that cannot be read: {error}") from error


def _read_head(reader: Reader) -> tuple[list[pa.Field], int]:
    if (version := reader.byte()) != _VERSION:
        raise ValueError(f"their encoding is version {version}, and this site reads {_VERSION}")
    return read_fields(reader), reader.varint()


def _read_table(reader: Reader) -> pa.Table:
    fields, rows = _read_head(reader)
    key = reader.varint(len(fields)) - 1
    columns = [read_column(reader, rows, field.type) for field in fields]
    if len(reader.rest):
        raise ValueError("there are bytes after the last column")
    if key >= 0:
        if not _can_be_key(columns[key]):
            raise ValueError("they are grouped by a column that is not all text")
        places = np.empty(rows, np.int64)
        places[_grouped(columns[key])] = np.arange(rows)
        columns = [one if n == key else one.take(places) for n, one in enumerate(columns)]
    table = pa.Table.from_arrays(columns, [field.name for field in fields])
    table.validate(full=True)
    return table


def _pack_columns(fields: list[pa.Field], columns: list[pa.Array], key: int | None) -> bytes:
    if key is not None:
        order = _grouped(columns[key])
        columns = [one if n == key else one.take(order) for n, one in enumerate(columns)]
    packed = (pack_column(one, field.type) for one, field in zip(columns, fields, strict=True))
    return b"".join([varint(0 if key is None else key + 1), *packed])


def _series_key(fields: list[pa.Field], columns: list[pa.Array]) -> int | None:
    """A column that tells interleaved series apart, if a trial shows that it pays.

    A reading is close to the last of its own series, which in order of arrival is not the row
    before. The reader undoes the grouping from the column itself, so it costs no bytes.
    """
    if len(columns) < 2 or len(columns[0]) < pco.PCO_FROM:
        return None
    sample, series = [column[:_TRIAL_ROWS] for column in columns], {}
    for number, column in enumerate(columns):
        if _can_be_key(column):
            words, indices = words_of(sample[number])
            interleaved = 2 * np.count_nonzero(np.diff(indices)) > len(indices)
            if interleaved and len(words) * _MIN_GROUP_ROWS <= len(indices):
                series[number] = len(words)
    if not series:
        return None
    finest = max(series, key=series.__getitem__)
    return min((None, finest), key=lambda key: len(_pack_columns(fields, sample, key)))


def _can_be_key(column: pa.Array) -> bool:
    return column.type in (pa.string(), WORDS) and not column.is_null().true_count


def _grouped(key: pa.Array) -> Integers:
    words, indices = words_of(key)
    # numpy sorts 16-bit integers by radix, several times faster.
    return np.argsort(indices.astype(np.uint16) if len(words) <= 2**16 else indices, kind="stable")
