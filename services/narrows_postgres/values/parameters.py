"""A parameter's value, as SQL. It is a constant there, so the planner can push it down."""

import re
import struct
import uuid
from datetime import date, datetime, timedelta
from decimal import Decimal

from narrows.formats.sql_text import string_constant
from narrows_postgres.errors import Refusal, State
from narrows_postgres.messages import Body, decoded
from narrows_postgres.values import types
from narrows_postgres.values.binary import MINUS
from narrows_postgres.values.types import PgType

Value = str | list[str | None] | None
"""In PostgreSQL's text form. An array has that of each element."""

_MOMENTS = types.DATE, types.TIMESTAMP, types.TIMESTAMPTZ
_EPOCH = datetime(2000, 1, 1)
_SPECIAL_NUMERICS = {0xC000: "NaN", 0xD000: "Infinity", 0xF000: "-Infinity"}
_MAX_DIGITS, _DOUBLE_DIGITS = 38, 324
_ELEMENT = re.compile(r'\s*+(?:"((?:[^"\\]|\\.)*+)"\s*|((?:[^"\\{},]|\\.)++))(?:,(?!$)|$)', re.S)
_SAMPLES = {
    **dict.fromkeys(_MOMENTS, "2000-01-01"),
    types.BYTEA: "\\x",
    types.TIME: "00:00",
    types.INTERVAL: "1 hour",
    types.UUID: str(uuid.UUID(int=0)),
}


def value_of(content: bytes | None, kind: PgType | None, *, is_binary: bool) -> Value:
    """Raises ValueError, or one of its like, for what is not of that type."""
    if content is None:
        return None
    if kind is None or not is_binary:
        text = _text(content)
        if kind in types.INTEGERS:
            return str(int(text))
        return split_array(text) if kind and kind.element else text
    return _binary_array(content, kind.element) if kind.element else _from_binary(content, kind)


def sample_of(kind: PgType | None) -> Value:
    """What stands in for a value while only the answer's columns are wanted."""
    if kind is None or kind.duckdb == "VARCHAR":
        return None
    return [_SAMPLES.get(kind.element, "1")] if kind.element else _SAMPLES.get(kind, "1")


def literal(value: Value, kind: PgType | None) -> str:
    """Text is left without a type, so that it takes that of what it is compared with."""
    if isinstance(value, list):
        element = kind.element if kind and kind.element else types.TEXT
        members = f"[{', '.join(literal(one, element) for one in value)}]"
        return members if value else f"CAST([] AS {element.array.duckdb})"
    if kind is None or kind.duckdb == "VARCHAR":
        return "NULL" if value is None else string_constant(value)
    if value is None:
        return f"CAST(NULL AS {kind.duckdb})"
    if kind in types.INTEGERS:
        return f"CAST({int(value)} AS {'INTEGER' if kind.size < 8 else 'BIGINT'})"
    if kind == types.BYTEA:
        return f"from_hex('{_bytes(value).hex()}')"
    if kind == types.NUMERIC:
        return _decimal(Decimal(value))
    return f"CAST({string_constant(value)} AS {kind.duckdb})"


def split_array(text: str) -> list[str | None]:
    inside = re.fullmatch(r"\s*\{(.*)\}\s*", text, re.S)
    if not inside:
        raise ValueError("an array is written as {a,b}")
    found: list[str | None] = []
    rest, at = inside[1].strip(), 0
    while at < len(rest):
        if not (element := _ELEMENT.match(rest, at)):
            raise ValueError("an array has one dimension, and is written as {a,b}")
        quoted, bare = element.groups()
        written = bare.rstrip() if quoted is None else quoted
        is_null = quoted is None and written.upper() == "NULL"
        found.append(None if is_null else re.sub(r"\\(.)", r"\1", written, flags=re.S))
        at = element.end()
    return found


def _text(content: bytes) -> str:
    if 0 in content:
        raise Refusal(State.NOT_UTF8, "Text cannot hold the character NUL.")
    return decoded(content)


def _bytes(text: str) -> bytes:
    if not text.startswith("\\x"):
        raise ValueError("bytes are written as \\x and hexadecimal digits")
    return bytes.fromhex(text[2:])


def _decimal(number: Decimal) -> str:
    _, figures, exponent = number.as_tuple()
    if isinstance(exponent, int):
        scale = max(0, -exponent)
        if (width := max(len(figures) + max(0, exponent), scale)) <= _MAX_DIGITS:
            return f"CAST('{number:f}' AS DECIMAL({width}, {scale}))"
    return f"CAST('{number}' AS DOUBLE)"


def _binary_array(content: bytes, element: PgType) -> list[str | None]:
    body = Body(content)
    dimensions, _, _ = body.int32(), body.int32(), body.int32()
    if dimensions > 1:
        raise ValueError("an array has one dimension")
    count = dimensions and struct.unpack("!ii", body.take(8))[0]
    values = (body.value() for _ in range(count))
    return [None if one is None else _from_binary(one, element) for one in values]


def _from_binary(content: bytes, kind: PgType) -> str:
    if kind.duckdb in ("VARCHAR", "JSON"):
        return _text(content)
    if kind.size not in (-1, len(content)):
        raise ValueError(f"it has {len(content)} bytes")
    number = int.from_bytes(content[:8], signed=kind != types.OID)
    if kind in _MOMENTS and abs(number) >= 2 ** (8 * kind.size - 1) - 1:
        return "infinity" if number > 0 else "-infinity"
    match kind:
        case types.BOOL:
            return str(bool(number))
        case types.BYTEA:
            return f"\\x{content.hex()}"
        case types.FLOAT4 | types.FLOAT8:
            return repr(struct.unpack("!f" if kind.size == 4 else "!d", content)[0])
        case types.NUMERIC:
            return _numeric(content)
        case types.DATE:
            return str(date(2000, 1, 1) + timedelta(number))
        case types.TIME:
            return str((_EPOCH + timedelta(microseconds=number)).time())
        case types.TIMESTAMP | types.TIMESTAMPTZ:
            return str(_EPOCH + timedelta(microseconds=number))
        case types.INTERVAL:
            return "{2} months {1} days {0} microseconds".format(*struct.unpack("!qii", content))
        case types.UUID:
            return str(uuid.UUID(bytes=content))
    return str(number)


def _numeric(content: bytes) -> str:
    count, weight, sign, scale = struct.unpack_from("!HhHH", content)
    if sign in _SPECIAL_NUMERICS:
        return _SPECIAL_NUMERICS[sign]
    if max(4 * abs(weight), scale) > _DOUBLE_DIGITS:
        raise ValueError("it has too many digits")
    figures = "".join(f"{group:04}" for group in struct.unpack_from(f"!{count}H", content, 8))
    number = Decimal(f"{'-' * (sign == MINUS)}0{figures}e{4 * (weight + 1 - count)}")
    return f"{number:.{scale}f}"
