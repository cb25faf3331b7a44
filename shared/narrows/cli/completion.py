"""What may be typed next in a query. Pure: it is given the names."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, takewhile

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from narrows.cli.statements import Token, tokens
from narrows.model.names import fold, printable, sql_name

MAX_OFFERS = 200

_KEYWORDS = """
    ALL AND ANTI AS ASC ASOF AT BETWEEN BY CASE CAST CROSS CUBE CURRENT DATE DAY DESC DESCRIBE
    DISTINCT ELSE END EXCEPT EXCLUDE EXISTS EXPLAIN FALSE FILTER FOLLOWING FROM FULL GROUP HAVING
    HOUR ILIKE IN INNER INTERSECT INTERVAL IS JOIN LEFT LIKE LIMIT MINUTE MONTH NOT NULL NULLS
    OFFSET ON OR ORDER OVER PARTITION PIVOT PRECEDING QUALIFY RANGE RECURSIVE RIGHT ROLLUP ROW ROWS
    SECOND SELECT SEMI SHOW TABLES THEN TIMESTAMP TIMESTAMPTZ TRUE UNBOUNDED UNION UNPIVOT USING
    VALUES WEEK WHEN WHERE WINDOW WITH YEAR ZONE
"""
_BEFORE_A_TABLE = ("from", "join", "describe")
_NAMES = ("word", "quoted", "open_quoted")
_PLAIN = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


@dataclass(frozen=True)
class Table:
    name: str
    kind: str
    columns: Mapping[str, str]
    """Their types, by name."""


@dataclass(frozen=True)
class Names:
    functions: Sequence[str] = ()
    reserved: frozenset[str] = frozenset()
    """The words that are a name only in quotes."""
    tables: Mapping[str, Table] = field(default_factory=dict)
    """By folded name."""


class SqlCompleter(Completer):
    def __init__(self, names: Callable[[], Names]) -> None:
        self._names = names

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterator[Completion]:
        before = list(tokens(document.text_before_cursor))
        typed = Token("word", document.cursor_position, "")
        if before and before[-1].end == typed.start:
            if before[-1].kind in _NAMES:
                typed = before.pop()
            elif before[-1].kind != "sign":
                return
        # The cursor may be inside quotes that are closed already.
        rest = document.text_after_cursor
        if typed.kind == "open_quoted" and rest.startswith('"'):
            return
        before = _up_to_semicolon(before[::-1])[::-1]
        if not (typed.text or event.completion_requested or (before and before[-1].text == ".")):
            return
        offers = _offers(self._names(), before, typed, _up_to_semicolon(list(tokens(rest))))
        for text, meaning in islice(offers, MAX_OFFERS):
            yield Completion(text, -len(typed.text), display_meta=printable(meaning))


def _up_to_semicolon(some: Sequence[Token]) -> list[Token]:
    return [one for one in takewhile(lambda one: one.text != ";", some) if one.kind != "comment"]


def _offers(
    names: Names, before: Sequence[Token], typed: Token, after: Sequence[Token]
) -> Iterator[tuple[str, str]]:
    """Each text to insert, and what it is."""
    start, previous = fold(typed.name), fold(before[-1].text) if before else ""
    used = _tables_in([*before, *after], names.tables)

    def named(meanings: Mapping[str, str]) -> Iterator[tuple[str, str]]:
        for name, meaning in meanings.items():
            # Whatever is inserted is shown, and must not drive the terminal.
            if fold(name).startswith(start) and name.isprintable():
                bare = _PLAIN.fullmatch(name) and fold(name) not in names.reserved
                yield name if bare and typed.kind == "word" else sql_name(name), meaning

    if previous == ".":
        if len(before) > 1 and (table := used.get(fold(before[-2].name))):
            yield from named(table.columns)
        return
    tables = named({table.name: table.kind for table in names.tables.values()})
    if previous in _BEFORE_A_TABLE:
        yield from tables
        if previous != "describe":
            return
    elif before:
        sources = (used or names.tables).values()
        yield from named({name: kind for one in sources for name, kind in one.columns.items()})
        yield from tables
    if typed.kind == "word":
        spell = str.lower if typed.text.islower() else str.upper
        yield from ((spell(w), "") for w in _KEYWORDS.split() if fold(w).startswith(start))
        if before:
            yield from ((f"{f}(", "function") for f in names.functions if f.startswith(start))


def _tables_in(statement: Sequence[Token], tables: Mapping[str, Table]) -> dict[str, Table]:
    """By folded name, and by the word that follows, which may be an alias."""
    words = [token for token in statement if fold(token.text) != "as"]
    used = {}
    for token, following in zip(words, [*words[1:], None], strict=False):
        if token.kind in _NAMES and (table := tables.get(fold(token.name))):
            used[fold(token.name)] = table
            if following and following.kind in _NAMES:
                used.setdefault(fold(following.name), table)
    return used
