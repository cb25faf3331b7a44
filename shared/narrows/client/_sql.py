"""Puts parameters into SQL as literals, since a site takes none apart from the text."""

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

from narrows.client._rows import is_missing
from narrows.formats.sql_text import string_constant, tokens
from narrows.model.errors import BadInput

Parameters = Mapping[str, object] | Sequence[object]


@dataclass(frozen=True)
class Name:
    """A parameter that names a stream, a table or a column."""

    text: str


def bind(sql: str, parameters: Parameters | None) -> str:
    """Fill each `$name` from a mapping, or each `?` or `$1` from a sequence.

    >>> bind("SELECT $a, '$a' -- $a", {"a": "it's"})
    "SELECT  ('it''s') , '$a' -- $a"
    """
    if parameters is None:
        return sql
    if isinstance(parameters, str | bytes) or not isinstance(parameters, Mapping | Sequence):
        raise BadInput("Give the parameters as a dict or a list.")
    given = parameters.items() if isinstance(parameters, Mapping) else enumerate(parameters, 1)
    values = {f"${name}": value for name, value in given}
    parts, done, used, marks = list[str](), 0, set[str](), 0
    for place in (one for one in tokens(sql) if one.kind in ("parameter", "placeholder")):
        marks += place.text == "?"
        name = f"${marks}" if place.text == "?" else place.text
        if name not in values:
            raise BadInput(f"The SQL has the parameter {name}, which has no value. Give it one.")
        used.add(name)
        parts += sql[done : place.start], _rendered(values[name])
        done = place.end
    if unused := [name for name in values if name not in used]:
        raise BadInput(
            f"The SQL has no parameter {unused[0]}. Write it outside quotes, or leave it out."
        )
    return "".join(parts) + sql[done:]


def _rendered(value: object) -> str:
    """With brackets or spaces around it, so that it cannot join the text on either side."""
    if isinstance(value, Name):
        if not value.text or "\0" in value.text:
            raise BadInput(f"{value.text!r} cannot be a name in SQL. Give another.")
        return ' "' + value.text.replace('"', '""') + '" '
    literal = _literal(value)
    # `x IN ([1, 2])` would compare x with the list itself.
    return f" {literal} " if literal.startswith(("[", "(")) else f"({literal})"


def _literal(value: Any) -> str:
    match value:
        case _ if value is None or is_missing(value):
            return "NULL"
        case bool():
            return str(value).upper()
        case int():
            return int.__repr__(value)
        case str():
            return string_constant(str.__str__(value))
        case float() if math.isfinite(value):
            # Without an exponent it would be read as a decimal.
            return text if "e" in (text := float.__repr__(value)) else f"{text}e0"
        case Decimal() if value.is_finite():
            return f"{value:f}"
        case float() | Decimal():
            return f"'{float(value)}'::DOUBLE"
        case datetime():
            moment = value.replace(tzinfo=UTC) if value.utcoffset() is None else value
            return f"TIMESTAMPTZ '{datetime.isoformat(moment.astimezone(UTC))}'"
        case date():
            return f"DATE '{date.isoformat(value)}'"
        case timedelta():
            return f"INTERVAL '{value // timedelta(microseconds=1)} microseconds'"
        case Sequence() | Set() if not isinstance(value, bytes | bytearray | memoryview):
            return f"[{', '.join(map(_literal, value))}]"
    return _literal(_from_numpy(value))


def _from_numpy(value: Any) -> object:
    """Its numbers, times and arrays, and whatever else lists its values as they do."""
    if hasattr(value, "to_list"):  # A Series or an Index
        return value.to_list()
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        if value.dtype.kind in "mM":  # In nanoseconds, it would be a bare integer.
            value = value.astype(f"{value.dtype.kind}8[us]")
        if type(plain := value.tolist()) is not type(value):
            return plain
    raise BadInput(
        f"A parameter cannot be of the type {type(value).__name__}. Use text, a number, a "
        "boolean, a time, a span, None or a list of these."
    )
