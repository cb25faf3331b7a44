"""CSV with any of the usual separators.

Arrow reads each block that has one row to a line and plain quoting. Any other block goes to
Python's strict reader, because Arrow lets a stray quote swallow the lines after it.
"""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from narrows.formats.rows.cells import Cells, Notes
from narrows.formats.rows.grid import Grid
from narrows.formats.rows.layout import (
    MAX_POSITIONS,
    SAMPLE_ROWS,
    Layout,
    Row,
    find_layout,
    is_value,
)
from narrows.formats.rows.options import ReadOptions
from narrows.formats.rows.text import (
    CUT_CHARACTER,
    MAX_ROW_CHARS,
    Readable,
    count_lines,
    held_back,
    line_blocks,
)
from narrows.formats.rows.time_text import looks_like
from narrows.model.errors import BadInput

SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}

Finder = Callable[[Sequence[Row], ReadOptions], Layout | None]

_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t]*[\r\n]', re.IGNORECASE)
_ALL_TEXT = arrow_csv.ConvertOptions(default_column_type=pa.string(), check_utf8=False)
_SCORED_ROWS = 5
# So many values must agree on a shape before a shorter one counts as cut.
_WITNESSES = 10

csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))


class CsvReader:
    """Reads the header at once, and then iterates over the rows, once.

    With `tabs`, a tab in the first lines makes it the separator.
    """

    def __init__(
        self,
        source: Readable,
        options: ReadOptions,
        notes: Notes,
        *,
        tabs: bool,
        find: Finder = find_layout,
    ) -> None:
        self._options = options
        self._notes = notes
        blocks = line_blocks(source, options)
        head = list(islice(blocks, 2))
        self._blocks = chain(head, blocks)
        if tabs and not options.separator and any("\t" in block for block in head):
            options = replace(options, separator="\t")
        self.separator, self._layout = _find_separator("".join(head), options, find)
        self._line = 1
        self.names = self._layout.names if self._layout else ()
        self.header_line = self._layout.header.line if self._layout and self._layout.header else 1
        if self._layout:
            notes.decide(f"Values are separated by {_describe(self.separator)}.")
            self._grid = Grid(self._layout, options, notes)

    def __iter__(self) -> Iterator[Cells]:
        if self._layout is None:
            return
        rest, previous = "", None
        for block in self._blocks:
            text = rest + self._below_header(block, self._layout.first_line)
            if text and not text.endswith(("\n", "\r")):
                yield from self._last_line(text, previous)
                return
            cells, rest = self._read(text, final=len(text) > MAX_ROW_CHARS + (2 << 20))
            if len(cells):
                previous = cells
                yield cells
        if rest:
            yield self._read(rest, final=True)[0]

    def _below_header(self, block: str, first_line: int) -> str:
        if self._line >= first_line:
            return block
        skipped = list(islice(_lines(block), first_line - self._line))
        self._line += len(skipped)
        return block[sum(map(len, skipped)) :]

    def _read(self, text: str, *, final: bool) -> tuple[Cells, str]:
        """The whole rows in `text`, and the start of a row whose quotes are still open."""
        first, count = self._line, count_lines(text)
        columns = _read_plain(text, count, self.separator)
        if columns and self._grid.fits(columns):
            self._line += count
            return self._grid.from_columns(columns, np.arange(first, first + count)), ""
        rows: list[Row] = []
        try:
            for row in _split(text, self.separator, first, strict=True):
                rows.append(row)
                self._line = row.next_line
        except csv.Error as error:
            if final or "unexpected end" not in str(error):
                self._grid.from_rows(rows)  # An earlier fault is named first.
                raise self._bad_quotes(text, first) from None
        rest = "".join(islice(_lines(text), self._line - first, None))
        return self._grid.from_rows(rows), rest

    def _bad_quotes(self, text: str, first: int) -> BadInput:
        line = next(islice(_lines(text), self._line - first, None), "")
        whole = rf' *+(?:"(?:[^"]|"")*+"|(?!")[^{re.escape(self.separator)}]*+)'
        value = re.compile(whole + re.escape(self.separator))
        at = position = 0
        while match := value.match(line, at):
            at, position = match.end(), position + 1
        column = self.names[position] if position < len(self.names) else position + 1
        return BadInput(
            f"Line {self._line}, column {column!r}: a quote is not closed, or text follows the "
            'closing quote. Write a quote inside a quoted value as "".',
            line=self._line,
            column=column,
        )

    def _last_line(self, text: str, previous: Cells | None) -> Iterator[Cells]:
        line = self._line
        if not self._options.is_file or self._options.last_line == "keep":
            yield replace(self._read(text + "\n", final=True)[0], unterminated=True)
            return
        try:
            cells = self._read(text + "\n", final=True)[0]
        except BadInput:
            if count_lines(text):  # An open quote has swallowed whole lines.
                raise
            self._notes.warn(held_back(line))
            return
        if not len(cells):
            return
        if self._options.last_line == "hold" or _looks_cut(text, cells, previous):
            self._notes.warn(held_back(line))
        else:
            self._notes.decide(f"Line {line} has no line end, and is taken as whole.")
            yield replace(cells, unterminated=True)


