"""What the readers make of a body: a point per line, and a cell per tag or field.

Both are flat arrays, so lines of any mix of shapes cost the same. `lines` are 1-based line
numbers, `offsets` are where in the body a name starts, and `names` are numbers given by `Names`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self, TypeVar, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from narrows.formats.line_protocol import limits
from narrows.model.batch import ARROW_TYPES
from narrows.model.schema import ColumnType

Indices = NDArray[np.signedinteger[Any]]
Mask = NDArray[np.bool_]
Kind = Literal["tag"] | ColumnType


def arrow_type(kind: Kind) -> pa.DataType:
    return pa.string() if kind == "tag" else ARROW_TYPES[kind]


class Names:
    """Numbers the spellings of measurements, tags and fields."""

    def __init__(self) -> None:
        self.spellings: list[str] = []
        self._numbers: dict[str, int] = {}

    def number(self, spelling: str) -> int:
        number = self._numbers.get(spelling)
        if number is None:
            number = self._numbers[spelling] = len(self.spellings)
            self.spellings.append(spelling)
            limits.NAMES.check(len(self.spellings))
        return number


@dataclass(frozen=True)
class Points:
    lines: Indices
    offsets: Indices
    names: Indices
    micros: Indices
    nanos: Indices

    def take(self, rows: Indices) -> Self:
        return type(self)(*(array[rows] for array in vars(self).values()))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """All of `parts`, in line order."""
        if len(parts) == 1:
            return parts[0]
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return _in_line_order(cls(*map(np.concatenate, columns)))


@dataclass(frozen=True)
class Cells:
    """Cells of one kind."""

    kind: Kind
    lines: Indices
    offsets: Indices
    names: Indices
    values: pa.Array

    def take(self, cells: Indices) -> Self:
        places = self.lines[cells], self.offsets[cells], self.names[cells]
        return type(self)(self.kind, *places, self.values.take(cells))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """All of `parts`, in line order."""
        if len(parts) == 1:
            return parts[0]
        joined = cls(
            parts[0].kind,
            np.concatenate([part.lines for part in parts]),
            np.concatenate([part.offsets for part in parts]),
            np.concatenate([part.names for part in parts]),
            pa.concat_arrays([part.values for part in parts]),
        )
        return _in_line_order(joined)


_Part = TypeVar("_Part", bound=Points | Cells)


def _in_line_order(part: _Part) -> _Part:
    if (part.lines[1:] < part.lines[:-1]).any():
        return cast(_Part, part.take(np.argsort(part.lines, kind="stable")))
    return part


@dataclass(frozen=True)
class Reading:
    """One reader's share of a block of lines, in line order."""

    points: Points
    cells: list[Cells]
    columns: list[Cells] = field(default_factory=list)
    """Further cells that are sorted already: each part has one measurement and one name."""

    def without(self, lines: Indices) -> Self:
        if not len(lines):
            return self

        def others(part: Points | Cells) -> Indices:
            return np.flatnonzero(np.isin(part.lines, lines, invert=True, kind="table"))

        cells = [part.take(others(part)) for part in self.cells + self.columns]
        return type(self)(self.points.take(others(self.points)), cells)
