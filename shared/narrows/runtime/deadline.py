"""A query's limit on time."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from narrows.model.errors import TooCostly


@asynccontextmanager
async def time_limit(timeout_s: float) -> AsyncIterator[float]:
    """Yields the deadline on the loop's clock. Past it, the block is cancelled."""
    deadline = asyncio.get_running_loop().time() + timeout_s
    try:
        async with asyncio.timeout_at(deadline):
            yield deadline
    except TimeoutError:
        raise TooCostly(
            f"The query took longer than its limit of {timeout_s:g} s. Narrow it, or raise "
            "timeout_s, up to the setting query_timeout_s.",
            limit="time",
            limit_s=timeout_s,
        ) from None
