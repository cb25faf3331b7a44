"""Printing users' text, which is never markup and never drives the terminal."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from narrows.model.names import printable


def console() -> Console:
    """Into a pipe or a file, nothing is wrapped."""
    made = Console(highlight=False, soft_wrap=True)
    if not made.is_terminal:
        made.width = 10_000
    return made


def plain(text: str) -> Text:
    return Text(printable(text))


def table(words: list[str], figures: list[str], rows: Iterable[Sequence[str]]) -> Table:
    """The columns headed by `words`, then those headed by `figures`."""
    made = Table(box=None, pad_edge=False)
    for heading in words + figures:
        made.add_column(heading, justify="left" if heading in words else "right", overflow="fold")
    for row in rows:
        made.add_row(*map(plain, row))
    return made
