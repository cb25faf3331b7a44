"""One key's values across JSON objects, as an Arrow array that loses nothing."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from narrows.formats.rows.cells import Ints, Spot, check_distinct
from narrows.formats.rows.options import ReadOptions
from narrows.model.errors import BadInput

_NOUNS = {str: "text", int: "a number", float: "a number", bool: "a boolean"}
_BROKEN = "has half of a surrogate pair. Send whole characters."
_NESTED = "is nested, and a column holds single values. Flatten it, or send it as a string."


class Pairs(list[tuple[str, Any]]):
    """An object's members as written, repeats included."""


def check_keys(rows: Sequence[Pairs], lines: Ints) -> None:
    """Refuse an object that repeats a key, of which a parser would keep only the last."""
    for pairs, line in zip(rows, lines, strict=True):
        check_names([key for key, _ in pairs], line=int(line))


def check_names(names: Sequence[str], **facts: int) -> None:
    for name in filter(_is_broken, names):
        raise BadInput(f"The key {name[:60]!r} {_BROKEN}", column=ascii(name)[1:-1], **facts)
    check_distinct(names, **facts)


def to_array(
    name: str, values: list[Any], lines: Ints, as_text: bool, options: ReadOptions, *, exact: bool
) -> pa.Array | None:
    """None where a float may stand for more digits, unless the values are said to be `exact`."""

    def first(test: Callable[[Any], bool]) -> Spot:
        at = next(at for at, value in enumerate(values) if value is not None and test(value))
        return Spot("line", int(lines[at]), name, values[at])

    kinds = set(map(type, values)) - {type(None)}
    if kinds & {dict, list}:
        raise first(lambda value: isinstance(value, dict | list)).refuse(_NESTED)
    if as_text and float in kinds and not exact:
        return None
    if str in kinds and len(kinds) > 1 and options.nulls:
        values = [None if value in options.nulls else value for value in values]
        kinds = set(map(type, values)) - {type(None)}
    if not kinds:
        return pa.nulls(len(values))
    if len({_NOUNS[kind] for kind in kinds}) > 1 or (as_text and float in kinds):
        if not as_text:
            raise _mixed(first, options)
        values, kinds = [_spell(value) for value in values], {str}

    if kinds == {str}:
        try:
            return pa.array(values, pa.string())
        except UnicodeEncodeError:
            raise first(_is_broken).refuse(_BROKEN) from None
    if kinds == {bool}:
        return pa.array(values, pa.bool_())
    if kinds == {int}:
        for integer in (pa.int64(), pa.uint64()):
            try:
                return pa.array(values, integer)
            except (OverflowError, pa.ArrowInvalid):
                continue
        if as_text:
            return pa.array(map(_spell, values), pa.string())
    try:
        array = pa.array(values, pa.float64())
    except (OverflowError, pa.ArrowInvalid):
        if any(map(_is_rounded, values)):
            raise first(_is_rounded).refuse(
                "would lose digits: no number type holds both it and the column's other values. "
                "Send the column as strings."
            ) from None
        array = pa.array([None if value is None else float(value) for value in values])
    largest = pc.max(pc.abs(array)).as_py()
    return None if not exact and 2**63 <= largest < np.inf else array


def _mixed(first: Callable[[Callable[[Any], bool]], Spot], options: ReadOptions) -> BadInput:
    usual = first(lambda _: True)
    odd = first(lambda value: _NOUNS[type(value)] != _NOUNS[type(usual.value)])
    remedy = options.remedy(
        file="Give --null for a missing value, or --text to keep the column as text.",
        body="Give a column one type, and write null for a missing value.",
    )
    return odd.refuse(
        f"is {_NOUNS[type(odd.value)]}, but {usual} is {_NOUNS[type(usual.value)]}. {remedy}"
    )


def _spell(value: Any) -> str | None:
    if value is None:
        return None
    return str(value).lower() if isinstance(value, bool) else str(value)


def _is_rounded(value: Any) -> bool:
    return isinstance(value, int) and (value.bit_length() > 1023 or float(value) != value)


def _is_broken(text: str) -> bool:
    return text.encode(errors="ignore").decode() != text
