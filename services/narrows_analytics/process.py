"""The service's end of a pipeline's process."""

import asyncio
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from narrows.model.errors import NarrowsError, TooCostly, Unavailable
from narrows.runtime.worker_process import WorkerProcess
from narrows_analytics.messages import Check, Describe, Epoch, Lodged, Prepare, Returned, Start

COMPILE_WITHIN_S = 120


class Process:
    def __init__(self, folder: Path, memory_bytes: int) -> None:
        try:
            self._worker = WorkerProcess("narrows_analytics.engine", folder, memory_bytes)
        except OSError as error:
            raise Unavailable(f"Cannot start a pipeline's process: {error.strerror}.") from error
        self._threads = ThreadPoolExecutor(2, "pipeline")
        self._sending = ThreadPoolExecutor(1, "pipeline")
        self._has_ended = False
        self._receiving: Future[Any] | None = None

    @property
    def is_alive(self) -> bool:
        return not self._has_ended and self._worker.process.poll() is None

    async def compile(self, job: Check | Describe | Start) -> Any:
        try:
            async with asyncio.timeout(COMPILE_WITHIN_S):
                await self.send(job)
                return await self.receive()
        except TimeoutError:
            self.end()
            raise TooCostly(f"It takes over {COMPILE_WITHIN_S} s to set up. Simplify it.") from None
        except asyncio.CancelledError:
            self.end()
            raise

    async def send(
        self, message: Check | Describe | Lodged | Prepare | Start | Epoch | Returned
    ) -> None:
        """If the process has ended, `receive` says why."""
        try:
            await asyncio.wrap_future(self._sending.submit(self._worker.channel.send, message))
        except OSError:
            self._worker.process.kill()

    async def receive(self) -> Any:
        """What comes for a caller that is cancelled goes to the next."""
        if not self._receiving or self._receiving.cancelled():
            self._receiving = self._threads.submit(self._worker.channel.recv)
        try:
            message = await asyncio.wrap_future(self._receiving)
        except (EOFError, OSError) as error:
            raise TooCostly(
                "Its process has died, most likely for lack of memory. See the site's log."
            ) from error
        self._receiving = None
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
