"""What SET changes and SHOW tells: the terms of a query, and PostgreSQL's own settings."""

import re
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from pydantic import ValidationError

from narrows.model.durations import typed_duration
from narrows.model.tokens import Token
from narrows.runtime.http import describe_faults
from narrows.runtime.questions import Allowances
from narrows_postgres.errors import Refusal, State

Values = Mapping[str, str]
"""Those that have been set, by their names in lower case."""

SERVER_VERSION = f"14.0 (narrows {version('narrows')})"
TIMEOUT = "statement_timeout"

_MAX_VALUE_CHARS = 256
_TERMS = tuple(name for name in Allowances.model_fields if name != "timeout_s")
# Each with a pattern for the ways to ask for its one value.
_FIXED = {
    "server_version": (SERVER_VERSION, ""),
    "server_version_num": ("140000", ""),
    "server_encoding": ("UTF8", ""),
    "client_encoding": ("UTF8", r"'?(utf-?8|unicode|sql_ascii)'?"),
    "DateStyle": ("ISO, YMD", r"iso\b.*"),
    "IntervalStyle": ("postgres", "postgres"),
    "TimeZone": ("UTC", r"(etc/)?(utc|gmt|zulu|universal)([+-]?0+(:00)?)?|[+-]?0+(:00)?|local"),
    "integer_datetimes": ("on", ""),
    "standard_conforming_strings": ("on", "on|true"),
    "default_transaction_read_only": ("on", ".*"),
    "is_superuser": ("off", ""),
    "bytea_output": ("hex", "hex"),
    "search_path": ("public", r'(.*,\s*)?"?public"?(,.*)?'),
    "transaction_isolation": ("read committed", "read (un)?committed"),
    "default_transaction_isolation": ("read committed", "read (un)?committed"),
    "transaction_read_only": ("on", ".*"),
    "max_identifier_length": ("255", ""),
}
_SPELLINGS = {name.lower(): name for name in _FIXED}
# Clients set these as a habit. They change nothing here.
_IDLE = {
    "application_name": "",
    "client_min_messages": "notice",
    "extra_float_digits": "1",
    "idle_in_transaction_session_timeout": "0",
    "jit": "off",
    "lock_timeout": "0",
}
REPORTED = (
    *("server_version", "server_encoding", "client_encoding", "DateStyle", "IntervalStyle"),
    *("TimeZone", "integer_datetimes", "standard_conforming_strings", "is_superuser"),
    *("default_transaction_read_only", "application_name"),
)
"""Those that a client is told without asking."""


def key_of(name: str) -> str:
    key = name.lower().removeprefix("narrows.")
    if key not in (*_TERMS, TIMEOUT, *_SPELLINGS, *_IDLE):
        raise Refusal(
            State.NO_SUCH_SETTING,
            f"There is no setting {name[:100]!r}. Choose from {', '.join((*_TERMS, TIMEOUT))}.",
        )
    return key


def changed(values: Values, name: str, value: str) -> Values:
    if len(value) > _MAX_VALUE_CHARS:
        raise Refusal(State.INVALID_SETTING, f"A value has at most {_MAX_VALUE_CHARS} characters.")
    if (key := key_of(name)) in _SPELLINGS:
        only, spellings = _FIXED[_SPELLINGS[key]]
        if not (spellings and re.fullmatch(spellings, value, re.I)):
            remedy = " Write `time AT TIME ZONE 'Europe/Berlin'`." if key == "timezone" else ""
            raise Refusal(State.NOT_SUPPORTED, f"{_SPELLINGS[key]} is always {only} here.{remedy}")
        return values
    terms_of(values := {**values, key: value})
    return values


def terms_of(values: Values) -> dict[str, Any]:
    """As members of a query's request."""
    given: dict[str, object] = {name: values[name] for name in _TERMS if name in values}
    try:
        terms = Allowances.model_validate({**given, "timeout_s": _timeout_s(values.get(TIMEOUT))})
    except ValidationError as error:
        raise Refusal(State.INVALID_SETTING, f"{describe_faults(error.errors())}.") from None
    return terms.model_dump(mode="json", exclude_none=True)


def shown(values: Values, token: Token | None) -> dict[str, str]:
    """Every setting. One of the terms is `default` where the token or the site decides."""
    allow_partial = terms_of(values).get("allow_partial", bool(token and token.allow_partial))
    return {
        **{name: values.get(name, "default") for name in (*_TERMS, TIMEOUT)},
        "allow_partial": "on" if allow_partial else "off",
        **{name: only for name, (only, _) in _FIXED.items()},
        **{name: values.get(name, default) for name, default in _IDLE.items()},
    }


def _timeout_s(value: str | None) -> float | None:
    """A bare number is milliseconds, and 0 leaves it to the token or the site."""
    if value is None:
        return None
    if milliseconds := re.fullmatch(r"\s*(\d+(?:\.\d*)?)\s*+(ms)?\s*", value):
        return float(milliseconds[1]) / 1000 or None
    if (span := typed_duration(value.replace("min", "m"))) is None:
        raise Refusal(State.INVALID_SETTING, f"Give {TIMEOUT} as milliseconds, or as '30s'.")
    return span.total_seconds() or None
