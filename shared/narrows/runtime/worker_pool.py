"""A pool of processes that run queries. They start on demand, and stop when idle."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from narrows.model.errors import NarrowsError, TooCostly, Unavailable
from narrows.runtime.worker_process import WorkerProcess

R = TypeVar("R")

IDLE_S = 60
MAX_WAITING_JOBS = 1000


class Job(Generic[R]):
    """A request whose outcome is an `R`."""


class WorkerPool:
    def __init__(self, module: str, folder: Path, memory_bytes: int, most: int) -> None:
        self._module = module
        self._folder = folder
        self._memory_bytes = memory_bytes
        self._slots = asyncio.Semaphore(most)
        self._threads = ThreadPoolExecutor(2 * most + 1, "query")
        self._idle: list[WorkerProcess] = []
        self._jobs = 0
        self.count = 0

    async def run(self, job: Job[R]) -> R:
        """Cancelling this kills the worker, whatever it is doing."""
        if self._jobs >= MAX_WAITING_JOBS:
            raise Unavailable(f"Over {MAX_WAITING_JOBS} queries are waiting. Try again shortly.")
        self._jobs += 1
        try:
            async with self._slots:
                outcome = await self._run(job)
        finally:
            self._jobs -= 1
        if isinstance(outcome, NarrowsError):
            raise outcome
        return cast(R, outcome)

    @property
    def is_busy(self) -> bool:
        return self._jobs > 0

    async def keep_trimming(self) -> None:
        while True:
            await asyncio.sleep(IDLE_S / 4)
            while self._idle and self._idle[0].last_used <= time.monotonic() - IDLE_S:
                self._end(self._idle.pop(0))

    def close(self) -> None:
        while self._idle:
            self._end(self._idle.pop())
        self._threads.shutdown()

    async def _run(self, job: Job[Any]) -> Any:
        worker, sound = self._take(), False
        try:
            outcome = await asyncio.wrap_future(self._threads.submit(worker.do, job))
            # A worker that has been to its limit keeps much of that memory.
            sound = not isinstance(outcome, TooCostly)
        except (EOFError, OSError) as error:
            raise TooCostly(
                "The query's worker died, most likely for lack of memory: its limit is "
                f"{self._memory_bytes} bytes. Narrow the query, or raise query_memory_bytes.",
                limit="memory",
            ) from error
        finally:
            if sound:
                worker.last_used = time.monotonic()
                self._idle.append(worker)
            else:
                self._end(worker)
        return outcome

    def _take(self) -> WorkerProcess:
        while self._idle:
            if (worker := self._idle.pop()).process.poll() is None:
                return worker
            self._end(worker)
        try:
            worker = WorkerProcess(self._module, self._folder, self._memory_bytes)
        except OSError as error:
            raise Unavailable(f"Cannot start a query worker: {error.strerror}.") from error
        self.count += 1
        return worker

    def _end(self, worker: WorkerProcess) -> None:
        self.count -= 1
        worker.process.kill()
        self._threads.submit(worker.end)
