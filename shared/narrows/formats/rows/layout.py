"""Where the table is, among the titles, export details and units that people put around it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, takewhile

from narrows.formats.rows.cells import Notes, check_distinct, too_many_columns
from narrows.formats.rows.options import ReadOptions
from narrows.formats.rows.time_text import looks_like
from narrows.formats.rows.values import MISSING_WORDS
from narrows.model.errors import BadInput
from narrows.model.names import MAX_COLUMNS, TIME, fold

SAMPLE_ROWS = 100
# In a header, counting those without a name.
MAX_POSITIONS = 2 * MAX_COLUMNS
TIME_NAMES = frozenset({TIME, "timestamp", "datetime", "date_time", "date", "ts", "epoch"})
FILLER = r"^[\s,;|]*$"

_NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?")
_FILLER = re.compile(FILLER)
_MAX_UNIT_ROWS = 3
_MAX_UNNAMED_AT_END = 8


@dataclass(frozen=True)
class Row:
    line: int
    """The line on which the row starts."""
    next_line: int
    cells: Sequence[str]

    @cached_property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if not _FILLER.match(cell)]

    @cached_property
    def names_time(self) -> bool:
        return any(fold(cell) in TIME_NAMES for cell in self.filled)

    @cached_property
    def has_values(self) -> bool:
        # Channels may be numbered: `time,1,2,3` is a header.
        if not self.names_time and any(map(_NUMBER.fullmatch, self.filled)):
            return True
        return any(map(looks_like, self.filled))


@dataclass(frozen=True)
class Layout:
    names: tuple[str, ...]
    """One for each position, empty where the header has none."""
    header: Row | None
    first_line: int
    """Where the rows start."""
    titles: tuple[Row, ...] = ()
    units: tuple[Row, ...] = ()

    def check(self, options: ReadOptions, notes: Notes) -> None:
        """Refuse a table that cannot be read as laid out, and note what is skipped."""
        if not self.names:
            remedy = options.remedy(
                file="Give --columns A,B,C, or --header-line if there is a header.",
                body="Put a line of column names first.",
            )
            raise BadInput(
                f"Line {self.first_line} holds values, and no column names come before it. "
                + remedy,
                line=self.first_line,
            )
        if self.units and not options.is_file:
            line = self.units[0].line
            raise BadInput(
                f"Line {line} has no values, and looks like a row of units. "
                "Remove it, or use narrows import.",
                line=line,
                column=next(filter(None, self.names), ""),
            )
        check_distinct(filter(None, self.names), line=self.header.line if self.header else 1)
        if len(self.names) > MAX_POSITIONS:
            raise too_many_columns(next(filter(None, reversed(self.names))))
        for rows, what in ((self.titles, "above the header"), (self.units, "as units")):
            if rows:
                first, last = rows[0].line, rows[-1].line
                span = f"line {first}" if first == last else f"lines {first} to {last}"
                notes.decide(f"Skipped {span} {what}.")


def is_value(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or looks_like(cell))


def find_layout(sample: Sequence[Row], options: ReadOptions) -> Layout | None:
    """The layout of a table that starts with `sample`. None if it is blank."""
    rows = [row for row in sample if row.line not in options.skip_lines and row.filled]
    if not rows:
        return None
    if options.column_names:
        return Layout(options.column_names, None, rows[0].line)
    toa5_header = _toa5_header(rows)
    at = toa5_header if toa5_header and not options.header_line else _find_header(rows, options)
    if at is None:
        return Layout((), None, rows[0].line)
    header, below = rows[at], rows[at + 1 :]
    if toa5_header:  # Units, and then the kind of aggregation.
        units = list(takewhile(lambda row: not any(map(looks_like, row.filled)), below[:2]))
    else:
        units = _unit_rows(below)
    first_line = (units[-1] if units else header).next_line
    return Layout(names_in(header), header, first_line, tuple(rows[:at]), tuple(units))


def names_in(header: Row) -> tuple[str, ...]:
    names = tuple("" if _FILLER.match(cell) else cell.strip() for cell in header.cells)
    named = max(at for at, name in enumerate(names, 1) if name)
    return names[: named + _MAX_UNNAMED_AT_END]


def _toa5_header(rows: Sequence[Row]) -> int | None:
    """Campbell loggers put a line about themselves above the header."""
    for at, (above, row) in enumerate(pairwise(rows), 1):
        if above.filled[0] == "TOA5" and row.names_time:
            return at
        if above.names_time and not above.has_values:
            break
    return None


def _find_header(rows: Sequence[Row], options: ReadOptions) -> int | None:
    if options.header_line:
        for at, row in enumerate(rows):
            if row.line == options.header_line:
                return at
        raise BadInput(f"Line {options.header_line} is empty or absent. Correct --header-line.")

    wanted = {fold(name) for name in options.time_columns}

    def merit(at: int) -> float:
        names = {fold(cell) for cell in rows[at].filled}
        return len(names) + (1.5 if rows[at].names_time or names & wanted else 0)

    labels = [at for at in range(_first_data_row(rows)) if not rows[at].has_values]
    best = max(labels, key=merit, default=None)
    # A body's sender is not told what was skipped, so without a time column to mark the header,
    # only what is plainly a title may go.
    if best and not options.is_file and not rows[best].names_time:
        plain = next((at for at in range(best) if len(rows[at].filled) > 1), best)
        best = plain if len(rows[best].filled) > 1 else 0
        return None if rows[best].has_values else best
    return best


def _first_data_row(rows: Sequence[Row]) -> int:
    """Export details such as `Interval,10` hold values too, but start with a label."""
    for at, row in enumerate(rows):
        if row.has_values and len(row.filled) > 1 and is_value(row.filled[0]):
            return at
    width = max(len(row.filled) for row in rows)
    seen_labels = False
    for at, row in enumerate(rows):
        if row.has_values and len(row.filled) == width and (seen_labels or width != 2):
            return at
        seen_labels |= not row.has_values and len(row.filled) == width
    return len(rows)


def _unit_rows(below: Sequence[Row]) -> list[Row]:
    """The rows under the header that have words where the first row of data has numbers."""
    for count, data in enumerate(below[: _MAX_UNIT_ROWS + 1]):
        if data.has_values:
            units = list(below[:count])
            return units if all(_labels_numbers(row, data) for row in units) else []
    return []


def _labels_numbers(row: Row, data: Row) -> bool:
    return any(
        _NUMBER.fullmatch(value.strip()) and fold(label.strip()) not in ("", *MISSING_WORDS)
        for label, value in zip(row.cells, data.cells, strict=False)
    )
