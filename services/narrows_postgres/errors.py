"""Refusals, under the SQLSTATE that PostgreSQL's clients know them by."""

import re
from enum import StrEnum

from narrows.model.errors import (
    BadInput,
    Forbidden,
    NarrowsError,
    TooCostly,
    TooLarge,
    Unauthorized,
    Unavailable,
)


class State(StrEnum):
    WARNING = "01000"
    PROTOCOL_VIOLATION = "08P01"
    NOT_SUPPORTED = "0A000"
    TIME_OUT_OF_RANGE = "22008"
    NOT_UTF8 = "22021"
    INVALID_SETTING = "22023"
    INVALID_VALUE = "22P02"
    READ_ONLY = "25006"
    NO_TRANSACTION = "25P01"
    NO_SUCH_STATEMENT = "26000"
    NOT_AUTHORIZED = "28000"
    WRONG_PASSWORD = "28P01"
    NO_SUCH_PORTAL = "34000"
    NO_SUCH_SAVEPOINT = "3B001"
    INVALID_QUERY = "42000"
    FORBIDDEN = "42501"
    SYNTAX = "42601"
    NO_SUCH_COLUMN = "42703"
    NO_SUCH_SETTING = "42704"
    NO_SUCH_FUNCTION = "42883"
    NO_SUCH_TABLE = "42P01"
    NO_SUCH_PARAMETER = "42P02"
    PORTAL_EXISTS = "42P03"
    STATEMENT_EXISTS = "42P05"
    OUT_OF_MEMORY = "53200"
    TOO_MANY_CONNECTIONS = "53300"
    PAST_A_LIMIT = "54000"
    CANCELLED = "57014"
    STOPPING = "57P01"
    CANNOT_CONNECT_NOW = "57P03"
    # Not of the class 08, on which drivers and pools would throw the connection away.
    UNAVAILABLE = "58000"
    INTERNAL = "XX000"


class Refusal(Exception):
    """`fields` are further parts of the error, by the protocol's letters."""

    def __init__(self, state: State, message: str, **fields: str) -> None:
        super().__init__(message)
        self.state = state
        self.message = message
        self.fields = fields


class Fatal(Refusal):
    """The connection ends with it."""


_BY_LIMIT = {"time": State.CANCELLED, "memory": State.OUT_OF_MEMORY}
_BY_MESSAGE = {
    r"The SQL cannot be parsed|Parser Error": State.SYNTAX,
    r"Binder Error: (Referenced column|.* does not have a column)": State.NO_SUCH_COLUMN,
    r"Catalog Error: .*Function|Binder Error: No function matches": State.NO_SUCH_FUNCTION,
    r"Conversion Error": State.INVALID_VALUE,
    r"The SQL (would write|is not a SELECT)": State.READ_ONLY,
    r"There is no (stream or|system) table": State.NO_SUCH_TABLE,
    r"The (table )?function \S+ is not allowed|EXPLAIN ANALYZE|The catalog": State.NOT_SUPPORTED,
}


def refusal_of(error: NarrowsError) -> Refusal:
    if isinstance(error, Unauthorized):
        return Fatal(State.WRONG_PASSWORD, "The token has been revoked. Use another.")
    return Refusal(_state_of(error), error.detail)


def _state_of(error: NarrowsError) -> State:
    match error:
        case Forbidden():
            return State.FORBIDDEN
        case TooCostly() | TooLarge():
            return _BY_LIMIT.get(error.facts.get("limit", ""), State.PAST_A_LIMIT)
        case BadInput():
            found = (state for sign, state in _BY_MESSAGE.items() if re.match(sign, error.detail))
            return next(found, State.INVALID_QUERY)
        case Unavailable():
            return State.UNAVAILABLE
    return State.INTERNAL
