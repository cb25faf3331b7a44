"""PostgreSQL's text form of each type."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from narrows_postgres.errors import Refusal, State
from narrows_postgres.values import types
from narrows_postgres.values.columns import (
    Integers,
    content,
    cut,
    digits,
    elements,
    joined,
    moments,
    only_valid,
    regrouped,
    spans,
)
from narrows_postgres.values.types import is_list, type_of

_DAY_US = 86_400_000_000
_FIRST_DAY, _LAST_DAY = -719_162, 2_932_896
"""Of the years 1 to 9999."""
_QUOTED_IN_AN_ARRAY = r'(?i)^(null)?$|[{},"\\ \t\n\v\f\r]'


def as_text(values: pa.Array) -> pa.Array:
    match kind := type_of(values.type):
        case types.BOOL:
            return pc.if_else(values, "t", "f")
        case types.FLOAT4 | types.FLOAT8:
            text = values.cast(pa.string())
            return pc.replace_substring(pc.replace_substring(text, "inf", "Infinity"), "nan", "NaN")
        case types.NUMERIC:
            text = _decimal(values)
        case types.DATE | types.TIMESTAMP | types.TIMESTAMPTZ:
            text = _moment(values, kind)
        case types.TIME:
            text = _clock(moments(values)[0])
        case types.INTERVAL:
            text = _interval(values)
        case types.BYTEA:
            sizes = np.asarray(pc.binary_length(values).fill_null(0), np.int64)
            text = joined("\\x", cut(content(values).data.hex().encode(), 2 * sizes).cast("string"))
        case types.JSON:
            text = _json(values)
        case _ if kind.element:
            text = _array(values)
        case _:
            return values.cast(pa.string())
    return only_valid(text, values)


def _written(numbers: Integers, width: int = 0) -> pa.Array:
    return pc.ascii_lpad(pa.array(numbers).cast(pa.string()), width, "0")


def _decimal(numbers: pa.Array) -> pa.Array:
    text, is_negative, scale = digits(numbers)
    if scale:
        text = pc.binary_replace_slice(pc.ascii_lpad(text, scale + 1, "0"), -scale, -scale, ".")
    return joined(pc.if_else(is_negative, "-", ""), text)


def _trimmed(text: pa.Array) -> pa.Array:
    """Of a time that has a fraction."""
    return pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), ".")


def _moment(values: pa.Array, kind: types.PgType) -> pa.Array:
    ticks, infinite = moments(values)
    days = ticks if kind is types.DATE else ticks // _DAY_US
    if ((days < _FIRST_DAY) | (days > _LAST_DAY)).any():
        raise Refusal(
            State.TIME_OUT_OF_RANGE, "A time is outside the years 1 to 9999. Cast it to TEXT."
        )
    if kind is types.DATE:
        text = pa.array(days.astype(np.int32), pa.date32()).cast(pa.string())
    else:
        text = _trimmed(pa.array(ticks, pa.timestamp("us")).cast(pa.string()))
        text = joined(text, "+00") if kind is types.TIMESTAMPTZ else text
    return pc.choose(infinite + 1, "-infinity", text, "infinity")


def _clock(us: Integers) -> pa.Array:
    minutes, rest = np.divmod(us, 60_000_000)
    seconds = pc.binary_replace_slice(_written(rest, 8), 2, 2, ".")
    return joined(
        _written(minutes // 60, 2), ":", _written(minutes % 60, 2), ":", _trimmed(seconds)
    )


def _interval(intervals: pa.Array) -> pa.Array:
    """Such as `1 year -2 days +03:00:00`: after a negative part, the next has its sign."""
    months, days, us = spans(intervals)
    years = np.sign(months) * (abs(months) // 12)
    parts, after_minus = [], np.zeros(len(us), bool)
    for count, unit in ((years, "year"), (months - 12 * years, "mon"), (days, "day")):
        sign, plural = pc.if_else(after_minus & (count > 0), "+", ""), count != 1
        part = joined(sign, _written(count), pc.if_else(plural, f" {unit}s ", f" {unit} "))
        parts.append(pc.if_else(count != 0, part, ""))
        after_minus = np.where(count != 0, count < 0, after_minus)
    sign = pc.if_else(us < 0, "-", pc.if_else(after_minus, "+", ""))
    has_clock = (us != 0) | ((months == 0) & (days == 0))
    parts.append(pc.if_else(has_clock, joined(sign, _clock(abs(us))), ""))
    return pc.ascii_rtrim(joined(*parts), " ")


def _escaped(text: pa.Array) -> pa.Array:
    return pc.replace_substring(pc.replace_substring(text, "\\", "\\\\"), '"', '\\"')


def _array(lists: pa.Array) -> pa.Array:
    values, counts = elements(lists)
    text = as_text(values)
    needs_quotes = pc.match_substring_regex(text, _QUOTED_IN_AN_ARRAY)
    text = pc.if_else(needs_quotes, joined('"', _escaped(text), '"'), text)
    return joined("{", regrouped(text.fill_null("NULL"), counts, ","), "}")


def _json(values: pa.Array) -> pa.Array:
    kind = values.type
    if pa.types.is_map(kind):
        entries, counts = elements(values.cast(pa.list_(kind.field(0))))
        keys, members = entries.flatten()
        pairs = joined(_json_string(as_text(keys)), ":", _json(members))
        text = joined("{", regrouped(pairs, counts, ","), "}")
    elif is_list(kind):
        members, counts = elements(values)
        text = joined("[", regrouped(_json(members), counts, ","), "]")
    elif pa.types.is_struct(kind):
        named = zip(kind.names, map(_json, values.flatten()), strict=True)
        pairs = [joined(f"{json.dumps(name)}:", member) for name, member in named]
        members = pc.binary_join_element_wise(*pairs, ",") if pairs else pa.repeat("", len(values))
        text = joined("{", members, "}")
    elif pa.types.is_boolean(kind):
        text = values.cast(pa.string())
    elif pa.types.is_floating(kind):
        text = pc.if_else(pc.is_finite(values), text := as_text(values), _json_string(text))
    elif pa.types.is_integer(kind) or pa.types.is_decimal(kind):
        text = as_text(values)
    else:
        text = _json_string(as_text(values))
    return only_valid(text, values).fill_null("null")


def _json_string(text: pa.Array) -> pa.Array:
    text, every = _escaped(text), content(text)
    for control in np.unique(every[every < ord(" ")]):
        text = pc.replace_substring(text, chr(control), f"\\u{control:04x}")
    return joined('"', text, '"')
