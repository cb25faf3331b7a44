"""Threads of the collector's own, so that busy subscriptions hold up no other service."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_POOL = ThreadPoolExecutor(2, "collect")


async def off_loop(work: Callable[P, T], /, *given: P.args, **named: P.kwargs) -> T:
    return await asyncio.wrap_future(_POOL.submit(work, *given, **named))
