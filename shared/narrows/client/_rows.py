"""Rows that are given as mappings, as JSON."""

import math
import sys
from collections.abc import Iterable, Mapping
from datetime import datetime
from decimal import Decimal
from numbers import Real
from typing import Any

import orjson

from narrows.model.errors import BadInput

Rows = Iterable[Mapping[str, Any]]


def as_json(rows: Rows) -> bytes:
    """NaN becomes NULL, as it does in a pandas frame."""
    if isinstance(rows, Mapping | str | bytes) or not isinstance(rows, Iterable):
        raise BadInput(
            f"Rows cannot be of the type {type(rows).__name__}. Give a list with a dict for each "
            "row, or an Arrow, pandas or Polars frame."
        )
    listed = list(rows)
    # orjson writes an infinity as null and NumPy's NaT as its earliest time, and says nothing.
    if b"null" in (body := _dumped(listed)) or b'"1677-09-21T' in body:
        return _dumped([_corrected(row) for row in listed])
    return body


def is_missing(value: object) -> bool:
    """Whether it is one of pandas's own marks for that."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and (value is pandas.NA or value is pandas.NaT)


def _dumped(rows: list[Any]) -> bytes:
    try:
        options = orjson.OPT_NAIVE_UTC | orjson.OPT_SERIALIZE_NUMPY
        return orjson.dumps(rows, default=_plain, option=options)
    except orjson.JSONEncodeError as error:
        raise BadInput(
            f"The rows cannot be written: {error}. Use text for names, and text, numbers, "
            "booleans, datetimes or None for values."
        ) from error


def _corrected(row: Any) -> Any:
    def corrected(value: Any) -> Any:
        if isinstance(value, Real) and math.isinf(value):
            return Decimal(float(value))
        return None if type(value).__name__ == "datetime64" and value != value else value

    return {name: corrected(one) for name, one in row.items()} if isinstance(row, Mapping) else row


def _plain(value: object) -> object:
    """What orjson does not write by itself."""
    if isinstance(value, Decimal):
        return orjson.Fragment(str(value))
    if is_missing(value):
        return None
    if isinstance(value, datetime):  # A subclass, such as a pandas Timestamp.
        return value.isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError
