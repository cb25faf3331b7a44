"""Processes that wait for a pipeline to run."""

import asyncio
from collections.abc import Callable, Set
from typing import Any, NamedTuple

from narrows_analytics.journal import Journal
from narrows_analytics.messages import Check, Describe
from narrows_analytics.process import Process

_SPARE_S = 20


class _Waiting(NamedTuple):
    process: Process
    chunks: Set[str]
    ending: asyncio.TimerHandle


class Spares:
    """One that has checked a pipeline may run any. One that has run it is for its next version."""

    def __init__(self, new: Callable[[], Process]) -> None:
        self._new, self._one_at_a_time = new, asyncio.Lock()
        self._waiting: dict[Journal | None, _Waiting] = {}

    async def ask(self, job: Check | Describe) -> Any:
        async with self._one_at_a_time:
            process = self.take()
            try:
                return await process.compile(job)
            finally:
                self.park(None, process)

    def take(self) -> Process:
        return spare[0] if (spare := self.take_back(None)) else self._new()

    def park(self, journal: Journal | None, process: Process) -> None:
        """It must have nothing under way."""
        self._end(journal)
        ending = asyncio.get_running_loop().call_later(_SPARE_S, self._end, journal)
        chunks = journal.book.state.chunks if journal else frozenset[str]()
        self._waiting[journal] = _Waiting(process, chunks, ending)

    def take_back(self, journal: Journal | None) -> tuple[Process, Set[str]] | None:
        """With the names of the chunks that it holds."""
        if (one := self._waiting.get(journal)) and one.process.is_alive:
            self._waiting.pop(journal).ending.cancel()
            return one.process, one.chunks
        self._end(journal)
        return None

    def close(self) -> None:
        for journal in list(self._waiting):
            self._end(journal)

    def _end(self, journal: Journal | None) -> None:
        if one := self._waiting.pop(journal, None):
            one.ending.cancel()
            one.process.end()
