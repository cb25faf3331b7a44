"""Parses the one-line bodies of many requests at once, for little more than one would cost."""

import codecs
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from narrows.formats.line_protocol.batches import LineBatch
from narrows.formats.line_protocol.parse import parse_lines
from narrows.formats.line_protocol.plain import measurement_of
from narrows.model.batch import MIN_TIME_US, TIME_TYPE
from narrows.model.errors import BadInput
from narrows.model.names import TIME
from narrows.model.schema import StreamSchema

MAX_SEPARATE_BYTES = 4096

# No line can state this time, so it marks those that state none.
_UNSTATED_US = MIN_TIME_US - 1


def sole_measurement(body: bytes) -> str | None:
    """None unless `parse_separate` can take this body."""
    if len(body) > MAX_SEPARATE_BYTES or b"\n" in body[:-1] or body.startswith(codecs.BOM_UTF8):
        return None
    return measurement_of(body)


def parse_separate(
    bodies: Sequence[bytes],
    arrivals_ns: Sequence[int],
    *,
    precision: str,
    known: Callable[[str], StreamSchema | None],
) -> list[LineBatch]:
    """Line n is the nth body, from 1. A body that gives no row is to be parsed by itself.

    >>> bodies = [b"pump flow=1.5", b"pump flow=high", b"pump flow=2 7\\n"]
    >>> (one,) = parse_separate(bodies, [1000, 2000, 3000], precision="us", known=lambda _: None)
    >>> one.lines.tolist(), one.batch.table["time"].cast("int64").to_pylist()
    ([1, 3], [1, 7])
    """
    joined = b"\n".join([body.removesuffix(b"\n") for body in bodies])
    try:
        parsed = parse_lines(
            joined, precision=precision, arrival_ns=_UNSTATED_US * 1000, known=known
        )
    except BadInput:
        return []
    if parsed.last_lines:  # A quote left open in one body has paired with another's.
        return []
    arrivals_us = np.array(arrivals_ns) // 1000
    return [_stamped(one, arrivals_us[one.lines - 1]) for one in parsed.batches]


def _stamped(one: LineBatch, arrivals_us: np.ndarray) -> LineBatch:
    table = one.batch.table
    times = np.asarray(table[TIME]).view(np.int64)
    if not (unstated := times == _UNSTATED_US).any():
        return one
    table = table.set_column(0, TIME, pa.array(np.where(unstated, arrivals_us, times), TIME_TYPE))
    return replace(one, batch=replace(one.batch, table=table))
