"""A file as a reference table. It is read whole, and typed as the tables route types a body."""

import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from narrows.formats.rows.cells import Cells, Notes
from narrows.formats.rows.layout import Layout, Row, find_layout
from narrows.formats.rows.options import ReadOptions
from narrows.formats.rows.table_columns import read_columns
from narrows.formats.rows.table_layout import find_table_layout
from narrows.formats.table_bodies import table_bytes
from narrows.importer.cell_file import CellFile
from narrows.importer.files import InputFile
from narrows.importer.options import ImportOptions
from narrows.model.errors import BadInput, TooLarge
from narrows.model.names import fold
from narrows.runtime.settings import Settings

# The site's own limit is a setting. This one only ends the reading of a file that is far too large.
MAX_READ_BYTES = 128 << 20

_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|totale):?", re.IGNORECASE)
_USUAL_LIMIT_BYTES = int(Settings.model_fields["max_table_bytes"].default)
_USUAL_LIMIT = f"a site takes {_USUAL_LIMIT_BYTES >> 20} MiB unless its max_table_bytes is raised"


def read_reference(path: Path, options: ImportOptions, notes: Notes) -> pa.Table:
    """A column without any value has Arrow's null type, so that the site keeps its former one."""
    # Nothing is added to a table later, so no line can be left for then.
    options = replace(options, last_line="keep")
    with closing(InputFile(path)) as file:
        if (kind := options.format or file.detect_format()) == "line-protocol":
            raise BadInput("Line protocol holds readings, not a table. Leave out --table.")
        source = CellFile(file, kind, options, notes, _find_layout)
        chunks = _gather(source, options)
    names = {fold(name): pa.null() for cells in chunks for name in cells.columns}
    if not names:
        raise BadInput("The file has no rows. To remove a table, use DELETE /v1/tables/{name}.")
    try:
        rows = read_columns(chunks, options, notes, assume_point=source.assume_point, before=names)
    except BadInput as error:
        if not chunks[0].untyped or error.facts.get("line") != (line := chunks[0].lines[0]):
            raise
        remedy = f"For a row of units or names, give --skip-line or --header-line {line}."
        raise BadInput(f"{error.detail} {remedy}") from error
    _warn_of_totals(chunks[-1], notes)
    if (size := table_bytes(rows)) > _USUAL_LIMIT_BYTES:
        notes.warn(f"The table takes {size / 2**20:.1f} MiB, and {_USUAL_LIMIT}.")
    return rows


def _gather(source: CellFile, options: ImportOptions) -> list[Cells]:
    chunks, size = [], 0
    seen: dict[str, None] = {}
    rows = 0
    for cells in source.chunks(options.text_columns):
        seen.update(dict.fromkeys(cells.columns))
        chunks.append(kept := _without_nulls(source.renamed(cells), options.nulls))
        rows += len(cells)
        size += table_bytes(pa.table(kept.columns))
        # JSON may leave most of its cells out.
        if max(size, 8 * rows * sum(not options.drops(name) for name in seen)) > MAX_READ_BYTES:
            raise TooLarge(
                f"The table is larger than the limit of {MAX_READ_BYTES >> 20} MiB that is read, "
                f"and {_USUAL_LIMIT}. Leave out rows or columns, or import it into a stream."
            )
    if chunks:
        source.check_named_columns(seen)
    return chunks


def _warn_of_totals(cells: Cells, notes: Notes) -> None:
    """Among readings such a row is refused for having no time. Here nothing else marks it."""
    for name in cells.columns if cells.untyped else ():
        if _TOTAL.fullmatch((last := cells.values(name).spot(len(cells) - 1)).value or ""):
            notes.warn(
                f"{last} looks like a row of totals. "
                f"It is kept unless you give --skip-line {last.line}."
            )


def _without_nulls(cells: Cells, nulls: Sequence[str]) -> Cells:
    """Before the columns are typed, so that a marker does not turn dates into text."""
    markers = pa.array(nulls, pa.string())
    blanked = {
        name: pc.if_else(pc.is_in(column, markers), None, column)
        for name, column in cells.columns.items()
        if nulls and pa.types.is_string(column.type)
    }
    return replace(cells, columns=cells.columns | blanked)


def _find_layout(sample: Sequence[Row], options: ReadOptions) -> Layout | None:
    if not options.header_line and not options.column_names:
        return find_table_layout(sample, options)
    layout = find_layout(sample, options)
    if layout and layout.header:  # In a table, a row of words is a row, and not units.
        return replace(layout, first_line=layout.header.next_line, units=())
    return layout
