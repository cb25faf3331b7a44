"""One column: which values are NULL, and then the others in the way that suits their type."""

import numpy as np
import pyarrow as pa

from narrows.formats.wire.floats import pack_floats, read_floats
from narrows.formats.wire.framing import Reader, varint
from narrows.formats.wire.integers import pack_integers, read_below, read_integers
from narrows.formats.wire.other import pack_other, read_other
from narrows.formats.wire.schema import OTHER, WORDS
from narrows.formats.wire.text import pack_text, read_text


def pack_column(values: pa.Array, kind: pa.DataType) -> bytes:
    """`kind` is the `wire_type` of the values."""
    if kind == OTHER:
        return pack_other(values)
    if kind == WORDS and values.dictionary.null_count:
        values = values.dictionary_decode()
    nulls = varint(values.null_count)
    if 0 < values.null_count < len(values):
        nulls += pack_integers(np.asarray(values.is_null()).astype(np.int64))
    return nulls + _pack_values(values.drop_null(), kind)


def read_column(reader: Reader, rows: int, kind: pa.DataType) -> pa.Array:
    reader.allowance.claim_cells(rows)
    if kind == OTHER:
        return read_other(reader, rows)
    if not (absent := reader.varint(rows)):
        return _read_values(reader, rows, kind)
    nulls = np.ones(rows, bool) if absent == rows else read_below(reader, rows, 2).astype(bool)
    if np.count_nonzero(nulls) != absent:
        raise ValueError("its NULLs do not add up")
    if pa.types.is_struct(kind):
        # Each member will have a slot for the NULLs too.
        reader.allowance.claim_cells(absent * _members(kind))
    values = _read_values(reader, rows - absent, kind)
    return values.take(pa.array(np.cumsum(~nulls) - 1, mask=nulls))


def _pack_values(values: pa.Array, kind: pa.DataType) -> bytes:
    if pa.types.is_struct(kind):
        members = zip(values.flatten(), kind, strict=True)
        return b"".join(pack_column(member, field.type) for member, field in members)
    if kind in (pa.string(), WORDS):
        return pack_text(values)
    if pa.types.is_floating(kind):
        return pack_floats(np.asarray(values))
    if pa.types.is_decimal(kind):
        halves = np.frombuffer(values.buffers()[1] or b"", np.int64)
        low, high = halves[2 * values.offset :][: 2 * len(values)].reshape(-1, 2).T
        return pack_integers(low) + pack_integers(high - (low >> 63))
    if pa.types.is_temporal(kind):
        values = values.view(f"int{kind.bit_width}")
    return pack_integers(np.asarray(values).astype(np.int64, copy=False))


def _read_values(reader: Reader, count: int, kind: pa.DataType) -> pa.Array:
    if pa.types.is_struct(kind):
        members = [read_column(reader, count, field.type) for field in kind]
        return pa.StructArray.from_arrays(members, [field.name for field in kind])
    if kind in (pa.string(), WORDS):
        return read_text(reader, count, kind)
    if pa.types.is_floating(kind):
        return pa.array(read_floats(reader, count, np.dtype(f"f{kind.byte_width}")))
    if pa.types.is_boolean(kind):
        return pa.array(read_below(reader, count, 2).astype(bool))
    numbers = read_integers(reader, count)
    if pa.types.is_decimal(kind):
        halves = np.column_stack([numbers, read_integers(reader, count) + (numbers >> 63)])
        return pa.Array.from_buffers(kind, count, [None, pa.py_buffer(halves)])
    return pa.array(numbers.astype(f"i{kind.byte_width}", copy=False)).view(kind)


def _members(kind: pa.DataType) -> int:
    return sum(1 + _members(field.type) for field in kind) if pa.types.is_struct(kind) else 0
