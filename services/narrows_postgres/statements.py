"""Cuts a client's text into statements, and edits them by their tokens. DuckDB does the parsing."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from narrows.formats.sql_text import Token, tokens
from narrows_postgres.errors import Refusal, State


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
    for token in tokens(text):
        if token.kind == "unclosed":
            raise Refusal(State.SYNTAX, "A quote or comment is not closed.", P=str(token.start + 1))
        if token.text == ";":
            groups.append([])
        else:
            groups[-1].append(token)
    return [Statement(text, tuple(group)) for group in groups if group]
