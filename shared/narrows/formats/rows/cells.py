"""A chunk of a table whose values know where they came from."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from narrows.model.errors import BadInput, TooLarge
from narrows.model.names import MAX_COLUMNS, fold

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

_SHOWN_CHARS = 60


@dataclass(frozen=True)
class Spot:
    """One cell, kept as evidence."""

    unit: str
    line: int
    column: str
    value: Any

    def __str__(self) -> str:
        return f"{show(self.value)} on {self.unit} {self.line}"

    def refuse(self, problem: str, kind: type[BadInput] = BadInput) -> BadInput:
        """The error for this cell. `problem` continues a sentence that starts with its value."""
        place = f"{self.unit.capitalize()} {self.line}, column {show(self.column)}"
        return kind(f"{place}: {show(self.value)} {problem}", line=self.line, column=self.column)


@dataclass(frozen=True)
class Values:
    """Some of one column's cells."""

    name: str
    array: pa.Array
    lines: Ints
    unit: str

    def spot(self, index: int) -> Spot:
        cell = self.array.slice(index, 1)
        if pa.types.is_temporal(cell.type):  # Python's dates cannot hold all of Arrow's.
            cell = cell.view(pa.int64() if cell.type.bit_width == 64 else pa.int32())
        return Spot(self.unit, int(self.lines[index]), self.name, cell[0].as_py())

    def first(self, mask: Mask) -> Spot:
        return self.spot(int(mask.argmax()))

    def where(self, mask: Mask) -> Self:
        return replace(self, array=self.array.filter(mask), lines=self.lines[mask])

    def present(self) -> Self:
        return self.where(to_mask(self.array.is_valid())) if self.array.null_count else self

    def holding(self, array: pa.Array) -> Self:
        return replace(self, array=array)

    def convert(self, function: Callable[[pa.Array], pa.Array], problem: str) -> pa.Array:
        """Apply an Arrow function, or refuse the first cell on which it fails."""
        try:
            return function(self.array)
        except pa.ArrowInvalid:
            low, high = 0, len(self.array)
        while high - low > 1:
            middle = (low + high) // 2
            try:
                function(self.array[low:middle])
                low = middle
            except pa.ArrowInvalid:
                high = middle
        raise self.spot(low).refuse(problem)


@dataclass(frozen=True)
class Cells:
    """Consecutive rows. A column that is absent from one chunk is empty there."""

    columns: dict[str, pa.Array]
    lines: Ints
    unit: str = "line"
    untyped: bool = False
    """Every value is text that may spell a number, as in CSV."""
    unterminated: bool = False
    """The last row may yet grow: no line end follows it."""

    def __len__(self) -> int:
        return len(self.lines)

    def values(self, name: str) -> Values:
        array = self.columns[name] if name in self.columns else pa.nulls(len(self))
        return Values(name, array, self.lines, self.unit)


@dataclass
class Notes:
    """What was decided about an input, and what looks wrong with it."""

    decisions: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def decide(self, text: str) -> None:
        if text not in self.decisions:
            self.decisions.append(text)

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)


def show(value: Any) -> str:
    """A user's value for a message: short, and with control characters escaped."""
    if value is None:
        return "an empty value"
    text = repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= _SHOWN_CHARS else f"{text[:_SHOWN_CHARS]}..."


def show_all(names: Iterable[str], most: int = 8) -> str:
    shown = [show(name) for name in names]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def to_mask(flags: pa.Array) -> Mask:
    """Arrow booleans for numpy. NULL is false."""
    filled = flags.fill_null(False) if flags.null_count else flags
    return np.asarray(filled.to_numpy(zero_copy_only=False))


def text_bytes(text: pa.Array) -> memoryview:
    """The values of a string array, end to end."""
    _, offsets, data = text.buffers()
    if data is None or not len(text):
        return memoryview(b"")
    ends = np.frombuffer(offsets, np.int32, len(text) + 1, text.offset * 4)
    return memoryview(data)[ends[0] : ends[-1]]


def check_distinct(names: Iterable[str], **facts: int) -> None:
    """Refuse names that repeat, in any letter case, and more names than a stream can have."""
    seen: dict[str, str] = {}
    for name in names:
        if (other := seen.get(fold(name))) is not None:
            problem = (
                f"The column {show(name)} appears twice"
                if other == name
                else f"The columns {show(other)} and {show(name)} differ only in case"
            )
            place = f" on line {facts['line']}" if facts else ""
            raise BadInput(f"{problem}{place}. Rename one.", column=name, **facts)
        seen[fold(name)] = name
        # A date, a clock and `_nanos` do not count; the decoder checks the exact number.
        if len(seen) > MAX_COLUMNS + 3:
            raise too_many_columns(name)


def too_many_columns(name: str) -> BadInput:
    return BadInput(
        f"The column {show(name)} is past the limit of {MAX_COLUMNS} columns in a stream. "
        "Split the columns over several streams.",
        column=name,
    )


class Budget:
    """Counts the memory that decoded rows take, ahead of taking it."""

    CELL_BYTES = 8

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self._spent = 0

    def check(self, size: int) -> None:
        if size > self.max_bytes:
            raise TooLarge(
                f"The rows would take more than the limit of {self.max_bytes} bytes once decoded. "
                "Send fewer at a time."
            )

    def check_cells(self, rows: int, columns: int) -> None:
        self.check(rows * max(columns, 1) * self.CELL_BYTES)

    def spend(self, size: int) -> None:
        self._spent += size
        self.check(self._spent)
