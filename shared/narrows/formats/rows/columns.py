"""One tag or field: its type, decided from all of its values."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from narrows.formats.rows.cells import Notes, Spot, Values, show, to_mask
from narrows.formats.rows.options import DecimalMark, ReadOptions
from narrows.formats.rows.times import TimeReader
from narrows.formats.rows.values import (
    Kind,
    bare_numbers,
    classify,
    decimals_to_floats,
    plain_kind,
    rounded_by_float,
    to_integers,
    without_missing,
)
from narrows.model.batch import ARROW_TYPES, TIME_TYPE
from narrows.model.errors import BadInput, Conflict
from narrows.model.schema import NUMBERS, ColumnType

_WHOLE = {Kind.INTEGER, Kind.PADDED, Kind.THOUSANDS_POINTS, Kind.THOUSANDS_COMMAS}
_EITHER: dict[Kind, DecimalMark] = {Kind.POINT_OR_THOUSANDS: ".", Kind.COMMA_OR_THOUSANDS: ","}
_FRACTIONS = {Kind.FLOAT, Kind.POINT, Kind.COMMA}
_NUMERIC = _WHOLE | _FRACTIONS | _EITHER.keys()
_SHOWS_MARK: dict[Kind, DecimalMark] = {
    Kind.POINT: ".",
    Kind.THOUSANDS_COMMAS: ".",
    Kind.COMMA: ",",
    Kind.THOUSANDS_POINTS: ",",
}
MARK_NAMES = {".": "point", ",": "comma"}
_WITH_UNIT = re.compile(r"[-+]?\d+(?:[.,]\d+ ?| )[^\d\s]{1,6}|\d+%")


class ColumnReader:
    """Call `survey` with every chunk, then `choose_type` and `choose_mark`, then `read`.

    `stored` is the type that the stream has for the column. `as_text` and `as_number` are the
    user's word for what it is.
    """

    # The remedies that the sender of a body has.
    TO_KEEP_TEXT = "name it in tags= or send JSON"
    TO_SETTLE_MARK = "Separate values by commas, with decimal points and no thousands marks."

    def __init__(
        self,
        name: str,
        options: ReadOptions,
        stored: ColumnType | None,
        *,
        as_text: bool = False,
        as_number: bool = False,
    ) -> None:
        self.name = name
        self.type: ColumnType | None = None
        self.mark: DecimalMark = "."
        self._options = options
        self._stored = stored
        self._as_text = as_text
        self._as_number = as_number or stored in NUMBERS
        self._untyped = False
        self._declared: ColumnType | None = None
        self._first: dict[Kind, Spot] = {}
        self._counts: Counter[Kind] = Counter()
        self._rounded: Spot | None = None
        self._quoted_number: Spot | None = None
        self._unsigned = self._huge = False
        self._times: TimeReader | None = None

    def survey(self, values: Values, *, untyped: bool) -> None:
        self._untyped |= untyped
        self._declared = self._declared or (None if untyped else _declared(values.array.type))
        values = self._without_nulls(values).present()
        array = values.array
        if not len(array):
            return
        is_text = pa.types.is_string(array.type)
        if self._as_text or (untyped and self._stored == "VARCHAR"):
            self._saw(Kind.TEXT, values)
        elif pa.types.is_temporal(array.type) or (is_text and self._stored == "TIMESTAMPTZ"):
            plain = replace(self._options, time_format=None, precision=None)
            self._times = self._times or TimeReader(plain)
            self._times.survey(values)
            self._saw(Kind.TIMESTAMP, values)
        elif is_text and (untyped or (self._as_number and self._options.is_file)):
            self._untyped = True
            self._survey_text(values)
        elif _declared(array.type) in ("BIGINT", "UBIGINT"):
            self._saw(Kind.INTEGER, values)
            if pa.types.is_decimal(array.type):
                self._survey_integers(values, to_integers(array.cast(pa.string())))
            else:
                self._survey_integers(values, array)
        else:
            if is_text and self._options.is_file and not self._first and plain_kind(array):
                self._quoted_number = values.spot(0)
            boolean = pa.types.is_boolean(array.type)
            self._saw(Kind.TEXT if is_text else Kind.BOOLEAN if boolean else Kind.FLOAT, values)

    @property
    def marks(self) -> dict[DecimalMark, Spot]:
        """The decimal marks that values of this column prove."""
        if self.type not in NUMBERS:
            return {}
        return {
            mark: self._first[kind] for kind, mark in _SHOWS_MARK.items() if kind in self._first
        }

    @property
    def unproven(self) -> Spot | None:
        """A value like 1.234, where no other in the column shows what its mark means."""
        if self.type not in NUMBERS or self.marks:
            return None
        return next((self._first[kind] for kind in _EITHER if kind in self._first), None)

    @property
    def missing(self) -> list[str]:
        """Words that are read as missing values."""
        kinds = [] if self.type == "VARCHAR" else [Kind.MISSING, Kind.NAN]
        return [self._first[kind].value for kind in kinds if kind in self._first]

    def choose_type(self, notes: Notes) -> None:
        """Leaves None for a column that has no values and no type."""
        kinds = self._first.keys() - {Kind.MISSING}
        if self._options.is_file or self._stored == "BOOLEAN":
            kinds -= {Kind.NAN}
        numbers = kinds & (_NUMERIC | {Kind.NAN})
        if not kinds:
            is_float = Kind.NAN in self._first or self._as_number
            self.type = "VARCHAR" if self._as_text else self._stored or self._declared
            self.type = self.type or ("DOUBLE" if is_float else None)
        elif kinds == numbers:
            self.type = self._number_type(kinds, notes)
        elif self._as_number and self._untyped:
            raise self._not_a_number(kinds - numbers)
        elif kinds == {Kind.BOOLEAN}:
            self.type = "BOOLEAN"
        elif kinds == {Kind.TIMESTAMP}:
            self.type = "TIMESTAMPTZ"
        else:
            self._check_is_text(kinds, numbers, notes)
            self.type = "VARCHAR"
        if self._times:
            self._times.decide()
        if self._stored and self.type != self._stored and not {self.type, self._stored} <= NUMBERS:
            odd = self._earliest(kinds - {Kind.BOOLEAN} or kinds)
            raise odd.refuse(
                f"does not fit the column, which is {self._stored} in the stream. "
                "Correct the value, or write it to a column of another name.",
                Conflict,
            )

    def choose_mark(self, usual: DecimalMark | None, *, assume_point: bool) -> None:
        """`usual` is the one decimal mark that the table's other columns prove, if any."""
        if self.type not in NUMBERS:
            return
        given, marks = self._options.decimal, self.marks
        if given and (other := marks.get("," if given == "." else ".")):
            flag = self._options.remedy(file="--decimal ", body="decimal=")
            raise other.refuse(f"does not fit {flag}{given!r}.")
        if len(marks) > 1:
            early, late = sorted(marks.values(), key=lambda spot: spot.line)
            raise late.refuse(f"has another decimal mark than {early}. Use one in a column.")
        either = [kind for kind in _EITHER if kind in self._first]
        mark = given or next(iter(marks), None)
        # Where points are the rule, decimal commas elsewhere raise a doubt but prove nothing.
        if not mark and assume_point and either == [Kind.POINT_OR_THOUSANDS]:
            mark = None if usual == "," else "."
        elif not mark:
            mark = usual
        if either and not mark:
            remedy = self._options.remedy(
                file="Give --decimal . or --decimal , to name the decimal mark.",
                body=self.TO_SETTLE_MARK,
            )
            sign = MARK_NAMES[_EITHER[either[0]]]
            raise self._first[either[0]].refuse(
                f"may have a decimal {sign} or a thousands {sign}. {remedy}"
            )
        self.mark = mark or "."
        if any(_EITHER[kind] == self.mark for kind in either):
            self.type = "DOUBLE"
        if self.type == "DOUBLE" and self._rounded:
            remedy = self._options.remedy(
                file=f"Give --text {show(self.name)} to keep the column as text.",
                body="Write it to a column of integers or of text.",
            )
            raise self._rounded.refuse(f"would lose digits in a column of floats. {remedy}")

    def read(self, values: Values) -> pa.Array:
        assert self.type is not None
        target = ARROW_TYPES[self.type]
        values = self._without_nulls(values)
        array = values.array
        if array.null_count == len(array):
            return pa.nulls(len(array), target)
        if self._times:
            return self._read_times(values, self._times)
        if self.type == "VARCHAR":
            return values.convert(lambda part: part.cast(target), "cannot be written as text.")
        if self.type == "BOOLEAN":
            return without_missing(array, keep_nan=False).cast(target) if self._untyped else array
        numbers = self._read_numbers(values, target)
        for null in self._options.nulls:
            with suppress(ValueError, OverflowError, pa.ArrowInvalid):
                marker = float(null.replace(",", "."))
                numbers = pc.if_else(
                    pc.equal(numbers, pa.scalar(marker).cast(target)), None, numbers
                )
        return numbers

    def _read_numbers(self, values: Values, target: pa.DataType) -> pa.Array:
        array, too_wide = values.array, f"is outside the range of the column's type, {self.type}."
        if pa.types.is_string(array.type):
            keep_nan = not self._options.is_file
            numbers = values.convert(
                lambda part: bare_numbers(part, self.mark, keep_nan=keep_nan).cast(target), too_wide
            )
            if self.type == "DOUBLE" and (infinite := pc.is_inf(numbers)).true_count:
                overflow = to_mask(infinite) & to_mask(pc.match_substring_regex(array, r"\d"))
                if overflow.any():
                    raise values.first(overflow).refuse(too_wide)
            return numbers
        if pa.types.is_decimal(array.type) and self.type == "DOUBLE":
            return decimals_to_floats(values)
        # Arrow's safe cast also refuses the large integers that a float does hold.
        return values.convert(lambda part: part.cast(target, self.type != "DOUBLE"), too_wide)

    def _read_times(self, values: Values, reader: TimeReader) -> pa.Array:
        present = values.present()
        micros, nanos = reader.read(present)
        if nanos.any():
            raise present.first(nanos > 0).refuse(
                "has nanoseconds, which only the time column keeps. Write this column as "
                "microseconds, or as an integer."
            )
        valid = to_mask(values.array.is_valid())
        filled = np.zeros(len(valid), np.int64)
        filled[valid] = micros
        return pa.array(filled, TIME_TYPE, mask=~valid)

    def _without_nulls(self, values: Values) -> Values:
        if not self._options.nulls or not pa.types.is_string(values.array.type):
            return values
        named = pc.is_in(values.array, pa.array(self._options.nulls))
        return values.holding(pc.if_else(named, None, values.array))

    def _saw(self, kind: Kind, values: Values) -> None:
        if kind not in self._first:
            self._first[kind] = values.spot(0)
        self._counts[kind] += len(values.array)

    def _survey_text(self, values: Values) -> None:
        if plain := plain_kind(values.array):
            if plain in _SHOWS_MARK and plain not in self._first:
                mark = _SHOWS_MARK[plain]
                self._first[plain] = values.spot(
                    int(to_mask(pc.match_substring(values.array, mark)).argmax())
                )
            self._saw(plain, values)
            return
        for kind, where in classify(values.array):
            some = values.where(where)
            self._saw(kind, some)
            if kind in _WHOLE:
                self._survey_integers(some, to_integers(some.array))

    def _survey_integers(self, values: Values, integers: pa.Array | None) -> None:
        if integers is None:
            self._huge = True
            longest = pc.binary_length(values.array.cast(pa.string())).to_numpy().argmax()
            self._rounded = self._rounded or values.spot(int(longest))
        elif integers.type.bit_width == 64:
            self._unsigned |= bool(integers.to_numpy().max() > np.iinfo(np.int64).max)
            if not self._rounded and (rounded := rounded_by_float(integers)).any():
                self._rounded = values.first(rounded)

    def _number_type(self, kinds: set[Kind], notes: Notes) -> ColumnType:
        if kinds & (_FRACTIONS | {Kind.NAN}) or self._stored == "DOUBLE":
            return "DOUBLE"
        is_code = self._huge or (Kind.PADDED in kinds and not kinds & _EITHER.keys())
        if is_code and self._untyped and not self._as_number:
            example = self._rounded if self._huge else self._first[Kind.PADDED]
            notes.decide(
                f"{show(self.name)} is text, to keep every digit of {example} (see --number)."
            )
            return "VARCHAR"
        wanted = self._stored if self._stored in NUMBERS else self._declared
        return "UBIGINT" if self._unsigned or wanted == "UBIGINT" else "BIGINT"

    def _check_is_text(self, kinds: set[Kind], numbers: set[Kind], notes: Notes) -> None:
        """A few stray words must not turn a column of readings into text."""
        if not self._untyped and len(kinds) > 1:
            early, late = sorted((self._first[k] for k in kinds), key=lambda spot: spot.line)[:2]
            raise late.refuse(f"has another type than {early}. Give a column one type.")
        if self._quoted_number and not self._as_text:
            notes.warn(
                f"{show(self.name)} is text, because numbers such as {self._quoted_number} are "
                f"written as strings. To read them as numbers, give --number {show(self.name)}."
            )
        word = self._first.get(Kind.TEXT)
        if word and not (self._as_text or self._stored) and _WITH_UNIT.fullmatch(word.value):
            notes.warn(
                f"{show(self.name)} is text, because of the unit in {word}. "
                "To store numbers, take the units out of the values."
            )
        readings = numbers - {Kind.NAN} | (kinds & {Kind.ODD_NUMBER})
        if not readings or (Kind.PADDED in kinds and not kinds & _FRACTIONS):
            return
        count = sum(self._counts[kind] for kind in readings)
        if count >= self._counts[Kind.TEXT] + self._counts[Kind.BOOLEAN]:
            raise self._not_a_number(kinds - numbers)
        notes.warn(
            f"{show(self.name)} is text, though it holds numbers such as "
            f"{self._earliest(readings)}. If its words mark missing values, give --null."
        )

    def _not_a_number(self, kinds: set[Kind]) -> BadInput:
        odd = self._earliest(kinds)
        as_text = not self._as_number
        remedy = self._options.remedy(
            file=f"Correct it or, if it marks a missing value, give --null {show(odd.value)}."
            + f" To keep the column as text, give --text {show(self.name)}." * as_text,
            body="Correct it, or leave it empty."
            + f" To store the column as text, {self.TO_KEEP_TEXT}." * as_text,
        )
        return odd.refuse(f"is not a number, in a column of numbers. {remedy}")

    def _earliest(self, kinds: set[Kind]) -> Spot:
        return min((self._first[kind] for kind in kinds), key=lambda spot: spot.line)


def _declared(kind: pa.DataType) -> ColumnType | None:
    """The stream's type for one of the Arrow types that readers give."""
    if pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and kind.scale == 0):
        return "UBIGINT" if kind == pa.uint64() else "BIGINT"
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return "DOUBLE"
    if pa.types.is_temporal(kind):
        return "TIMESTAMPTZ"
    return "BOOLEAN" if kind == pa.bool_() else "VARCHAR" if kind == pa.string() else None
