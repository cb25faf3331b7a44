"""Printing users' text, which is never markup and never drives the terminal."""

from rich.console import Console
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
