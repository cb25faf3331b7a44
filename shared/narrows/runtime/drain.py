"""Lets users' work finish when the process is told to stop."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from narrows.runtime import request_ids
from narrows.runtime.tasks import Signal

# For work that is cut at the limit to say so to its caller.
_LAST_WORDS_S = 0.5


class Drain:
    """Work is a user's if it has a request id. The rest resumes by itself, and gets no time."""

    def __init__(self, limit_s: float) -> None:
        self.begun = asyncio.Event()
        self._limit_s = limit_s
        self._ends_at = 0.0
        self._holds = 0
        self._released = Signal()

    @contextmanager
    def holding(self) -> Iterator[None]:
        if request_ids.current() is None:
            yield
            return
        self._holds += 1
        try:
            yield
        finally:
            self._holds -= 1
            if self.begun.is_set():
                self._released.notify()

    async def out_of_time(self) -> None:
        """Returns when the caller's work must end."""
        await self.begun.wait()
        if request_ids.current() is not None:
            await asyncio.sleep(self._ends_at - asyncio.get_running_loop().time())

    async def run(self) -> bool:
        """Begin, and say whether all work has finished in time."""
        self._ends_at = asyncio.get_running_loop().time() + self._limit_s
        self.begun.set()
        return await self._released.until(lambda: not self._holds, self._limit_s + _LAST_WORDS_S)
