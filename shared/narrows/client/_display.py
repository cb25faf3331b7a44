"""The first rows of an answer, for a terminal or a notebook. Data never becomes markup."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING

from narrows.model.wording import counted

if TYPE_CHECKING:
    import pyarrow as pa

_ROWS = 10
_COLUMNS = 30
_CHARACTERS = 60


def as_text(table: "pa.Table", remarks: Sequence[str]) -> str:
    grid = _grid(table)
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in grid)
    return "\n".join([*map(_printable, remarks), *lines, _size(table)])


def as_html(table: "pa.Table", remarks: Sequence[str]) -> str:
    def tagged(tag: str, texts: Iterable[str]) -> str:
        return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)

    names, *rows = _grid(table)
    banners = "".join(f'<p role="alert">{tagged("strong", [text])}</p>' for text in remarks)
    body = "".join(f"<tr>{tagged('td', row)}</tr>" for row in rows)
    # The classes keep MathJax, old and new, from reading dollar signs as formulas.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore">{banners}<table><thead><tr>'
        f"{tagged('th', names)}</tr></thead><tbody>{body}</tbody></table>"
        f"<p>{_size(table)}</p></div>"
    )


def _grid(table: "pa.Table") -> list[list[str]]:
    """The names, and then each row."""
    from narrows.client._types import everyday

    head = everyday(table.slice(0, _ROWS)).columns[:_COLUMNS]
    columns = (
        [name, *map(_shown, one)] for name, one in zip(table.column_names, head, strict=False)
    )
    return [list(map(_shortened, row)) for row in zip(*columns, strict=True)]


def _shown(value: "pa.Scalar") -> str:
    try:
        return str(value.as_py()) if value.is_valid else "NULL"
    except (OverflowError, ValueError):  # Such as the time 'infinity'
        return "(out of Python's range)"


def _shortened(text: str) -> str:
    return _printable(text if len(text) <= _CHARACTERS else f"{text[: _CHARACTERS - 1]}…")


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)[1:-1]


def _size(table: "pa.Table") -> str:
    rows, columns = table.shape
    size = f"{counted(rows, 'row')}, {counted(columns, 'column')}"
    return f"{size}; only the first are shown" if rows > _ROWS or columns > _COLUMNS else size
