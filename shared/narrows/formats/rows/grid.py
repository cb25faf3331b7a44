"""Rows of text under a header, from CSV or a spreadsheet, made into cells."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from narrows.formats.rows.cells import Cells, Ints, Mask, Notes, Values, to_mask
from narrows.formats.rows.layout import FILLER, Layout, Row
from narrows.formats.rows.options import ReadOptions
from narrows.model.errors import BadInput

_NO_TEXT = pa.scalar(None, pa.string())
_EMPTY = pa.scalar("")


class Grid:
    """Trims cells, and drops empty rows, repeated headers and the lines that the user skips."""

    def __init__(self, layout: Layout, options: ReadOptions, notes: Notes) -> None:
        layout.check(options, notes)
        self._names = layout.names
        self._options = options
        self._notes = notes
        self._width = max((at + 1 for at, name in enumerate(layout.names) if name), default=1)

    def from_rows(self, rows: Sequence[Row]) -> Cells:
        rows = [row for row in rows if row.line not in self._options.skip_lines and row.filled]
        for row in rows:
            if not self._width <= len(row.cells) <= len(self._names):
                self._check_width(row)
        columns = zip_longest(*(row.cells[: len(self._names)] for row in rows), fillvalue="")
        lines = np.array([row.line for row in rows], np.int64)
        return self.from_columns([pa.array(column, pa.string()) for column in columns], lines)

    def fits(self, columns: Sequence[pa.Array]) -> bool:
        """Whether `from_columns` can take these without losing a value."""
        surplus = columns[len(self._names) :]
        return len(columns) >= self._width and all(_is_filler(c).all() for c in surplus)

    def from_columns(self, columns: Sequence[pa.Array], lines: Ints) -> Cells:
        named: dict[str, pa.Array] = {}
        keep = np.zeros(len(lines), bool)
        for position, (name, column) in enumerate(zip(self._names, columns, strict=False), 1):
            text = pc.utf8_trim_whitespace(column)
            empty = to_mask(pc.equal(text, _EMPTY)) if name else _is_filler(text)
            if self._options.skip_lines:
                empty = empty | np.isin(lines, list(self._options.skip_lines))
            if not name and empty.all():
                continue
            name = name or self._name_for(position, Values("", text, lines, "line"), ~empty)
            named[name] = pc.if_else(empty, _NO_TEXT, text) if empty.any() else text
            keep |= ~empty
        if self._options.is_file and len(named) > 1:
            keep &= ~self._repeats_header(named, len(lines))
        if not keep.all():
            named = {name: column.filter(keep) for name, column in named.items()}
        return Cells(named, lines[keep], untyped=True)

    def _name_for(self, position: int, values: Values, filled: Mask) -> str:
        name = f"column_{position}"
        if not self._options.is_file or name in self._names:
            spot = values.first(filled)
            raise BadInput(
                f"Column {position} has no name, but holds {spot}. Name it in the header.",
                line=spot.line,
                column=position,
            )
        self._notes.decide(f"Column {position} has no name, and is called {name!r}.")
        return name

    def _repeats_header(self, named: dict[str, pa.Array], count: int) -> Mask:
        """A logger writes its header again when it restarts."""
        repeats = np.ones(count, bool)
        for name in filter(None, self._names):
            repeats &= to_mask(pc.equal(named[name], name))
            if not repeats.any():
                return repeats
        self._notes.decide("Skipped the lines that repeat the header.")
        return repeats

    def _check_width(self, row: Row) -> None:
        count, expected = len(row.cells), len(self._names)
        column: str | int
        if count < self._width:
            column = next(filter(None, self._names[count:]))
            problem = f"column {column!r}: the line ends after {count} of {self._width} values."
        elif Row(row.line, row.next_line, row.cells[expected:]).filled:
            column = expected + 1
            problem = (
                f"column {column}: the line has {count} values, but the header has {expected}. "
                "A value that holds the separator, such as a decimal comma, needs quotes."
            )
        else:
            return
        remedy = self._options.remedy(
            file=f"Correct it, or give --skip-line {row.line}, --separator or --header-line.",
            body="Correct the line.",
        )
        raise BadInput(f"Line {row.line}, {problem} {remedy}", line=row.line, column=column)


def _is_filler(text: pa.Array) -> Mask:
    return to_mask(pc.match_substring_regex(text, FILLER))
