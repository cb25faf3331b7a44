"""The slices that wait for a box's workers, and how long its queue is."""

import asyncio
import math
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass

from narrows.model.errors import Unavailable
from narrows.runtime.tasks import Signal
from narrows_analytics.elastic.wire import Slice


@dataclass(eq=False)
class Ticket:
    rows: int
    content: bytes
    answer: asyncio.Future[bytes]


class Stopwatch:
    """Adds up, over time, how many of something are under way."""

    def __init__(self) -> None:
        self._count, self._total_s, self._at = 0, 0.0, time.monotonic()

    def add(self, change: int) -> None:
        now = time.monotonic()
        self._total_s += self._count * (now - self._at)
        self._count, self._at = self._count + change, now

    def take_s(self) -> float:
        """Since it was last taken."""
        self.add(0)
        total_s, self._total_s = self._total_s, 0
        return total_s


class Line:
    """It is as long as the tasks let it be: each sends about two slices for each worker."""

    def __init__(self) -> None:
        self.changed = Signal()
        self.wanted = Stopwatch()
        """Runs while a task waits for the workers."""
        self.taken = Counter[float]()
        """By epoch, the rows that have come. The reader removes them."""
        self.upstream: Callable[[float], float] = lambda epoch: 0
        """The rows that are still to come after an epoch."""
        self._waiting, self._open = deque[Ticket](), set[Ticket]()
        self._behind: dict[int, int] = {}
        self._epoch, self._epoch_at = -math.inf, 0.0

    def __bool__(self) -> bool:
        return bool(self._waiting)

    @property
    def unserved(self) -> int:
        """The rows of the tasks' batches that no worker has yet."""
        behind = sum(self._behind.values()) if self._open else 0
        return behind + sum(one.rows for one in self._waiting)

    @property
    def to_come(self) -> float:
        return self.upstream(self._epoch)

    @property
    def waited_s(self) -> float:
        """How long the box has been at its batch."""
        return time.monotonic() - self._epoch_at if self._open else 0

    async def answer(self, head: Slice, content: bytes) -> bytes:
        ticket = Ticket(head.rows, content, asyncio.get_running_loop().create_future())
        if head.epoch != self._epoch:
            self._epoch, self._epoch_at = head.epoch, time.monotonic()
        self._behind[head.task] = head.behind
        self.taken[head.epoch] += 0 if head.is_again else head.rows
        self.wanted.add(not self._open)
        self._open.add(ticket)
        self._waiting.append(ticket)
        self.changed.notify()
        try:
            return await ticket.answer
        finally:
            self._open.remove(ticket)
            self.wanted.add(-(not self._open))
            if ticket in self._waiting:
                self._waiting.remove(ticket)

    def take(self) -> Ticket:
        return self._waiting.popleft()

    def put_back(self, ticket: Ticket) -> None:
        if not ticket.answer.done():
            self._waiting.appendleft(ticket)
            self.changed.notify()

    def refuse(self, reason: str) -> None:
        """What waits. That makes the pipeline start again from its checkpoint."""
        while self._waiting:
            if not (answer := self.take().answer).done():
                answer.set_exception(Unavailable(reason))

    def forget(self) -> None:
        """Of the run that has ended."""
        self.taken.clear()
        self._behind.clear()
        self.upstream = lambda epoch: 0
