"""What single values spell, and the conversions that keep every digit of them."""

import re
from collections.abc import Iterator
from decimal import Decimal
from enum import Enum, auto

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from narrows.formats.rows.cells import Mask, Values, text_bytes, to_mask
from narrows.formats.rows.options import DecimalMark

MISSING_WORDS = ("na", "n/a", "#n/a", "null")
EXACT_IN_FLOAT = 2**53


class Kind(Enum):
    MISSING = auto()
    NAN = auto()
    BOOLEAN = auto()
    TEXT = auto()
    INTEGER = auto()
    PADDED = auto()
    """Like 007: a code. Two digits, as in 08, are how loggers write small counts."""
    FLOAT = auto()
    """Shows no decimal mark: 1e5, inf, or a typed float."""
    POINT = auto()
    COMMA = auto()
    POINT_OR_THOUSANDS = auto()
    COMMA_OR_THOUSANDS = auto()
    THOUSANDS_POINTS = auto()
    THOUSANDS_COMMAS = auto()
    ODD_NUMBER = auto()
    """Meant as a number, but in a form that is not read: (1.5), 1.5-."""
    TIMESTAMP = auto()


_SIGN = "[-+−]?"
_POWER = r"(?:e[-+]?\d+)?"
_SPACES = " '’\u00a0\u202f\u2009"
_LEAD = r"[1-9]\d{0,2}"
_SPACED = rf"{_LEAD}(?:[{_SPACES}]\d{{3}})+"
_MISSING = "|".join(MISSING_WORDS)
_NAN = "[-+]?nan"

# The first that matches counts.
_SPELLINGS = {
    Kind.MISSING: _MISSING,
    Kind.NAN: _NAN,
    Kind.BOOLEAN: "true|false",
    Kind.PADDED: r"0\d\d+",
    Kind.INTEGER: rf"{_SIGN}(?:\d+|{_SPACED})",
    Kind.FLOAT: rf"{_SIGN}(?:\d+{_POWER}|inf|infinity)",
    Kind.POINT_OR_THOUSANDS: rf"{_SIGN}{_LEAD}\.\d{{3}}",
    Kind.COMMA_OR_THOUSANDS: rf"{_SIGN}{_LEAD},\d{{3}}",
    Kind.POINT: rf"{_SIGN}(?:(?:\d+|{_SPACED}|{_LEAD}(?:,\d{{3}})+)\.\d*|\.\d+){_POWER}",
    Kind.COMMA: rf"{_SIGN}(?:\d*|{_SPACED}|{_LEAD}(?:\.\d{{3}})+),\d+{_POWER}",
    # With three points it could be an IP address.
    Kind.THOUSANDS_POINTS: rf"{_SIGN}{_LEAD}(?:\.\d{{3}}){{2}}",
    Kind.THOUSANDS_COMMAS: rf"{_SIGN}{_LEAD}(?:,\d{{3}})+",
    Kind.ODD_NUMBER: r"\([\d.,]*\d[.,]\d+\)|[\d.,]*\d-|[-+−]?[\d.,．]*[０-９][０-９\d.,．]*",
}
_ZERO = pa.scalar("0")
_SPELLS_SOMETHING = "|".join(_SPELLINGS.values())
_SURELY_DECIMAL = re.compile(r"-?(?:(?:0|\d{4,})[.,]\d+|\d+[.,](?:\d\d?|\d{4,}))")


def classify(text: pa.Array) -> Iterator[tuple[Kind, Mask]]:
    """Each kind that occurs in text without NULLs, and where."""
    coded = text.dictionary_encode()
    words, word_of = coded.dictionary, coded.indices.to_numpy()
    left = _matches(words, _SPELLS_SOMETHING)
    if not left.all():
        yield Kind.TEXT, ~left[word_of]
    for kind, pattern in _SPELLINGS.items():
        if not left.any():
            return
        found = left.copy()
        found[left] = _matches(words.filter(left), pattern)
        if found.any():
            left &= ~found
            yield kind, found[word_of]


def plain_kind(text: pa.Array) -> Kind | None:
    """The quick way, for a column of plainly written numbers that a DOUBLE holds."""
    signs = bytes(text_bytes(text)).translate(None, b"0123456789-")
    try:
        if not signs:
            if pc.and_(pc.starts_with(text, "0"), pc.not_equal(text, _ZERO)).true_count:
                return None
            kind, numbers = Kind.INTEGER, text.cast(pa.int64())
        elif not any(_SURELY_DECIMAL.fullmatch(cell.as_py()) for cell in text[:64]):
            return None
        elif not signs.translate(None, b".eE+"):
            kind, numbers = Kind.POINT, text.cast(pa.float64())
        elif not signs.translate(None, b","):
            kind, numbers = Kind.COMMA, pc.replace_substring(text, ",", ".").cast(pa.float64())
        else:
            return None
    except pa.ArrowInvalid:
        return None
    ends = numbers.to_numpy()
    return kind if ends.min() > -EXACT_IN_FLOAT and ends.max() < EXACT_IN_FLOAT else None


def bare_numbers(text: pa.Array, mark: DecimalMark, *, keep_nan: bool) -> pa.Array:
    """Numbers as Arrow reads them: with a decimal point, no grouping, and NULL where missing."""
    if bytes(text_bytes(text)).translate(None, b"0123456789-" + mark.encode()):
        text = without_missing(text, keep_nan=keep_nan)
        grouping = "," if mark == "." else "."
        text = pc.replace_substring_regex(text, rf"^\+|[{_SPACES}{grouping}]", "")
        text = pc.replace_substring(text, "−", "-")
    return pc.replace_substring(text, ",", ".") if mark == "," else text


def without_missing(text: pa.Array, *, keep_nan: bool) -> pa.Array:
    missing = _matches(text, _MISSING if keep_nan else f"{_MISSING}|{_NAN}")
    return pc.if_else(missing, None, text) if missing.any() else text


def to_integers(text: pa.Array) -> pa.Array | None:
    """Whole numbers in any spelling as BIGINT or else UBIGINT. None if neither holds them."""
    digits = pc.replace_substring_regex(pc.replace_substring(text, "−", "-"), r"[^-\d]", "")
    for kind in (pa.int64(), pa.uint64()):
        try:
            return digits.cast(kind)
        except pa.ArrowInvalid:
            continue
    return None


def rounded_by_float(integers: pa.Array) -> Mask:
    """Where integers without NULLs have more digits than a DOUBLE keeps."""
    numbers = integers.to_numpy()
    size = np.abs(numbers).astype(np.uint64)
    lowest_bit = np.maximum(size & (~size + np.uint64(1)), np.uint64(1))
    return np.asarray(size // lowest_bit >= EXACT_IN_FLOAT)


def decimals_to_floats(values: Values) -> pa.Array:
    """Floats that print as the same decimals. Any 15 digits do; longer ones are checked."""
    text = values.array.cast(pa.string())
    digits = pc.utf8_trim(pc.replace_substring_regex(text, r"E.*|\D", ""), "0")
    long = values.holding(text).where(to_mask(pc.greater(pc.binary_length(digits), 15)))
    for at, number in enumerate(long.array.to_pylist()):
        if Decimal(repr(float(number))) != Decimal(number):
            raise long.spot(at).refuse(
                "has more digits than a DOUBLE keeps. Round the column, or cast it to text."
            )
    return text.cast(pa.float64())


def _matches(text: pa.Array, pattern: str) -> Mask:
    return to_mask(pc.match_substring_regex(text, f"(?i)^(?:{pattern})$"))
