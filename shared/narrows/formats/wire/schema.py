"""Names and types, in a byte or two each where Arrow's own form takes about fifty."""

from collections.abc import Iterable
from enum import IntEnum

import pyarrow as pa

from narrows.formats.wire.framing import Reader, sized, varint

OTHER = pa.null()
"""Stands for any type without a code. Such a column is Arrow IPC, which names its own type."""
WORDS = pa.dictionary(pa.int32(), pa.string())

_SIMPLE = (
    OTHER,
    pa.bool_(),
    *(pa.type_for_alias(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)),
    pa.float32(),
    pa.float64(),
    pa.string(),
    WORDS,
    pa.date32(),
    pa.time64("us"),
    pa.timestamp("us", "UTC"),
)
_CODES = {kind: code for code, kind in enumerate(_SIMPLE)}
_UNITS = ("s", "ms", "us", "ns")
_MAX_DEPTH = 8
# What a field takes in memory, even without rows.
_FIELD_BYTES = 64


class _Compound(IntEnum):
    TIMESTAMP = 32
    DECIMAL = 33
    STRUCT = 34


def wire_type(kind: pa.DataType, depth: int = 0) -> pa.DataType:
    """`kind` as the reader will first know it, with OTHER for whatever has no code."""
    if pa.types.is_struct(kind) and depth < _MAX_DEPTH:
        if kind.num_fields and all(member.nullable for member in kind):
            return pa.struct([(m.name, wire_type(m.type, depth + 1)) for m in kind])
        return OTHER
    coded = pa.types.is_timestamp(kind) or pa.types.is_decimal128(kind) or kind in _SIMPLE
    return kind if coded else OTHER


def pack_fields(fields: Iterable[pa.Field]) -> bytes:
    packed = [sized(field.name.encode()) + _pack_type(field.type) for field in fields]
    return b"".join([varint(len(packed)), *packed])


def read_fields(reader: Reader, depth: int = 0) -> list[pa.Field]:
    count = reader.varint()
    if not count or depth > _MAX_DEPTH:
        raise ValueError("it has no columns, or they nest too deeply")
    reader.allowance.claim_bytes(count * _FIELD_BYTES)
    return [pa.field(reader.sized().decode(), _read_type(reader, depth)) for _ in range(count)]


def _pack_type(kind: pa.DataType) -> bytes:
    if kind in _CODES:
        return bytes([_CODES[kind]])
    if pa.types.is_timestamp(kind):
        zone = sized((kind.tz or "").encode())
        return bytes([_Compound.TIMESTAMP, _UNITS.index(kind.unit)]) + zone
    if pa.types.is_decimal128(kind):
        scale = kind.scale.to_bytes(1, signed=True)
        return bytes([_Compound.DECIMAL, kind.precision, *scale])
    return bytes([_Compound.STRUCT]) + pack_fields(kind)


def _read_type(reader: Reader, depth: int) -> pa.DataType:
    if (code := reader.byte()) < len(_SIMPLE):
        return _SIMPLE[code]
    match _Compound(code):
        case _Compound.TIMESTAMP:
            return pa.timestamp(_UNITS[reader.byte()], reader.sized().decode() or None)
        case _Compound.DECIMAL:
            return pa.decimal128(reader.byte(), int.from_bytes(reader.take(1), signed=True))
        case _Compound.STRUCT:
            return pa.struct(read_fields(reader, depth + 1))
