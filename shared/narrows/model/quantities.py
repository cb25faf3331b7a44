"""Lengths of time in a resource: typed as `90d` or as seconds, and stored as text."""

from contextlib import suppress
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, PlainSerializer, WithJsonSchema

from narrows.model.durations import any_case, typed_duration

DAY_S = 86_400

_MAX_S, _MAX_SPAN_S = 1000 * 366 * DAY_S, 10 * 366 * DAY_S


def in_words(seconds: int) -> str:
    """
    >>> in_words(5400)
    '90m'
    """
    units = (("d", DAY_S), ("h", 3600), ("m", 60), ("s", 1))
    return next(f"{seconds // size}{unit}" for unit, size in units if not seconds % size)


def _seconds(given: object) -> int:
    span = typed_duration(text := any_case(str(given)))
    with suppress(ValueError):
        seconds = float(text) if span is None else span.total_seconds()
        if 1 <= seconds <= _MAX_S and seconds.is_integer():
            return int(seconds)
    raise ValueError("give whole seconds, or a span such as 30s, 15m, 12h or 90d")


def _fine_seconds(given: object) -> float:
    span = typed_duration(text := any_case(str(given)))
    with suppress(ValueError):
        if 0 <= (seconds := float(text) if span is None else span.total_seconds()) <= _MAX_SPAN_S:
            return round(seconds, 3)
    raise ValueError("give seconds, or a span such as 500ms, 30s, 15m or 7d, of at most ten years")


def _written(seconds: float) -> str:
    return in_words(int(seconds)) if seconds and seconds % 1 == 0 else f"{seconds:.12g}s"


def _with_a_unit(given: object) -> object:
    if not str(given).strip()[-1:].isalpha():
        raise ValueError("give a span with its unit, such as 12h or 90d")
    return given


def _divides_a_day(seconds: int) -> int:
    if DAY_S % seconds:
        raise ValueError("give a span that divides a day, such as 10s, 15m, 1h or 1d")
    return seconds


Seconds = Annotated[
    int,
    BeforeValidator(_seconds),
    PlainSerializer(in_words, when_used="json"),
    WithJsonSchema({"type": ["string", "integer"], "examples": ["15m"]}),
]
Age = Annotated[Seconds, BeforeValidator(_with_a_unit)]
Width = Annotated[Seconds, AfterValidator(_divides_a_day)]
"""Of buckets of time, which start at midnight UTC."""
Span = Annotated[
    float,
    BeforeValidator(_fine_seconds),
    PlainSerializer(_written, when_used="json"),
    WithJsonSchema({"type": ["string", "number"], "examples": ["30s"]}),
]
"""In seconds, to the millisecond."""
