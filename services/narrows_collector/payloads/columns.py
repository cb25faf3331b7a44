"""One key's values as a column. A value that does not fit costs only its own row."""

from typing import Any

import pyarrow as pa

from narrows.formats.rows.cells import show
from narrows.model.schema import Column
from narrows_collector.payloads.objects import Written, spelled

Faults = dict[int, str]
"""By row, why it cannot be stored."""

_KINDS: dict[type, str] = {
    str: "text",
    bool: "a boolean",
    int: "a number",
    float: "a number",
    Written: "a number",
}
_STORED_KINDS = {"VARCHAR": "text", "BOOLEAN": "a boolean", "TIMESTAMPTZ": "a time"}


def text_column(values: list[Any]) -> pa.Array:
    if not set(map(type, values)) <= {str, type(None)}:
        values = [None if value is None else spelled(value) for value in values]
    return pa.array(values, pa.string())


def field_column(name: str, values: list[Any], stored: Column | None, faults: Faults) -> pa.Array:
    """The stream decides its kind. For a new column, any number or boolean outranks text.

    A column of text takes anything.
    """
    types = set(map(type, values)) - {type(None)}
    if not (kinds := {_KINDS[each] for each in types}):
        return pa.nulls(len(values))
    kind = min(kinds, key=["a number", "a boolean", "text"].index)
    if stored:
        kind = _STORED_KINDS.get(stored.type, "a number")
    if kind == "text":
        return text_column(values)
    if kinds != {kind}:
        for row, value in enumerate(values):
            if value is not None and _KINDS[type(value)] != kind:
                faults.setdefault(
                    row,
                    f"The value {show(value)} of {show(name)} is {_KINDS[type(value)]}, and that "
                    f"column holds {kind}. Send one type, and null for a missing value.",
                )
                values[row] = None
        types = set(map(type, values)) - {type(None)}
    if kind != "a number" or not types:
        return pa.array(values)
    return _numbers(name, values, faults, whole=types == {int})


def _numbers(name: str, values: list[Any], faults: Faults, *, whole: bool) -> pa.Array:
    for arrow in (pa.int64(), pa.uint64()) if whole else (pa.float64(),):
        try:
            return pa.array(values, arrow)
        except (OverflowError, pa.ArrowInvalid):
            continue
    for row, value in enumerate(values):
        if type(value) is int and not (-(2**63) <= value < 2**63 if whole else _is_float(value)):
            faults.setdefault(
                row, f"The value {show(value)} of {show(name)} would lose digits. Send it as text."
            )
            values[row] = None
        elif value is not None and not whole:
            values[row] = float(value)
    return pa.array(values, pa.int64() if whole else pa.float64())


def _is_float(number: int) -> bool:
    return number.bit_length() < 1024 and float(number) == number
