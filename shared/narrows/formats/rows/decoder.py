"""Cells to batches."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from narrows.formats.rows.cells import (
    Cells,
    Ints,
    Notes,
    Values,
    check_distinct,
    show,
    show_all,
    to_mask,
    too_many_columns,
)
from narrows.formats.rows.columns import MARK_NAMES, ColumnReader
from narrows.formats.rows.options import ReadOptions
from narrows.formats.rows.times import TimeReader
from narrows.model.batch import NANOS_TYPE, TIME_TYPE, Batch
from narrows.model.errors import BadInput
from narrows.model.names import MAX_COLUMNS, NANOS, TIME, check_column_name, fold
from narrows.model.schema import StreamSchema


class Decoder:
    """Call `survey` with every chunk, then `decide`, then `decode` with each chunk again.

    `time_columns` are spelled as in the cells. With none, every row gets `arrival_us`.
    """

    def __init__(
        self,
        stream: str,
        options: ReadOptions,
        *,
        known: StreamSchema | None,
        tags: Sequence[str],
        time_columns: Sequence[str],
        arrival_us: int,
    ) -> None:
        self._stream = stream
        self._options = options
        self._known = known
        self._named_tags = tags
        self._tags = {fold(name) for name in (*tags, *(known.tags if known else ()))}
        self._text = self._tags | {fold(name) for name in options.text_columns}
        self._numbers = {fold(name) for name in options.number_columns}
        self._time_columns = time_columns
        self._arrival_us = arrival_us
        self._times = TimeReader(options)
        self._columns: dict[str, ColumnReader] = {}
        self._has_rows = False

    def survey(self, cells: Cells) -> None:
        if not len(cells):
            return
        self._has_rows = True
        fields = [name for name in cells.columns if name not in self._time_columns]
        if self._time_columns and not cells.untyped and NANOS in fields:
            fields.remove(NANOS)
        if new := [name for name in fields if name not in self._columns]:
            check_distinct([*self._time_columns, *self._columns, *new])
            for name in new:
                self._add_column(name)
        if self._time_columns:
            self._times.survey(self._time_values(cells), untyped=cells.untyped)
        for name in fields:
            self._columns[name].survey(cells.values(name), untyped=cells.untyped)

    def decide(self, notes: Notes, *, assume_point: bool = True) -> None:
        """Settle every column, or refuse. `assume_point` reads a lone 1.234 as a decimal."""
        if not self._has_rows:
            return
        if self._time_columns:
            source = " and ".join(map(show, self._time_columns))
            notes.decide(f"Time is from {source}: {self._times.decide()}.")
        present = {fold(name) for name in self._columns}
        for tag in self._named_tags:
            if fold(tag) not in present and not (self._known and self._known.column(tag)):
                raise BadInput(
                    f"The tag {show(tag)} is not among the columns ({show_all(self._columns)}). "
                    "Correct its name.",
                    column=tag,
                )
        columns = self._columns.values()
        for column in columns:
            column.choose_type(notes)
        marks = {mark for column in columns for mark in column.marks}
        for column in columns:
            usual = next(iter(marks)) if len(marks) == 1 else None
            column.choose_mark(usual, assume_point=assume_point)

        if commas := [column.name for column in columns if column.mark == "," and column.marks]:
            notes.decide(f"Numbers have a decimal comma, as in {show_all(commas, 3)}.")
        unproven = [column for column in columns if column.unproven and not self._options.decimal]
        if unproven:
            reason = "as other columns have" if marks else "see --decimal"
            notes.decide(
                f"Numbers such as {unproven[0].unproven}, in "
                f"{show_all((column.name for column in unproven), 3)}, are read with a decimal "
                f"{MARK_NAMES[unproven[0].mark]} ({reason})."
            )
        if words := sorted({word for column in columns for word in column.missing}):
            notes.decide(f"Read as missing: {show_all(words)}.")
        if empty := [column.name for column in columns if column.type is None]:
            notes.decide(f"Left out for having no values: {show_all(empty)}.")

    def decode(self, cells: Cells) -> Batch:
        micros, nanos = self._read_times(cells)
        arrays = {TIME: pa.array(micros, TIME_TYPE)}
        if nanos.any():
            arrays[NANOS] = pa.array(nanos.astype(np.int16), NANOS_TYPE)
        for name, column in self._columns.items():
            if column.type is not None:
                arrays[name] = column.read(cells.values(name))
        tags = tuple(name for name in arrays if name in self._columns and fold(name) in self._tags)
        return Batch(self._stream, pa.table(arrays), tags)

    def _add_column(self, name: str) -> None:
        try:
            check_column_name(name)
        except BadInput as error:
            detail = error.detail + self._options.remedy(file=" See --rename and --drop.", body="")
            raise BadInput(detail, column=name) from None
        if len(self._columns) == MAX_COLUMNS:
            raise too_many_columns(name)
        stored = self._known.column(name) if self._known else None
        self._columns[name] = ColumnReader(
            name,
            self._options,
            stored.type if stored else None,
            as_text=fold(name) in self._text,
            as_number=fold(name) in self._numbers,
        )

    def _time_values(self, cells: Cells) -> Values:
        first, *others = map(cells.values, self._time_columns)
        if not others:
            return first
        # A spreadsheet or a database may keep a date as its midnight.
        date = pc.replace_substring_regex(
            first.array.cast(pa.string()), r"[ T]00:00(:00(\.0+)?)?$", ""
        )
        rest = (values.array.cast(pa.string()) for values in others)
        joined = pc.binary_join_element_wise(date, *rest, " ")
        return Values(" ".join(self._time_columns), joined, cells.lines, cells.unit)

    def _read_times(self, cells: Cells) -> tuple[Ints, Ints]:
        if not self._time_columns:
            return np.full(len(cells), self._arrival_us), np.zeros(len(cells), np.int64)
        micros, nanos = self._times.read(self._time_values(cells))
        if NANOS not in cells.columns:
            return micros, nanos
        given = cells.values(NANOS)
        if given.array.null_count == len(cells):
            return micros, nanos
        if not pa.types.is_integer(given.array.type):
            raise given.present().spot(0).refuse("is not an integer from 0 to 999.")
        extra = given.array.fill_null(0).to_numpy()
        if (outside := (extra < 0) | (extra > 999)).any():
            raise given.first(outside).refuse("is not an integer from 0 to 999.")
        if (both := to_mask(given.array.is_valid()) & (nanos > 0) & (nanos != extra)).any():
            raise given.first(both).refuse("contradicts the time's own nanoseconds. Send one.")
        return micros, np.maximum(nanos, extra.astype(np.int64))
