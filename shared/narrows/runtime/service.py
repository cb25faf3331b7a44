"""What a service is given, and what it gives back."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastapi import APIRouter
from prometheus_client import CollectorRegistry

from narrows.runtime.peers import Peers
from narrows.runtime.settings import Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Context:
    settings: Settings
    folder: Path
    """This service's own folder, locked against other processes."""
    peers: Peers
    metrics: CollectorRegistry


@dataclass(frozen=True)
class Service:
    """Returned by the `create(context)` that a `narrows.services` entry point names.

    `create` runs before the event loop and may block, to recover its files. `running` is entered
    before the first request and left after the last.
    """

    router: APIRouter
    running: Callable[[], AbstractAsyncContextManager[None]]


@asynccontextmanager
async def background(*loops: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run `loops` for the length of the block, then cancel and await them."""
    tasks = [asyncio.create_task(loop) for loop in loops]
    for task in tasks:
        task.add_done_callback(_log_failure)
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        for outcome in await asyncio.gather(*tasks, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome


def _log_failure(task: asyncio.Task[None]) -> None:
    if not task.cancelled() and (error := task.exception()):
        log.error("A background loop has failed. Restart this service.", exc_info=error)


class Signal:
    """Wakes all who wait for some state to change."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def notify(self) -> None:
        self._event.set()
        self._event = asyncio.Event()

    async def until(self, condition: Callable[[], object], wait_s: float | None) -> bool:
        """Whether `condition` held within `wait_s`. It is checked now and after each `notify`."""
        try:
            async with asyncio.timeout(wait_s):
                while not condition():
                    await self._event.wait()
        except TimeoutError:
            return False
        return True
