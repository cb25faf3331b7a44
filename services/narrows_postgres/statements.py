"""Cuts a client's text into statements, and those into tokens. DuckDB does the parsing."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from narrows_postgres.errors import Refusal, State

_LETTER = r"A-Za-z_\x80-\U0010ffff"
_ESCAPED = r"'(?:[^'\\]|\\.|'')*+'"
_TOKEN = re.compile(
    rf"""(?P<space>\s+|--[^\n\r]*)
    |(?P<comment>/\*)
    |(?P<string>[eE]{_ESCAPED}(?:[ \t]*[\n\r]\s*{_ESCAPED})*|'(?:[^']|'')*+'
        |\$(?P<tag>(?:[{_LETTER}][{_LETTER}0-9]*)?)\$.*?\$(?P=tag)\$)
    |(?P<name>"(?:[^"]|"")*+")
    |(?P<unclosed>[eE]?'|"|\$(?:[{_LETTER}][{_LETTER}0-9]*)?\$)
    |(?P<word>[{_LETTER}][{_LETTER}0-9$]*)
    |(?P<number>[0-9]+(?:\.[0-9]*)?|\.[0-9]+)
    |(?P<parameter>\$[0-9]{{1,5}})
    |(?P<sign>::|[<>!]=|<>|.)""",
    re.X | re.S,
)
_COMMENT_EDGE = re.compile(r"/\*|\*/")


class Token(NamedTuple):
    kind: str
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def value(self) -> str:
        """A word in lower case, or what is inside plain quotes."""
        if (quote := self.text[0]) in "'\"":
            return self.text[1:-1].replace(quote * 2, quote)
        return self.text.lower() if self.kind == "word" else self.text


class Edit(NamedTuple):
    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Statement:
    source: str
    """All that the client sent with it."""
    tokens: tuple[Token, ...]

    @cached_property
    def words(self) -> tuple[str, ...]:
        """Each token, with words in lower case. What is quoted keeps its quotes."""
        return tuple(t.text.lower() if t.kind == "word" else t.text for t in self.tokens)

    @cached_property
    def parameter_count(self) -> int:
        return max((int(t.text[1:]) for t in self.tokens if t.kind == "parameter"), default=0)

    @property
    def size(self) -> int:
        """About its memory."""
        return 200 * len(self.tokens)

    def word(self, place: int) -> str:
        """Empty beyond either end."""
        return self.words[place] if 0 <= place < len(self.words) else ""

    def blank(self, first: int, last: int) -> Edit:
        """Leaves out those tokens, and keeps the places of the rest."""
        start, end = self.tokens[first].start, self.tokens[last].end
        return Edit(start, end, " " * (end - start))

    def edited(self, edits: Iterable[Edit]) -> str:
        parts, at = [], self.tokens[0].start
        for edit in sorted(edits):
            if edit.start >= at:
                parts += [self.source[at : edit.start], edit.text]
                at = edit.end
        return "".join([*parts, self.source[at : self.tokens[-1].end]])


def split(text: str) -> list[Statement]:
    """Without those that are empty."""
    groups: list[list[Token]] = [[]]
    for token in _tokens(text):
        if token.text == ";":
            groups.append([])
        else:
            groups[-1].append(token)
    return [Statement(text, tuple(tokens)) for tokens in groups if tokens]


def _tokens(text: str) -> Iterator[Token]:
    at = 0
    while found := _TOKEN.match(text, at):
        kind, at = str(found.lastgroup), found.end()
        if kind == "comment":
            at = _after_comment(text, found.start())
        elif kind == "unclosed":
            raise Refusal(State.SYNTAX, "A quote is not closed.", P=str(found.start() + 1))
        elif kind != "space":
            yield Token(kind, found[0], found.start())


def _after_comment(text: str, start: int) -> int:
    """Comments nest."""
    depth = 0
    for edge in _COMMENT_EDGE.finditer(text, start):
        if not (depth := depth + (1 if edge[0] == "/*" else -1)):
            return edge.end()
    raise Refusal(State.SYNTAX, "A comment is not closed.", P=str(start + 1))
