"""A running digest of rows as the file has them.

It covers names and values only, so line ends, quoting, the separator, the order of columns and
gzip make no difference, and neither does where the file was cut into blocks.
"""

import copy
import hashlib
from collections.abc import Collection, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from narrows.formats.rows.cells import text_bytes
from narrows.formats.rows.values import EXACT_IN_FLOAT
from narrows.model.names import NANOS, fold

# The row counts at which a short digest is kept, so that a file can be compared with a longer
# one: every count at first, and then four in each doubling.
_MARKED_ROWS = (*range(1, 16), *(n << shift for shift in range(2, 32) for n in (4, 5, 6, 7)))
_MARK_CHARS = 4


class Fingerprint:
    """`at` collects the digest at each of the row counts that are `wanted`."""

    def __init__(self, wanted: Collection[int] = ()) -> None:
        self.rows = 0
        self.marks = ""
        self.at: dict[int, str] = {}
        self._stops = sorted({*wanted, *_MARKED_ROWS})
        self._hash = hashlib.sha256()

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()[:32]

    def copy(self) -> "Fingerprint":
        twin = copy.copy(self)
        twin.at, twin._hash = dict(self.at), self._hash.copy()
        return twin

    def add(self, spelled: pa.Array) -> None:
        """Take in the next rows, as `spell_rows` gives them."""
        start, end = self.rows, self.rows + len(spelled)
        for stop in (stop for stop in self._stops if start < stop <= end):
            self._advance(spelled[self.rows - start : stop - start])
            self.at[stop] = self.digest
            if stop in _MARKED_ROWS:
                self.marks += self.digest[:_MARK_CHARS]
        self._advance(spelled[self.rows - start :])

    def _advance(self, spelled: pa.Array) -> None:
        self._hash.update(text_bytes(spelled))
        self.rows += len(spelled)


def spell_rows(columns: Mapping[str, pa.Array], count: int) -> pa.Array:
    """One text for each row. An empty cell is the same as an absent one."""
    cells = [
        pc.binary_join_element_wise(fold(name), _spell(name, columns[name]), "\x1f")
        for name in sorted(columns, key=fold)
    ]
    return pc.binary_join_element_wise(*cells, pa.repeat("\n", count), "\x1e", null_handling="skip")


def _spell(name: str, array: pa.Array) -> pa.Array:
    if name == NANOS and pa.types.is_integer(array.type):
        array = pc.if_else(pc.equal(array, 0), None, array)
    if pa.types.is_timestamp(array.type):
        return array.view(pa.int64()).cast(pa.string())
    if not pa.types.is_integer(array.type):
        return array.cast(pa.string())
    # A block of JSON integers becomes one of floats when a row with a fraction is appended.
    floats = array.cast(pa.float64(), safe=False)
    large = pc.greater_equal(pc.abs(floats), float(EXACT_IN_FLOAT))
    text = floats.cast(pa.string())
    return pc.if_else(large, array.cast(pa.string()), text) if large.true_count else text
