"""Cells to batches, where a row's time may depend on other rows, or leave the row out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from narrows.formats.rows.cells import Cells, Ints, Mask, Notes
from narrows.formats.rows.clock_changes import ClockChanges
from narrows.formats.rows.decoder import Decoder
from narrows.formats.rows.midnights import Midnights
from narrows.formats.rows.options import DateOrder, ReadOptions
from narrows.formats.rows.times import TimeReader
from narrows.formats.rows.zones import find_zone, repeats_s
from narrows.model.batch import TIME_TYPE, Batch
from narrows.model.errors import BadInput
from narrows.model.names import TIME, fold


class LocalTimeDecoder(Decoder):
    """A Decoder that also applies `closing_midnight`, `drop` and `order` to the rows' own time.

    Each pass of `decode` must take all the surveyed chunks, in their order.
    """

    def __init__(self, stream: str, options: ReadOptions, **others: Any) -> None:
        _check_zone_is_given(options)
        repeated, skipped = options.repeated_hour, options.skipped_hour
        # Other columns of times have no order of their own, and a date in one is not a midnight.
        super().__init__(stream, replace(options, closing_midnight=False), **others)
        self._times = TimeReader(
            replace(
                options,
                repeated_hour="earlier" if repeated == "order" else repeated,
                skipped_hour="forward" if skipped == "drop" else skipped,
            )
        )
        self._local = options
        self._zone = find_zone(options.timezone or "UTC")
        self._midnights = Midnights()
        # Until the order of day and month is settled, each reading has other clock changes.
        self._changes: dict[DateOrder | None, ClockChanges] = {}
        self._series: dict[str, int] = {}
        self._surveyed_rows = self._decoded_rows = 0

    def survey(self, cells: Cells) -> None:
        super().survey(cells)
        if not len(cells) or not self._time_columns:
            return
        values, options = self._time_values(cells), self._local
        if options.is_file:
            self._midnights.survey(values, self._times.as_written(values))
        if options.repeated_hour or options.skipped_hour:
            for order, times in self._times.readings(values).items():
                changes = self._changes.setdefault(order, ClockChanges(options, self._zone))
                changes.survey(
                    values, times, self._surveyed_rows, lambda rows: self._series_of(cells, rows)
                )
        self._surveyed_rows += len(cells)

    def decide(self, notes: Notes, *, assume_point: bool = True) -> None:
        super().decide(notes, assume_point=assume_point)
        if self._surveyed_rows:
            self._midnights.decide(notes, closing=self._local.closing_midnight)
        if self._changes:
            self._changes[self._times.date_order].decide(notes)

    def decode(self, cells: Cells) -> Batch:
        return self.decode_some(cells)[0]

    def decode_some(self, cells: Cells) -> tuple[Batch, Mask]:
        """The batch, and which of the cells' rows it holds."""
        batch, kept = super().decode(cells), np.ones(len(cells), bool)
        if not self._changes:
            return batch, kept
        table, first_row = batch.table, self._decoded_rows
        self._decoded_rows = (first_row + len(cells)) % self._surveyed_rows
        delays_us = self._changes[self._times.date_order].delays_us(first_row, len(cells))
        if delays_us.any():
            micros = table[TIME].cast(pa.int64()).to_numpy() + delays_us
            table = table.set_column(0, TIME, pa.array(micros, TIME_TYPE))
        if self._local.skipped_hour == "drop":
            times = self._times.readings(self._time_values(cells))[self._times.date_order]
            kept = times.zoned | (repeats_s(times.seconds, self._zone) >= 0)
        return replace(batch, table=table if kept.all() else table.filter(kept)), kept

    def _series_of(self, cells: Cells, rows: Mask) -> Ints:
        """For each of these rows, a number that stands for its tags."""
        names = sorted((name for name in cells.columns if fold(name) in self._tags), key=fold)
        tags: Sequence[pa.Array] = [
            pc.binary_join_element_wise(
                fold(name), cells.columns[name].filter(rows).cast(pa.string()), "\x1f"
            )
            for name in names
        ]
        ends = pa.repeat("\n", int(rows.sum()))
        keys = pc.binary_join_element_wise(*tags, ends, "\x1e", null_handling="skip")
        coded, seen = keys.dictionary_encode(), self._series
        numbers = [seen.setdefault(key, len(seen)) for key in coded.dictionary.to_pylist()]
        return np.asarray(np.array(numbers, np.int64)[coded.indices.to_numpy()])


def _check_zone_is_given(options: ReadOptions) -> None:
    if (options.repeated_hour or options.skipped_hour) and not options.timezone:
        hour = "repeated" if options.repeated_hour else "skipped"
        raise BadInput(
            options.remedy(
                file=f"--{hour}-hour needs the zone whose clocks change. Give --timezone too.",
                body=f"{hour}_hour needs the zone whose clocks change. Give timezone too.",
            )
        )
