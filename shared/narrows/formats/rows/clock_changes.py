"""The rows of one input whose local time a clock change skips or repeats."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo

import numpy as np

from narrows.formats.rows.cells import Ints, Mask, Notes, Spot, Values
from narrows.formats.rows.options import ReadOptions
from narrows.formats.rows.passings import find_passings
from narrows.formats.rows.time_text import Instants
from narrows.formats.rows.zones import repeats_s
from narrows.model.errors import TooLarge

# Rows in the repeated hours and the hour on either side, which are kept to find their order.
MAX_ORDERED_ROWS = 2_000_000

_MARGIN_S = 3600


@dataclass
class Tally:
    rows: int = 0
    first: Spot | None = None

    def add(self, values: Values, found: Mask) -> None:
        self.rows += int(found.sum())
        if self.first is None and found.any():
            self.first = values.first(found)

    def __str__(self) -> str:
        return (
            f"1 row ({self.first})" if self.rows == 1 else f"{self.rows:,} rows (from {self.first})"
        )


class ClockChanges:
    """Call `survey` with every chunk, then `decide`. Rows are numbered from 0 across chunks."""

    def __init__(self, options: ReadOptions, zone: tzinfo) -> None:
        self._options = options
        self._zone = zone
        self._skipped, self._repeated = Tally(), Tally()
        self._near: list[Ints] = []
        self._near_rows = 0
        self._later_rows = self._later_us = np.zeros(0, np.int64)

    def survey(
        self, values: Values, times: Instants, first_row: int, series_of: Callable[[Mask], Ints]
    ) -> None:
        repeat_s = repeats_s(times.seconds, self._zone) * ~times.zoned
        self._skipped.add(values, repeat_s < 0)
        self._repeated.add(values, near := repeat_s > 0)
        if self._options.repeated_hour != "order":
            return
        for margin_s in (-_MARGIN_S, _MARGIN_S):
            near |= (repeats_s(times.seconds + margin_s, self._zone) > 0) & ~times.zoned
        if not near.any():
            return
        self._near_rows += int(near.sum())
        if self._near_rows > MAX_ORDERED_ROWS:
            raise TooLarge(
                f"More than the limit of {MAX_ORDERED_ROWS:,} rows are within an hour of a "
                "repeated hour, too many to go by their order. Split them by machine."
            )
        clock_us = times.seconds[near] * 10**6 + times.nanos[near] // 1000
        rows, lines = first_row + np.flatnonzero(near), values.lines[near]
        self._near.append(
            np.stack([rows, lines, clock_us, repeat_s[near] * 10**6, series_of(near)])
        )

    def decide(self, notes: Notes) -> None:
        """Say what the options do to these rows, or refuse an order that tells nothing."""
        options, zone = self._options, self._options.timezone
        if self._skipped.rows and options.skipped_hour:
            done = "Dropped" if options.skipped_hour == "drop" else "Moved forward"
            notes.decide(f"{done}: {self._skipped} in an hour that {zone} skips.")
        if self._repeated.rows and options.repeated_hour:
            taken = f"Taken as the {options.repeated_hour} passing"
            if options.repeated_hour == "order":
                self._follow_order(notes)
                later = len(self._later_rows)
                taken = (
                    f"By their order, {self._repeated.rows - later:,} earlier and {later:,} later"
                )
            notes.decide(f"{taken}: {self._repeated} in an hour that {zone} repeats.")

    def delays_us(self, first_row: int, count: int) -> Ints:
        """What the order adds to each of these rows' times, taken as the earlier passing."""
        delays = np.zeros(count, np.int64)
        some = slice(*np.searchsorted(self._later_rows, [first_row, first_row + count]))
        delays[self._later_rows[some] - first_row] = self._later_us[some]
        return delays

    def _follow_order(self, notes: Notes) -> None:
        rows, lines, clock_us, repeat_us, series = np.concatenate(self._near, axis=1)
        self._near.clear()
        found, options = find_passings(clock_us, repeat_us, series), self._options

        def first(mask: Mask) -> Spot:
            like, at = self._repeated.first, mask.argmax()
            assert like is not None
            clock = datetime(1970, 1, 1) + timedelta(microseconds=int(clock_us[at]))
            return Spot(like.unit, int(lines[at]), like.column, str(clock))

        twice = f"happened twice in {options.timezone}, and"
        either = options.remedy(
            file="give --repeated-hour earlier or later.",
            body="give repeated_hour=earlier or later, or write each time's offset.",
        )
        if found.tangled.any():
            tags = options.remedy(file="--tag-column", body="tags=")
            raise first(found.tangled).refuse(
                f"{twice} the times of its series do not step back just once there. If the rows "
                f"are of several machines, name the column that tells them apart with {tags}. "
                f"Otherwise {either}"
            )
        # The sender of a body would not see the warning.
        if (lost := found.adrift if options.is_file else found.unsure).any():
            raise first(lost).refuse(
                f"{twice} the rows around it do not show which is meant. Instead, {either}"
            )
        if found.unsure.any():
            unsure = Tally(int(found.unsure.sum()), first(found.unsure))
            notes.warn(
                f"The order does not settle {unsure} in the repeated hour, whose series shows no "
                "step back. The earlier passing is taken."
            )
        self._later_rows, self._later_us = rows[found.later], repeat_us[found.later]
