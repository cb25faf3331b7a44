"""Noticing a midnight that bears the date of the day that it ends."""

import numpy as np

from narrows.formats.rows.cells import Notes, Values
from narrows.formats.rows.clock_changes import Tally
from narrows.formats.rows.time_text import DAY_S, Instants


class Midnights:
    """Call `survey` with every chunk's times as written, then `decide`.

    Such a midnight follows the evening of its own date, and no more of that date follows it.
    """

    def __init__(self) -> None:
        self._all, self._closing = Tally(), Tally()
        self._last_s: int | None = None
        self._open = Tally()
        """The last time so far, if it is a midnight after its evening."""

    def survey(self, values: Values, times: Instants) -> None:
        self._all.add(values, times.midnight)
        seconds = times.seconds
        previous = np.append(seconds[0] if self._last_s is None else self._last_s, seconds[:-1])
        self._last_s = int(seconds[-1])
        # Several machines' rows at one time count as one.
        if not len(moves := np.flatnonzero(seconds != previous)):
            return
        back_s = (previous - seconds)[moves]
        ends = times.midnight[moves] & (back_s > DAY_S // 2) & (back_s < DAY_S)
        same_day = (back_s < 0) & (back_s > -DAY_S)
        if not same_day[0]:
            self._close()
        rows = np.arange(len(seconds))
        self._closing.add(values, np.isin(rows, moves[:-1][ends[:-1] & ~same_day[1:]]))
        self._open = Tally(1, values.spot(int(moves[-1]))) if ends[-1] else Tally()

    def decide(self, notes: Notes, *, closing: bool) -> None:
        self._close()
        if closing:
            moved = f"Moved to the next day: {self._all} at 00:00."
            notes.decide(moved if self._all.rows else "No time is 00:00, so none is moved.")
        elif count := self._closing.rows:
            times = "once" if count == 1 else f"{count:,} times"
            notes.warn(
                f"00:00 follows the evening of its own date {times}, as {self._closing.first} "
                "does. If it ends that day, give --closing-midnight, or it is stored a day early."
            )

    def _close(self) -> None:
        self._closing.rows += self._open.rows
        self._closing.first = self._closing.first or self._open.first
        self._open = Tally()
