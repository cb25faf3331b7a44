"""One sheet of a workbook, spelled as text so that it is read just as a CSV export would be."""

import zipfile
import zlib
from collections.abc import Callable, Iterator
from datetime import timedelta
from itertools import chain, islice
from typing import IO
from xml.etree.ElementTree import ParseError
from xml.parsers.expat import ExpatError

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from narrows.formats.rows.cells import Cells, Notes, show, show_all
from narrows.formats.rows.csv_reader import Finder
from narrows.formats.rows.grid import Grid
from narrows.formats.rows.layout import SAMPLE_ROWS, Row, is_value
from narrows.importer.options import ImportOptions
from narrows.importer.workbook_size import check_size
from narrows.model.errors import BadInput

_CHUNK_CELLS = 1 << 17
_UNREADABLE = (
    CalamineError,
    ParseError,
    LookupError,  # XML that declares an unknown encoding.
    ValueError,  # Or one with several bytes to a letter.
    zipfile.BadZipFile,
    zlib.error,
    ExpatError,
    EOFError,
    OSError,
    RuntimeError,  # Encrypted, or compressed in an unknown way.
)


def load_sheet(content: IO[bytes], options: ImportOptions, notes: Notes) -> CalamineSheet:
    try:
        check_size(content, options.sheet)
        workbook = CalamineWorkbook.from_filelike(content)
        names = workbook.sheet_names
        if options.sheet is not None and options.sheet not in names:
            raise BadInput(f"There is no sheet {show(options.sheet)}, only {show_all(names)}.")
        sheets = map(workbook.get_sheet_by_name, [options.sheet] if options.sheet else names)
        filled = [sheet for sheet in sheets if sheet.height]
    except _UNREADABLE as error:
        raise BadInput(
            f"This is not a readable workbook: {show(str(error))}. Save it again as xlsx or CSV."
        ) from None
    if not filled:
        raise BadInput("The sheet is empty. Check the export that made it.")
    tables = filled if len(filled) == 1 else [sheet for sheet in filled if _holds_data(sheet)]
    if len(tables) != 1:
        choices = show_all(sheet.name for sheet in tables or filled)
        raise BadInput(f"Several sheets hold values: {choices}. Choose one with --sheet.")
    others = show_all(sheet.name for sheet in filled if sheet is not tables[0])
    skipped = f", and skipped {others}, where there is no table of values" if others else ""
    notes.decide(f"Read the sheet {show(tables[0].name)}{skipped}.")
    return tables[0]


def read_sheet(
    sheet: CalamineSheet,
    options: ImportOptions,
    notes: Notes,
    on_read: Callable[[float], None],
    find: Finder,
) -> Iterator[Cells]:
    rows = _rows(sheet)
    sample = list(islice(rows, SAMPLE_ROWS + (options.header_line or 0)))
    layout = find(sample, options)
    if layout is None:
        return
    grid = Grid(layout, options, notes)
    data = (row for row in chain(sample, rows) if row.line >= layout.first_line)
    while chunk := list(islice(data, max(1, _CHUNK_CELLS // sheet.width))):
        on_read(chunk[-1].line / (sheet.total_height + 1))
        yield grid.from_rows(chunk)


def _rows(sheet: CalamineSheet) -> Iterator[Row]:
    first_line = (sheet.start or (0, 0))[0] + 1
    for line, cells in enumerate(sheet.iter_rows(), 1):
        if line >= first_line:
            yield Row(line, line + 1, [_spell(cell) for cell in cells])


def _holds_data(sheet: CalamineSheet) -> bool:
    """A cover sheet has words, and perhaps one date or number."""
    rows = islice(_rows(sheet), SAMPLE_ROWS)
    return sum(is_value(cell) for row in rows for cell in row.filled) > 1


def _spell(cell: object) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")  # A sheet has one type of number.
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(cell.total_seconds(), 60)
        clock = f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
        return clock.removesuffix(".000")
    return str(cell)
