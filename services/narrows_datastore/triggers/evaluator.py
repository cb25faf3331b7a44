"""The triggers' worker process, which no query shares. It starts with the first job."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from narrows.model.errors import BadInput, NarrowsError, TooCostly, Unavailable
from narrows.runtime.settings import Settings
from narrows.runtime.worker_process import WorkerProcess
from narrows_datastore.triggers.jobs import Check, Forget, Judge

_MODULE = "narrows_datastore.triggers.worker"
_STARTS_WITHIN_S = 120


class Evaluator:
    """Hold `turn` around each use."""

    def __init__(self, folder: Path, settings: Settings) -> None:
        self.turn = asyncio.Lock()
        self.on_end: Callable[[], None] = lambda: None
        """Called when the worker has gone, and with it all that it held."""
        self._folder = folder
        self._settings = settings
        self._threads = ThreadPoolExecutor(2, "triggers")
        self._worker: WorkerProcess | None = None

    @property
    def is_running(self) -> bool:
        return self._worker is not None

    async def start(self) -> None:
        """Unless it runs. Raises Unavailable."""
        if self._worker and self._worker.process.poll() is None:
            return
        self.stop()
        try:
            memory_bytes = int(self._settings.trigger_memory_bytes)
            self._worker = WorkerProcess(_MODULE, self._folder, memory_bytes)
            await self._within(_STARTS_WITHIN_S, Forget(()))
        except (OSError, TooCostly) as error:
            raise Unavailable("Cannot start the triggers' worker. See the site's log.") from error

    async def do(self, job: Check | Judge | Forget) -> Any:
        """After `start`. Any error but a Check's refusal ends the worker."""
        outcome = await self._within(self._settings.trigger_timeout_s, job)
        if isinstance(outcome, NarrowsError):
            if type(outcome) is not BadInput or not isinstance(job, Check):
                self.stop()
            raise self._lacks_memory() if outcome.facts.get("limit") == "memory" else outcome
        return outcome

    def stop(self) -> None:
        if worker := self._worker:
            self._worker = None
            worker.process.kill()
            self._threads.submit(worker.end)
            self.on_end()

    def close(self) -> None:
        self.stop()
        self._threads.shutdown(wait=False)

    async def _within(self, limit_s: float, job: object) -> Any:
        assert self._worker
        try:
            async with asyncio.timeout(limit_s):
                return await asyncio.wrap_future(self._threads.submit(self._worker.do, job))
        except TimeoutError:
            self.stop()
            raise TooCostly(
                f"It took over {limit_s:g} s. Simplify its SQL, or raise trigger_timeout_s."
            ) from None
        except (EOFError, OSError) as error:
            self.stop()
            raise self._lacks_memory() from error
        except asyncio.CancelledError:
            self.stop()
            raise

    def _lacks_memory(self) -> TooCostly:
        return TooCostly(
            "It ran out of memory, or its worker ended. Simplify its SQL, or raise "
            f"trigger_memory_bytes from {self._settings.trigger_memory_bytes}."
        )
