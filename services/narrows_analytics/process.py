"""The service's end of a pipeline's process."""

import asyncio
from collections.abc import Callable, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from narrows.model.errors import NarrowsError, TooCostly, Unavailable
from narrows.runtime.worker_process import WorkerProcess
from narrows_analytics.journal import Journal
from narrows_analytics.messages import Check, Describe, Epoch, Lodged, Preload, Returned, Start

_COMPILE_WITHIN_S = 120
_SPARE_S = 20


class Process:
    def __init__(self, folder: Path, memory_bytes: int) -> None:
        try:
            self._worker = WorkerProcess("narrows_analytics.engine", folder, memory_bytes)
        except OSError as error:
            raise Unavailable(f"Cannot start a pipeline's process: {error.strerror}.") from error
        self._threads = ThreadPoolExecutor(2, "pipeline")
        self._sending = ThreadPoolExecutor(1, "pipeline")
        self._has_ended = False
        self.preloaded: Set[str] = frozenset()

    @property
    def is_alive(self) -> bool:
        return not self._has_ended and self._worker.process.poll() is None

    async def compile(self, job: Check | Describe | Preload | Start) -> Any:
        try:
            async with asyncio.timeout(_COMPILE_WITHIN_S):
                await self.send(job)
                return await self.receive()
        except TimeoutError:
            self.end()
            raise TooCostly(
                f"It takes over {_COMPILE_WITHIN_S} s to set up. Simplify it."
            ) from None
        except asyncio.CancelledError:
            self.end()
            raise

    async def send(
        self, message: Check | Describe | Lodged | Preload | Start | Epoch | Returned
    ) -> None:
        """If the process has ended, `receive` says why."""
        try:
            await asyncio.wrap_future(self._sending.submit(self._worker.channel.send, message))
        except OSError:
            self._worker.process.kill()

    async def receive(self) -> Any:
        try:
            message = await asyncio.wrap_future(self._threads.submit(self._worker.channel.recv))
        except (EOFError, OSError) as error:
            raise TooCostly(
                "Its process has died, most likely for lack of memory. See the site's log."
            ) from error
        if isinstance(message, NarrowsError):
            raise message
        return message

    def end(self) -> None:
        if not self._has_ended:
            self._has_ended = True
            self._worker.process.kill()
            self._threads.submit(self._worker.end)
            self._threads.shutdown(wait=False)
            self._sending.shutdown(wait=False)


class Spares:
    """The process that has checked a pipeline goes on to run it."""

    def __init__(self, new: Callable[[], Process]) -> None:
        self._new, self._one_at_a_time = new, asyncio.Lock()
        self._spare: tuple[Process, asyncio.TimerHandle] | None = None

    async def ask(self, job: Check | Describe | Preload) -> Any:
        async with self._one_at_a_time:
            process = self.take()
            try:
                answer = await process.compile(job)
                process.preloaded = (
                    set(job.chunks) if isinstance(job, Preload) else process.preloaded
                )
                return answer
            finally:
                self.give_back(process)

    async def warm(self, journal: Journal) -> None:
        """While the last version still runs, so that the pause does not grow with the state."""
        with suppress(NarrowsError):
            await self.ask(Preload((await journal.load())[1]))

    def take(self) -> Process:
        spare, self._spare = self._spare, None
        if spare:
            spare[1].cancel()
            if spare[0].is_alive:
                return spare[0]
            spare[0].end()
        return self._new()

    def give_back(self, process: Process) -> None:
        self.close()
        self._spare = process, asyncio.get_running_loop().call_later(_SPARE_S, self.close)

    def close(self) -> None:
        spare, self._spare = self._spare, None
        if spare:
            spare[1].cancel()
            spare[0].end()
