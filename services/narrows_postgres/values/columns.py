"""The steps on whole columns that the text and the binary form have in common."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Integers = NDArray[np.int64]

_MICROSECONDS = {"s": 10**6, "ms": 10**3, "us": 1}
_INTERVAL = np.dtype([("months", "i4"), ("days", "i4"), ("nanos", "i8")])


def joined(*parts: pa.Array | str | bytes) -> pa.Array:
    """Row by row. A NULL part makes the row NULL."""
    is_text = any(isinstance(part, str) or _is_text(part) for part in parts)
    return pc.binary_join_element_wise(*parts, "" if is_text else b"")


def _is_text(part: pa.Array | bytes) -> bool:
    return isinstance(part, pa.Array) and pa.types.is_string(part.type)


def only_valid(values: pa.Array, like: pa.Array) -> pa.Array:
    return pc.if_else(like.is_valid(), values, None) if like.null_count else values


def elements(lists: pa.Array) -> tuple[pa.Array, Integers]:
    """Of all the lists together, and how many each has."""
    return lists.flatten(), np.asarray(pc.list_value_length(lists).fill_null(0), np.int64)


def regrouped(parts: pa.Array, counts: Integers, separator: str | bytes) -> pa.Array:
    offsets = np.concatenate([[0], np.cumsum(counts)]).astype(np.int32)
    return pc.binary_join(pa.ListArray.from_arrays(offsets, parts), separator)


def moments(values: pa.Array) -> tuple[Integers, Integers]:
    """Days of a date or microseconds of a time, and the sign of each one that is infinite."""
    stored = pa.int32() if pa.types.is_date(values.type) else pa.int64()
    ticks = np.asarray(values.view(stored).fill_null(0), np.int64)
    most = 2 ** (stored.bit_width - 1) - 1
    infinite = np.where((ticks >= most) | (ticks <= -most), np.sign(ticks), 0)
    ticks, unit = np.where(infinite, 0, ticks), getattr(values.type, "unit", "us")
    return ticks // 1000 if unit == "ns" else ticks * _MICROSECONDS[unit], infinite


def spans(intervals: pa.Array) -> tuple[Integers, Integers, Integers]:
    """Months, days and microseconds."""
    first = intervals.offset
    parts = np.frombuffer(intervals.buffers()[1], _INTERVAL, first + len(intervals))[first:]
    return parts["months"].astype(np.int64), parts["days"].astype(np.int64), parts["nanos"] // 1000


def digits(numbers: pa.Array) -> tuple[pa.Array, NDArray[np.bool_], int]:
    """Of exact numbers: their digits with no point, which are negative, and the scale."""
    scale = getattr(numbers.type, "scale", 0)
    whole = numbers.view(pa.decimal128(38, 0)) if scale else numbers
    text = whole.cast(pa.string()).fill_null("0")
    return pc.ascii_ltrim(text, "-"), np.asarray(pc.starts_with(text, "-")), scale


def packed(*fields: NDArray[Any]) -> pa.Array:
    """The fields of each row side by side, in network order."""
    rows = np.rec.fromarrays([one.astype(one.dtype.newbyteorder(">")) for one in fields])
    fixed = pa.binary(rows.dtype.itemsize)
    return pa.Array.from_buffers(fixed, len(rows), [None, pa.py_buffer(rows.tobytes())]).cast(
        pa.binary()
    )


def content(values: pa.Array) -> NDArray[np.uint8]:
    """The bytes of all the texts or blobs, one after another."""
    whole = regrouped(values.cast(pa.binary()).fill_null(b""), np.array([len(values)]), b"")
    return np.frombuffer(whole[0].as_buffer(), np.uint8)


def cut(whole: bytes, sizes: Integers) -> pa.Array:
    offsets = np.concatenate([[0], np.cumsum(sizes)]).astype(np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(whole)]
    return pa.Array.from_buffers(pa.binary(), len(sizes), buffers)


def sized(values: pa.Array) -> pa.Array:
    """Each value after its length, which is -1 for a NULL."""
    values = values.cast(pa.binary())
    sizes = np.asarray(pc.binary_length(values).fill_null(-1))
    return joined(packed(sizes), values.fill_null(b""))
