"""What a file holds for one stream, and what in it deserves a warning."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from narrows.formats.rows.cells import Notes, show, show_all
from narrows.importer.pieces import Piece
from narrows.model.batch import column_type
from narrows.model.names import NANOS, TIME, fold
from narrows.model.schema import NUMBERS, ColumnType

PREVIEW_ROWS = 3
MAX_TAG_VALUES = 100

# What loggers write for "no reading": rows of nines, and the ends of 16-bit integers.
_NINES = (99, 99.9, 99.99, 999, 999.9, 999.99, 6999, 7999, 9999, 9999.9, 99999, 999999)
_MARKERS = np.array([*(-n for n in _NINES), *_NINES[3:], -200, -32768, -32767, 32767, 65535])
# A marker counts when it lies beyond all other values, by this share of its own size.
_APART = 0.1


@dataclass
class _Numbers:
    markers: Counter[float] = field(default_factory=Counter)
    least: float = np.inf
    most: float = -np.inf

    def add(self, column: pa.ChunkedArray) -> None:
        values = column.drop_null().to_numpy()
        marked = np.isin(values, _MARKERS)
        found, counts = np.unique(values[marked], return_counts=True)
        self.markers.update(dict(zip(found.tolist(), counts.tolist(), strict=True)))
        if len(others := values[~marked & np.isfinite(values)]):
            self.least = min(self.least, float(others.min()))
            self.most = max(self.most, float(others.max()))

    def suspects(self) -> dict[float, int]:
        return {
            marker: count
            for marker, count in self.markers.items()
            if (self.least - marker if marker < 0 else marker - self.most) > abs(marker) * _APART
        }


@dataclass
class TagValues:
    rows: int = 0
    """How many have the tag."""
    values: set[str] | None = field(default_factory=set)
    """None once there are more than MAX_TAG_VALUES."""

    def add(self, column: pa.ChunkedArray) -> None:
        self.rows += len(column) - column.null_count
        if self.values is not None:
            self.values.update(column.unique().drop_null()[: MAX_TAG_VALUES + 1].to_pylist())
            if len(self.values) > MAX_TAG_VALUES:
                self.values = None


class Summary:
    def __init__(self, first: Piece, *, stamped: bool, flags: dict[str, int]) -> None:
        self.flags = flags
        """As `ImportOptions.value_flags` gives them."""
        self.stamped = stamped
        """The rows have the time of the import."""
        self.stream = first.batch.stream
        self.rows = 0
        self.first_us = self.earliest_us = self.latest_us = int(first.batch.table[TIME][0].value)
        self.types: dict[str, ColumnType] = {}
        self.tags: set[str] = set()
        self.tag_values: dict[str, TagValues] = {}
        """By the tag's folded name."""
        self.examples: dict[str, list[pa.Scalar]] = {}
        """Each column's first values."""
        self._numbers: dict[str, _Numbers] = {}
        self._previous: tuple[int, list[str | None]] | None = None
        self._steps_back = 0
        self._first_step_line = 0

    def add(self, piece: Piece) -> None:
        table = piece.batch.table
        micros = table[TIME].cast(pa.int64()).to_numpy()
        self.rows += len(table)
        self.earliest_us = min(self.earliest_us, int(micros.min()))
        self.latest_us = max(self.latest_us, int(micros.max()))
        self.tags.update(piece.batch.tags)
        for name, column in zip(table.column_names, table.columns, strict=True):
            if name == NANOS:
                continue
            self.types[name] = column_type(column.type)
            examples = self.examples.setdefault(name, [])
            if wanted := min(PREVIEW_ROWS - len(examples), len(column)):
                examples.extend(column.take(np.arange(wanted)))
            if name in piece.batch.tags:
                self.tag_values.setdefault(fold(name), TagValues()).add(column.cast(pa.string()))
            if self.types[name] in NUMBERS:
                self._numbers.setdefault(name, _Numbers()).add(column)

        # Time may restart where another series begins.
        back = np.diff(micros, prepend=micros[0]) < 0
        tags = [table[tag].cast(pa.string()).fill_null("") for tag in piece.batch.tags]
        for tag in tags:
            back[1:] &= pc.equal(tag[1:], tag[:-1]).to_numpy()
        if self._previous and self._previous[1] == [tag[0].as_py() for tag in tags]:
            back[0] = micros[0] < self._previous[0]
        self._previous = (int(micros[-1]), [tag[-1].as_py() for tag in tags])
        if back.any():
            self._first_step_line = self._first_step_line or int(piece.lines[back.argmax()])
            self._steps_back += int(back.sum())

    def warn(self, notes: Notes, *, of_markers: bool) -> None:
        if self._steps_back:
            times = "once" if self._steps_back == 1 else f"{self._steps_back:,} times"
            notes.warn(
                f"Time steps back {times} in {show(self.stream)}, first on line "
                f"{self._first_step_line}. The rows keep their times as written."
            )
        suspects: dict[float, dict[str, int]] = {}
        for name, numbers in self._numbers.items() if of_markers else ():
            for marker, count in numbers.suspects().items():
                suspects.setdefault(marker, {})[name] = count
        for marker, counts in suspects.items():
            total = sum(counts.values())
            notes.warn(
                f"{marker:g} looks like a missing-value marker, in {total:,} "
                f"{'cell' if total == 1 else 'cells'} of {show_all(counts, 3)}. "
                f"It is kept as a number unless you give --null {marker:g}."
            )
