"""What PostgreSQL's users write, and DuckDB would refuse or would silently take otherwise."""

from collections.abc import Iterator

from narrows_postgres.statements import Edit, Statement

# DuckDB's NUMERIC has three decimals, and its FLOAT seven digits.
_WIDE = {"numeric", "decimal", "float"}


def respelled(statement: Statement) -> Iterator[Edit]:
    yield from _unqualified(statement)
    yield from _widened(statement)


def _unqualified(statement: Statement) -> Iterator[Edit]:
    words = statement.words
    for place, word in enumerate(words):
        if words[place : place + 4] == ("operator", "(", "pg_catalog", "."):
            yield statement.blank(place, place + 3)
            if ")" in words[place : place + 9]:
                yield statement.blank(end := words.index(")", place), end)
        elif words[place : place + 4] == ("collate", "pg_catalog", ".", "default"):
            yield statement.blank(place, place + 3)
        elif word.strip('"') in ("public", "pg_catalog") and statement.word(place + 1) == ".":
            yield statement.blank(place, place + 1)


def _widened(statement: Statement) -> Iterator[Edit]:
    word, callers = statement.word, [""]
    for place, token in enumerate(statement.tokens):
        if token.text == "(":
            callers.append(word(place - 1))
        elif token.text == ")" and len(callers) > 1:
            callers.pop()
        elif word(place) in _WIDE and word(place + 1) != "(":
            before = word(place - 1 - 2 * (word(place - 2) == "pg_catalog"))
            if before == "::" or (before == "as" and callers[-1] in ("cast", "try_cast")):
                yield Edit(token.start, token.end, "double".ljust(len(token.text)))
