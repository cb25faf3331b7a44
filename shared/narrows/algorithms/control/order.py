"""Telling new firings from those that are repeated or overtaken."""

import hashlib
from dataclasses import dataclass, field

from narrows.algorithms.control.events import Resolved

MAX_SERIES = 1024
_IDS = 8


@dataclass
class _Mark:
    latest: float
    """The time of the latest firing or resolution."""
    resolved: float | None = None
    noted_at: float = 0
    ids: list[str] = field(default_factory=list)
    """Of the last few, since time cannot order those that share one."""


@dataclass
class Order:
    marks: dict[str, _Mark] = field(default_factory=dict)
    floor: float = 0
    """The latest time of any mark that was forgotten for lack of room."""

    def take_firing(self, holder: str, firing: str, time: float, now: float) -> bool:
        """Whether it is news."""
        mark, key = self.marks.get(holder), _short(f"+{firing}")
        if (time < mark.latest or key in mark.ids) if mark else time <= self.floor:
            return False
        self._note(holder, key, now).latest = time
        return True

    def take_resolution(self, event: Resolved, now: float, max_ahead_s: float) -> bool:
        """Whether it is news. A time that is far ahead makes nothing else late."""
        time, key = event.time, _short(f"-{event.firing}")
        if mark := self.marks.get(event.holder):
            is_next = event.conclusive and (mark.resolved is None or time >= mark.resolved)
            if key in mark.ids or not (is_next or time >= mark.latest):
                return False
        mark = self._note(event.holder, key, now)
        if time <= now + max_ahead_s:
            mark.latest, mark.resolved = max(mark.latest, time), time
        return True

    def trim(self, now: float, max_age_s: float, held: set[str]) -> None:
        """Forget what only a stale firing could need, and times from a clock since set back."""
        self.floor = self.floor if self.floor <= now + max_age_s else 0
        for holder, mark in list(self.marks.items()):
            if mark.latest > now + max_age_s:
                mark.latest, mark.resolved, mark.noted_at = 0, None, now
            elif holder in held:
                continue
            elif max(mark.latest, mark.noted_at) < now - max_age_s:
                del self.marks[holder]
            elif len(self.marks) > MAX_SERIES:
                self.floor = max(self.floor, self.marks.pop(holder).latest)

    def _note(self, holder: str, key: str, now: float) -> _Mark:
        # Put last, so that those heard from longest ago are forgotten first.
        mark = self.marks[holder] = self.marks.pop(holder, _Mark(self.floor))
        mark.noted_at, mark.ids = now, [*mark.ids[1 - _IDS :], key]
        return mark


def _short(firing: str) -> str:
    return hashlib.blake2b(firing.encode(), digest_size=8).hexdigest()
