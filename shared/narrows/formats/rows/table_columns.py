"""The columns of a reference table. Unlike a stream's fields, they keep codes and hold dates."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from narrows.formats.rows.cells import (
    Cells,
    Mask,
    Notes,
    Values,
    check_distinct,
    show,
    show_all,
    to_mask,
)
from narrows.formats.rows.columns import ColumnReader
from narrows.formats.rows.options import DecimalMark, ReadOptions
from narrows.formats.rows.time_text import ORDERED_FORMS, PLAIN_FORMS
from narrows.formats.rows.times import TimeReader
from narrows.formats.rows.values import without_missing
from narrows.formats.rows.zones import find_zone
from narrows.model.batch import TIME_TYPE
from narrows.model.errors import BadInput
from narrows.model.names import MAX_COLUMNS, check_name, fold

_LEADING_ZERO = r"^0\d+$"
# A version such as 1.2.10 or a shelf such as 01-02-03 has the form of a date too.
_CODE = r"^(?:\d\d?-\d\d?-\d\d|\d\.\d\d?\.\d\d|\d\d\.\d\.\d\d)$"
_CLOCK = r"(?i)\d:\d\d|[t_ ]\d\d?\.\d\d\.\d\d|\d{8}[t_ ]\d{4}"
_DAY_US = 86_400 * 10**6


def read_columns(
    chunks: Sequence[Cells],
    options: ReadOptions,
    notes: Notes,
    *,
    assume_point: bool,
    before: Mapping[str, pa.DataType],
) -> pa.Table:
    """`before` has, by folded name, the types of the columns that are left without a value."""
    names = list(dict.fromkeys(name for cells in chunks for name in cells.columns))
    _check_names(names, options)
    find_zone(options.timezone or "UTC")
    columns = [_Column(name, chunks, options, notes) for name in names]
    marks = {mark for column in columns for mark in column.reader.marks}
    usual = next(iter(marks)) if len(marks) == 1 else None
    arrays = [column.read(usual, assume_point, before.get(fold(column.name))) for column in columns]
    return pa.Table.from_arrays(arrays, names).combine_chunks()


class _Column:
    def __init__(
        self, name: str, chunks: Sequence[Cells], options: ReadOptions, notes: Notes
    ) -> None:
        self.name = name
        self._options = options
        self._parts = [cells.values(name) for cells in chunks]
        self._untyped = chunks[0].untyped
        as_text = fold(name) in map(fold, options.text_columns)
        as_number = fold(name) in map(fold, options.number_columns)
        words = [part.present() for part in self._parts if pa.types.is_string(part.array.type)]
        # Arrow and Parquet have types for dates, so their text is meant as text.
        spelled = not (as_text or as_number) and chunks[0].unit == "line"
        as_text |= spelled and any(_matches(one.array, _LEADING_ZERO).any() for one in words)
        self._has_times = not (as_text or as_number) and (
            any(pa.types.is_temporal(part.array.type) for part in self._parts)
            or (spelled and self._are_dates(words))
        )
        self.reader = _Reader(name, options, None, as_text=as_text, as_number=as_number)
        if not self._has_times:
            for part in self._parts:
                quoted = as_number and pa.types.is_string(part.array.type)
                self.reader.survey(part, untyped=self._untyped or quoted)
            self.reader.choose_type(notes)

    def read(
        self, usual: DecimalMark | None, assume_point: bool, before: pa.DataType | None
    ) -> pa.ChunkedArray:
        if self._has_times:
            return self._read_times()
        if self.reader.type is None:
            arrays = [part.array for part in self._parts]
            if before and all(array.null_count == len(array) for array in arrays):
                return pa.chunked_array([pa.nulls(sum(map(len, arrays)), before)])
            self.reader.type = "VARCHAR"
        self.reader.choose_mark(usual, assume_point=assume_point)
        return pa.chunked_array([self.reader.read(part) for part in self._parts])

    def _are_dates(self, words: Sequence[Values]) -> bool:
        """A few stray words must not turn a column of dates into text, so they are refused."""
        dates = others = 0
        for part in words:
            text = without_missing(part.array, keep_nan=False).drop_null()
            found = np.zeros(len(text), bool)
            for form in (*PLAIN_FORMS, ORDERED_FORMS["dmy"]):
                found |= _matches(text, f"(?i)^(?:{form})$")
            if not self._options.date_order:
                found &= ~_matches(text, _CODE)
            dates, others = dates + int(found.sum()), others + int((~found).sum())
        return dates > 0 and dates >= others

    def _read_times(self) -> pa.ChunkedArray:
        parts = [
            part.holding(without_missing(part.array, keep_nan=False))
            if pa.types.is_string(part.array.type)
            else part
            for part in self._parts
        ]
        days_only = all(map(_are_days, (part.array for part in parts)))
        reader = TimeReader(_for_times(self._options, days_only))
        present = [part.present() for part in parts]
        try:
            for values in present:
                if len(values.array):
                    reader.survey(values, untyped=True)
            reader.decide()
            return pa.chunked_array(_times(part, reader, days_only) for part in parts)
        except BadInput as error:
            flag = self._options.remedy(file=f"--text {show(self.name)}", body=f"text={self.name}")
            remedy = f" To keep the column as text, give {flag}."
            if "no other date settles it" in error.detail and not self._options.is_file:
                remedy = " Or give date_order=dmy, mdy or ymd." + remedy
            raise BadInput(error.detail + remedy, **error.facts) from None


class _Reader(ColumnReader):
    TO_KEEP_TEXT = "name it in text="
    TO_SETTLE_MARK = "Give decimal=. or decimal=, to name the decimal mark."


def _for_times(options: ReadOptions, days_only: bool) -> ReadOptions:
    """`order` and `drop` settle only a row's own time. So they leave a table's to be refused."""
    return replace(
        options,
        timezone=None if days_only else options.timezone,
        repeated_hour=options.repeated_hour or "order",
        skipped_hour=options.skipped_hour or "drop",
    )


def _are_days(array: pa.Array) -> bool:
    if pa.types.is_string(array.type):
        return not _matches(array, _CLOCK).any()
    return bool(pa.types.is_date(array.type) or pa.types.is_null(array.type))


def _times(values: Values, reader: TimeReader, days_only: bool) -> pa.Array:
    valid, present = to_mask(values.array.is_valid()), values.present()
    filled = np.zeros(len(valid), np.int64)
    if valid.any():
        filled[valid], nanos = reader.read(present)
        if nanos.any():
            raise present.first(nanos > 0).refuse("has nanoseconds. Write it as microseconds.")
    if days_only:
        return pa.array((filled // _DAY_US).astype(np.int32), pa.date32(), mask=~valid)
    return pa.array(filled, TIME_TYPE, mask=~valid)


def _matches(text: pa.Array, pattern: str) -> Mask:
    return to_mask(pc.match_substring_regex(text, pattern))


def _check_names(names: Sequence[str], options: ReadOptions) -> None:
    check_distinct(names)
    if len(names) > MAX_COLUMNS:
        raise BadInput(f"The table has more than the limit of {MAX_COLUMNS} columns. Split it.")
    for name in names:
        check_name("column", name)
    as_text = set(map(fold, options.text_columns))
    for given in (*options.text_columns, *options.number_columns):
        if fold(given) not in map(fold, names):
            raise BadInput(
                f"{show(given)} is not among the columns ({show_all(names)}). Correct its name.",
                column=given,
            )
    for both in (name for name in options.number_columns if fold(name) in as_text):
        raise BadInput(f"{show(both)} cannot be both text and a number. Choose one.", column=both)
