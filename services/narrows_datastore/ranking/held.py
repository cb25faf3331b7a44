"""The lists that this site holds between the rounds of a top-k."""

import asyncio
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass

from prometheus_client import Counter

from narrows.algorithms.topk.node import RankedList

# A list that has answered a second round is seldom needed for a third, and soon if at all.
_SPENT_AFTER_S = 5
_SWEEP_S = 1


@dataclass
class _Held:
    ranked: RankedList
    since: float
    is_asked: bool = False


class HeldLists:
    """No message releases a list, as that would cost a tenth of a top-k's bytes."""

    def __init__(
        self, max_bytes: int, outcomes: Counter, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._outcomes = outcomes
        self._max_bytes = max_bytes
        self._clock = clock
        self._lists: dict[str, _Held] = {}

    @property
    def size(self) -> int:
        return sum(held.ranked.size for held in list(self._lists.values()))

    def make_room(self, size: int) -> bool:
        """Says if there is room now. Spent lists give way, the oldest first."""
        self.release_expired()
        before = self._clock() - _SPENT_AFTER_S
        spent = [t for t, held in self._lists.items() if held.is_asked and held.since <= before]
        excess = self.size + size - self._max_bytes
        if excess > sum(self._lists[token].ranked.size for token in spent):
            self._outcomes.labels("no_room").inc()
            return False
        while excess > 0:
            excess -= self._lists.pop(spent.pop(0)).ranked.size
        return True

    def hold(self, ranked: RankedList) -> str:
        """Returns its token."""
        self._lists[token := secrets.token_urlsafe(6)] = _Held(ranked, self._clock())
        self._outcomes.labels("held").inc()
        return token

    def get(self, token: str) -> RankedList | None:
        """Its time starts again."""
        if held := self._lists.get(token):
            held.since, held.is_asked = self._clock(), True
        return held.ranked if held else None

    def release_expired(self) -> None:
        now, lists = self._clock(), self._lists.items()
        self._lists = {t: one for t, one in lists if now < one.since + one.ranked.opening.hold_s}

    async def keep_releasing(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_S)
            self.release_expired()
