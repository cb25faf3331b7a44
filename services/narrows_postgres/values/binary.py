"""PostgreSQL's binary form of each type."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from narrows_postgres.values import types
from narrows_postgres.values.columns import (
    content,
    cut,
    digits,
    elements,
    joined,
    moments,
    only_valid,
    packed,
    regrouped,
    sized,
    spans,
)
from narrows_postgres.values.text import as_text
from narrows_postgres.values.types import EPOCH_DAYS, EPOCH_US, PgType

MINUS = 0x4000
# Enough groups of four for the 39 digits of a HUGEINT, wherever the point falls.
_GROUPS = 11


def as_binary(values: pa.Array, kind: PgType) -> pa.Array:
    match kind:
        case types.BOOL:
            made = packed(np.asarray(values.fill_null(False), np.uint8))
        case types.INT2 | types.INT4 | types.INT8:
            made = packed(np.asarray(values.fill_null(0), f"i{kind.size}"))
        case types.OID | types.FLOAT4 | types.FLOAT8:
            made = packed(np.asarray(values.fill_null(0)))
        case types.NUMERIC:
            made = _numeric(values)
        case types.DATE | types.TIME | types.TIMESTAMP | types.TIMESTAMPTZ:
            made = _moment(values, kind)
        case types.INTERVAL:
            months, days, us = spans(values)
            made = packed(us, days.astype(np.int32), months.astype(np.int32))
        case types.BYTEA:
            return values
        case _ if kind.element:
            made = _array(values, kind.element)
        case _:
            return as_text(values)
    return only_valid(made, values)


def _moment(values: pa.Array, kind: PgType) -> pa.Array:
    ticks, infinite = moments(values)
    ticks -= {types.DATE: EPOCH_DAYS, types.TIME: 0}.get(kind, EPOCH_US)
    ends = np.iinfo(stored := f"i{kind.size}")
    return packed(
        np.select([infinite < 0, infinite > 0], [ends.min, ends.max], ticks).astype(stored)
    )


def _numeric(numbers: pa.Array) -> pa.Array:
    """Digits to the base 10,000, with no zeros at either end."""
    text, is_negative, scale = digits(numbers)
    padded = pc.ascii_lpad(joined(text, "0" * (-scale % 4)), 4 * _GROUPS, "0")
    groups = (content(padded) - ord("0")).reshape(-1, _GROUPS, 4) @ np.array([1000, 100, 10, 1])
    begun = np.logical_or.accumulate(groups, axis=1)
    kept = begun & np.logical_or.accumulate(groups[:, ::-1], axis=1)[:, ::-1]
    count = kept.sum(axis=1)
    weight = np.where(count, begun.sum(axis=1) - 1 - (scale + 3) // 4, 0)
    head = count, weight, is_negative * MINUS, np.full(len(count), scale)
    body = cut(groups[kept].astype(">i2").tobytes(), 2 * count)
    return joined(packed(*(field.astype(np.int16) for field in head)), body)


def _array(lists: pa.Array, element: PgType) -> pa.Array:
    """An empty one has no dimension."""
    values, counts = elements(lists)
    nulls_before = np.concatenate([[0], np.cumsum(np.asarray(values.is_null()))])
    ends = np.cumsum(counts)
    has_null = nulls_before[ends] > nulls_before[ends - counts]
    head = counts > 0, has_null, np.full(len(counts), element.oid)
    bounds = packed(counts.astype(np.int32), np.ones(len(counts), np.int32))
    return joined(
        packed(*(field.astype(np.int32) for field in head)),
        pc.if_else(counts > 0, bounds, b""),
        regrouped(sized(as_binary(values, element)), counts, b""),
    )
