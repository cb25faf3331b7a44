"""Telling new firings from those that are repeated or overtaken.

`horizon` is the latest time that can be believed.
"""

import hashlib
from dataclasses import dataclass, field

from narrows.algorithms.control.events import Resolved

MAX_SERIES = 1024
_IDS = 8


@dataclass
class _Mark:
    latest: float
    """The time of the latest firing or resolution."""
    resolution: tuple[float, str] | None = None
    """The time and the id of the last."""
    ids: list[str] = field(default_factory=list)
    """Of the last few, since time cannot order those that share one."""
    lapsed: bool = False
    """The claim of its firing has ended, though nobody has asked for that."""


@dataclass
class Order:
    marks: dict[str, _Mark] = field(default_factory=dict)
    floor: float = 0
    """The latest time of any mark that was forgotten for lack of room."""

    def take_firing(self, holder: str, firing: str, time: float, horizon: float) -> bool:
        """Whether it is news."""
        mark, key = self._mark(holder, horizon), _short(f"+{firing}")
        if (time < mark.latest or key in mark.ids) if mark else time <= self.floor:
            return False
        self._note(holder, key).latest = time
        return True

    def lapse(self, holder: str) -> None:
        if mark := self.marks.get(holder):
            mark.lapsed = True

    def take_confirmation(self, holder: str, time: float) -> bool:
        """Whether a firing that has been seen, and still holds at `time`, is to claim anew."""
        if not ((mark := self.marks.get(holder)) and mark.lapsed and time > mark.latest):
            return False
        mark.lapsed = False
        return True

    def take_resolution(self, event: Resolved, horizon: float) -> bool:
        """Whether it is news."""
        time, key = event.time, _short(f"-{event.firing}")
        if mark := self._mark(event.holder, horizon):
            last = mark.resolution
            is_next = event.conclusive and (not last or (time >= last[0] and key != last[1]))
            if key in mark.ids or not (is_next or time >= mark.latest):
                return False
        mark = self._note(event.holder, key)
        if time <= horizon:
            mark.latest, mark.resolution = max(mark.latest, time), (time, key)
        return True

    def trim(self, held: set[str]) -> None:
        if (excess := len(self.marks) - MAX_SERIES) > 0:
            for holder in [each for each in self.marks if each not in held][:excess]:
                self.floor = max(self.floor, self.marks.pop(holder).latest)

    def _mark(self, holder: str, horizon: float) -> _Mark | None:
        """Less any time from a clock that has since been set back."""
        self.floor = self.floor if self.floor <= horizon else 0
        if (mark := self.marks.get(holder)) and mark.latest > horizon:
            mark.latest, mark.resolution = 0, None
        return mark

    def _note(self, holder: str, key: str) -> _Mark:
        # Put last, so that those heard from longest ago are forgotten first.
        mark = self.marks[holder] = self.marks.pop(holder, _Mark(self.floor))
        mark.ids, mark.lapsed = [*mark.ids[1 - _IDS :], key], False
        return mark


def _short(firing: str) -> str:
    return hashlib.blake2b(firing.encode(), digest_size=8).hexdigest()