def _describe(separator: str) -> str:
    return SEPARATORS.get(separator, repr(separator))


def _lines(text: str) -> Iterator[str]:
    return io.StringIO(text, newline="")


def _split(text: str, separator: str, line: int, *, strict: bool) -> Iterator[Row]:
    reader = csv.reader(_lines(text), delimiter=separator, skipinitialspace=True, strict=strict)
    first = line
    for cells in reader:
        row = Row(line, first + reader.line_num, cells)
        line = row.next_line
        yield row


def _read_plain(text: str, line_count: int, separator: str) -> list[pa.Array] | None:
    if separator == " " or not line_count:
        return None
    # Arrow makes each empty line as wide as the first, which could take any amount of memory.
    width = text.count(separator, 0, min(at for end in "\r\n" if (at := text.find(end)) >= 0))
    if width > MAX_POSITIONS or width * line_count > 2 * len(text):
        return None
    data = text.encode()
    if '"' in text:
        mark = f"\\x{ord(separator):02x}"
        value = rf'(?:"(?:[^"\r\n]|"")*"|[^"{mark}\r\n]*)'
        plain = rf"\A(?:{value}[{mark}\r\n])*\z"
        if not pc.match_substring_regex(pa.scalar(data), plain).as_py():
            return None
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, autogenerate_column_names=True
            ),
            arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            _ALL_TEXT,
        )
    except pa.ArrowInvalid:
        return None
    return [c.combine_chunks() for c in table.columns] if len(table) == line_count else None


def _find_separator(text: str, options: ReadOptions, find: Finder) -> tuple[str, Layout | None]:
    """The separator under which the rows below the header fall into most numbers and times."""
    head = "".join(islice(_lines(text), SAMPLE_ROWS + (options.header_line or 0)))
    stated = _SEPARATOR_LINE.match(head)
    if stated and stated[1] in SEPARATORS:
        options = replace(
            options, separator=options.separator or stated[1], skip_lines=options.skip_lines | {1}
        )
    candidates = [options.separator] if options.separator else [s for s in SEPARATORS if s in head]
    found = []
    for separator in candidates or [","]:
        try:
            rows = list(_split(head, separator, 1, strict=False))
        except csv.Error as error:
            raise BadInput(f"The first lines are not CSV: {error}.", line=1) from None
        layout = find(rows, options)
        merit = _merit(rows, layout) if len(candidates) > 1 else ()
        found.append((merit, separator, layout))
    _, separator, layout = max(found, key=lambda candidate: candidate[0])
    return separator, layout


def _merit(rows: Sequence[Row], layout: Layout | None) -> tuple[int, ...]:
    if layout is None:
        return ()
    data = [row for row in rows if row.line >= layout.first_line and row.cells][:_SCORED_ROWS]
    values = sum(is_value(cell) for row in data for cell in row.filled)
    fitting = sum(len(row.cells) == len(layout.names) for row in data)
    return (len(layout.names) != 1, values, fitting, -len(layout.titles), len(layout.names))


def _looks_cut(text: str, last: Cells, previous: Cells | None) -> bool:
    """Whether a row's last value is only the start of what its column usually holds."""
    if text.endswith(CUT_CHARACTER):
        return True
    name = next(reversed(last.columns))
    if text.endswith('"') or previous is None or name not in previous.columns:
        return False
    value = last.columns[name][-1].as_py() or ""
    earlier = [cell or "" for cell in previous.columns[name][-1000:].to_pylist()]
    if all(map(is_value, earlier)) and re.fullmatch(r"[-+]?|.*\d[-+.,:eE]+", value):
        return True
    if len(earlier) < _WITNESSES and not looks_like(earlier[-1]):
        return False
    shape, shapes = _shape(value), set(map(_shape, earlier))
    return shape not in shapes and any(other.startswith(shape) for other in shapes)


def _shape(value: str) -> str:
    return re.sub(r"\d", "9", re.sub(r"^[-+]?\d+", "0", value))
