"""A relay as a process: its two ports, its schedule and its end."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial

from narrows.model.errors import NarrowsError
from narrows_loadgen.wan import control
from narrows_loadgen.wan.clock import Clock
from narrows_loadgen.wan.relay import Relay
from narrows_loadgen.wan.schedule import Schedule

_Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None] | None]


async def serve(
    relay: Relay,
    listen: tuple[str, int],
    control_port: int,
    schedule: Schedule | None,
    on_ready: Callable[[], None],
) -> None:
    """Until SIGTERM or SIGINT."""
    stopped = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(relay.cut)
        stack.callback((await _listen(relay.accept, *listen, "--listen")).close)
        orders = partial(control.obey, relay)
        stack.callback((await _listen(orders, control.HOST, control_port, "--control-port")).close)
        if schedule:
            tasks = await stack.enter_async_context(asyncio.TaskGroup())
            stack.callback(tasks.create_task(schedule.run(relay, Clock())).cancel)
        on_ready()
        await stopped.wait()


async def _listen(handler: _Handler, host: str, port: int, flag: str) -> asyncio.Server:
    try:
        return await asyncio.start_server(handler, host, port)
    except OSError as error:
        raise NarrowsError(
            f"Cannot listen on {host}:{port} ({error.strerror}). Change {flag}."
        ) from error
