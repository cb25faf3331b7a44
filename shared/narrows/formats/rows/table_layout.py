"""Where the header of a reference table is.

No time marks its header, and its rows may be all words, like the header itself. So the first row
is the header, unless it is plainly a title.
"""

from collections.abc import Sequence

from narrows.formats.rows.layout import Layout, Row, is_value, names_in
from narrows.formats.rows.options import ReadOptions

# Export details such as `Exported,2024-01-31` take two cells.
_DETAIL_CELLS = 2


def find_table_layout(sample: Sequence[Row], options: ReadOptions) -> Layout | None:
    """The layout of a table that starts with `sample`. None if it is blank."""
    rows = [row for row in sample if row.line not in options.skip_lines and row.filled]
    if not rows:
        return None
    at = _below_titles(rows)
    header = rows[at]
    if header.has_values:
        return Layout((), None, header.line)
    return Layout(names_in(header), header, header.next_line, tuple(rows[:at]))


def _below_titles(rows: Sequence[Row]) -> int:
    for most in (_DETAIL_CELLS, 1):
        at = next((at for at, row in enumerate(rows) if _reach(row) > most), 0)
        if not at:
            continue
        header, below = rows[at], rows[at + 1 :]
        set_apart = rows[at - 1].next_line < header.line
        # One stray separator in a list of names makes no header.
        heads_rows = 2 * sum(len(row.cells) > most for row in below) > len(below)
        titled = set_apart or all(map(_is_title, rows[:at]))
        if titled and not header.has_values and (heads_rows or (set_apart and not below)):
            return at
    return 0


def _reach(row: Row) -> int:
    """The cells up to the last that is filled."""
    return max(at for at, name in enumerate(names_in(row), 1) if name)


def _is_title(row: Row) -> bool:
    first, *rest = row.filled
    return not rest or first.endswith(":") or first.startswith("#") or is_value(rest[0])
