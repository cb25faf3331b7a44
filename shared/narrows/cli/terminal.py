"""Printing users' text, which is never markup and never drives the terminal."""

from rich.console import Console
from rich.text import Text


def console() -> Console:
    """Into a pipe or a file, nothing is wrapped."""
    made = Console(highlight=False, soft_wrap=True)
    if not made.is_terminal:
        made.width = 10_000
    return made


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def plain(text: str) -> Text:
    return Text(printable(text))
