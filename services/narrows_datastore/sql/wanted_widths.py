"""Which widths of bucket a fragment needs, where a wider one has an edge in time inside it.

It tries the fragment's cuts on a few times, and reads no file.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from narrows.backends.sql.confined import Connection
from narrows.backends.sql.syntax import Node, unparse_expression
from narrows.model.batch import TIME_TYPE
from narrows.model.names import TIME, sql_name
from narrows_datastore.sql.constants import comparands
from narrows_datastore.sql.sources import register

_SECOND, _MINUTE = 10**6, 60 * 10**6
# A month of hours, for months that begin on the half hour.
_MOST_BUCKETS = 750


def wanted_widths(
    db: Connection, cuts: Sequence[Node], first: int, last: int, width_s: int
) -> set[int]:
    """For the first, middle and last bucket that is cut, the widest that would not be.

    A range that ends within a minute, such as one relative to now(), wants none: the next one ends
    elsewhere.
    """
    probe, width = _Probe(db, cuts), width_s * _SECOND
    latest = np.arange(max(first // width + 1, last // width - _MOST_BUCKETS), last // width + 1)
    starts = np.append(first // width, latest) * width
    if not len(cut := starts[probe.at(starts, width).is_split]):
        return set()
    step = math.gcd(width, _MINUTE)
    few = np.unique(cut[[0, len(cut) // 2, -1]])[:, None] + np.arange(0, width, step)
    widths = set()
    for steps, is_edge, is_split, has_limit in zip(few, *probe.at(few, step), strict=True):
        edges = steps[is_edge]
        if has_limit.any():
            continue
        if is_split.any():
            seconds = steps[is_split][0] + np.arange(0, step, _SECOND)
            if (found := probe.at(seconds, _SECOND)).is_split.any():
                continue
            edges = np.append(edges, seconds[found.is_edge])
        widths.add(int(np.gcd.reduce(edges, initial=width)) // _SECOND)
    return widths


class _Found(NamedTuple):
    """Of each stretch of time."""

    is_edge: NDArray[np.bool_]
    """A cut falls at its start."""
    is_split: NDArray[np.bool_]
    """One falls inside it."""
    has_limit: NDArray[np.bool_]
    """That is the end of a range."""


class _Probe:
    def __init__(self, db: Connection, cuts: Sequence[Node]) -> None:
        is_limit = {unparse_expression(db, cut): any(comparands(cut)) for cut in cuts}
        every, limits = ", ".join(is_limit), ", ".join(["0", *filter(is_limit.get, is_limit)])
        self._db, self._items = db, f"hash({every}), hash({limits})"

    def at(self, starts: NDArray[np.int64], length: int) -> _Found:
        times = np.stack([starts - 1, starts, starts + length - 1])
        given = pa.table({TIME: pa.array(times.ravel(), TIME_TYPE), "n": np.arange(times.size)})
        rows = f"{register(self._db, given)} AS t({sql_name(TIME)}, n)"
        query = f"SELECT {self._items} FROM {rows} ORDER BY n"
        hashes = self._db.sql(query).to_arrow_table().columns
        every, limits = (np.asarray(column).reshape(times.shape) for column in hashes)
        return _Found(every[0] != every[1], every[1] != every[2], limits[1] != limits[2])
