"""Puts values in the places of a statement's parameters, and tells which types those want."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from narrows.model.names import fold
from narrows.runtime.questions import MAX_QUERY_BYTES
from narrows_postgres.errors import Refusal, State
from narrows_postgres.statements import Edit, Statement
from narrows_postgres.values import types
from narrows_postgres.values.parameters import Value, literal, split_array
from narrows_postgres.values.types import BY_OID, PgType

_COMPARISONS = {"=", "<>", "!=", "<", "<=", ">", ">="}
_OPERATORS = {*"+-*/%^|&~#[", "::"}
_IN = "in", "("
_COUNTS = {"limit", "offset"}
_BUCKETS = {"time_bucket", "time_bucket_gapfill"}
_MEMBERSHIPS = {("=", "any"): "IN", ("<>", "all"): "NOT IN", ("!=", "all"): "NOT IN"}
_SCALARS = [kind for kind in BY_OID.values() if not kind.element]
_NAMED = {name: kind for kind in _SCALARS for name in (kind.name, kind.shown)}
_NAMED |= {"int": types.INT4, "decimal": types.NUMERIC}
_NAMED |= dict.fromkeys(("double", "float"), types.FLOAT8)


class Argument(NamedTuple):
    value: Value
    kind: PgType | None


@contextmanager
def reading(number: int, kind: PgType | None) -> Iterator[None]:
    try:
        yield
    except (ValueError, ArithmeticError, struct.error) as error:
        wanted = kind.shown if kind else "value there"
        reason = f": {error}" if type(error) is ValueError else ""
        raise Refusal(
            State.INVALID_VALUE, f"The parameter ${number} is no valid {wanted}{reason[:200]}."
        ) from None


def bound(statement: Statement, arguments: Sequence[Argument]) -> list[Edit]:
    edits, size = list(_array_literals(statement)), 0
    for place, number in _parameters(statement):
        if not 0 < number <= len(arguments):
            raise Refusal(State.NO_SUCH_PARAMETER, f"There is no value for ${number}.")
        with reading(number, arguments[number - 1].kind):
            edits.append(_edit(statement, place, *arguments[number - 1]))
        if (size := size + len(edits[-1].text)) > MAX_QUERY_BYTES:
            raise Refusal(
                State.PAST_A_LIMIT,
                f"The parameters take over {MAX_QUERY_BYTES} bytes as SQL. Send fewer, or join to "
                "a reference table.",
            )
    return edits


def _array_literals(statement: Statement) -> Iterator[Edit]:
    """Such as '{a,b}', where its place says that it is one."""
    for place, token in enumerate(statement.tokens):
        if token.text.startswith("'{") and _wants_an_array(statement, place):
            with suppress(ValueError):
                yield _edit(statement, place, token.value, None)


def _wants_an_array(statement: Statement, place: int) -> bool:
    cast = _cast(statement, place)
    return bool(_membership(statement, place) or (cast and cast.element))


def _edit(statement: Statement, place: int, value: Value, kind: PgType | None) -> Edit:
    token, membership = statement.tokens[place], _membership(statement, place)
    if statement.word(place - 1) in _COUNTS and isinstance(value, str):
        return Edit(token.start, token.end, f" {int(value)} ")
    if isinstance(value, str) and _wants_an_array(statement, place):
        value = split_array(value)
    if membership and isinstance(value, list) and value:
        # Unlike those of a list, these take the type of what they are compared with.
        members = ", ".join(literal(one, kind and kind.element) for one in value)
        around = statement.tokens[place - 3].start, statement.tokens[place + 1].end
        return Edit(*around, f" {membership} ({members})")
    return Edit(token.start, token.end, f" {literal(value, kind)} ")


def inferred(statement: Statement, columns: Mapping[str, PgType]) -> dict[int, PgType]:
    """By number, the types that casts, or comparisons with one of `columns`, give parameters."""
    found: dict[int, PgType] = {}
    members: dict[int, PgType | None] = {}  # Of an IN, by place.
    for place, number in _parameters(statement):
        kind = _cast(statement, place) or _from_context(statement, place, columns)
        if statement.words[max(0, place - 2) : place] == _IN:
            members[place] = kind
        elif statement.word(place - 1) == "," and statement.word(place + 1) in (",", ")"):
            kind = members[place] = members.get(place - 2)
        if kind:
            found.setdefault(number, kind)
    return found


def _parameters(statement: Statement) -> Iterator[tuple[int, int]]:
    """Each one's place and number."""
    for place, token in enumerate(statement.tokens):
        if token.kind == "parameter":
            yield place, int(token.text[1:])


def _membership(statement: Statement, place: int) -> str | None:
    operator, quantifier, opening = (statement.word(place - back) for back in (3, 2, 1))
    is_alone = (opening, statement.word(place + 1)) == ("(", ")")
    return _MEMBERSHIPS.get((operator, quantifier)) if is_alone else None


def _cast(statement: Statement, place: int) -> PgType | None:
    word = statement.word
    if word(place + 1) != "::" and (word(place - 2), word(place + 1)) != ("cast", "as"):
        return None
    first = place + 2 + 2 * (word(place + 2) == "pg_catalog")
    for length in (4, 2, 1):
        if kind := _NAMED.get(" ".join(statement.words[first : first + length])):
            return kind.array if word(first + length) == "[" else kind
    return None


def _from_context(statement: Statement, place: int, columns: Mapping[str, PgType]) -> PgType | None:
    word = statement.word

    def is_alone(first: int, last: int) -> bool:
        """No operator makes those tokens a part of something more."""
        return _OPERATORS.isdisjoint((word(first - 1), word(last + 1)))

    def column(at: int) -> PgType | None:
        at -= word(at) == "not"
        if not word(at) or statement.tokens[at].kind not in ("word", "name"):
            return None
        whole = is_alone(at - 2 * (word(at - 1) == "."), at)
        return columns.get(fold(statement.tokens[at].value)) if whole else None

    if not is_alone(place, place):
        return None
    if word(place - 1) in _COUNTS:
        return types.INT8
    if word(place - 1) == "(" and word(place - 2) in _BUCKETS:
        return types.INTERVAL
    if _membership(statement, place):
        return (column(place - 4) or types.TEXT).array
    if word(place - 1) in (*_COMPARISONS, "between") or (word(place - 2), word(place - 1)) == _IN:
        return column(place - 2 - (word(place - 1) == "("))
    if word(place - 1) == "and" and word(place - 3) == "between":
        return column(place - 4)
    if word(place + 1) in _COMPARISONS:
        named = place + 2 + 2 * (word(place + 3) == ".")
        return column(named) if word(named + 1) != "(" else None
    return None
