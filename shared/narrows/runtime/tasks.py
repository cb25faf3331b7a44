"""Running loops in the background, and waiting for state to change."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any

log = logging.getLogger(__name__)


@asynccontextmanager
async def background(
    *loops: Coroutine[Any, Any, None], on_failure: Callable[[], None] = lambda: None
) -> AsyncIterator[None]:
    """Run `loops` for the length of the block, then cancel and await them."""

    def ended(task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            log.error("A background loop has failed. Restart this service.", exc_info=error)
            on_failure()

    tasks = [asyncio.create_task(loop) for loop in loops]
    for task in tasks:
        task.add_done_callback(ended)
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        for outcome in await asyncio.gather(*tasks, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome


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


async def race(*tasks: asyncio.Task[Any]) -> set[asyncio.Task[Any]]:
    """Those that ended first. The others have been cancelled, and have ended too."""
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return done


async def until_one_ends(*parts: Coroutine[Any, Any, None]) -> None:
    """Runs them together, and raises what the first to end has raised."""
    for ended in await race(*map(asyncio.create_task, parts)):
        ended.result()


async def to_the_end(work: Coroutine[Any, Any, None]) -> None:
    """A caller that is cancelled waits for `work` first, and so keeps any lock until then."""
    task = asyncio.create_task(work)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        while not task.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([task])
        if not task.cancelled():
            task.exception()
        raise
