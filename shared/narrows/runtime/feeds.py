"""Following another service's state: by the bus where that reaches, and by long poll always.

The source holds back a poll's answer for `lag_s`, in which the bus brings the news. So a record
that the bus loses costs that long, and an outage of the bus needs no handling of its own.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Annotated, Any, TypeVar

from fastapi import Query
from pydantic import ValidationError

from narrows.backends.bus import Bus, Record, Topic
from narrows.model.errors import NarrowsError, Unavailable
from narrows.runtime.tasks import background, race

log = logging.getLogger(__name__)

T = TypeVar("T")

POLL_S = 60
LAG_S = 1.0
RETRY_S = 0.5

Lag = Annotated[float, Query(ge=0, le=POLL_S)]


async def follow(
    bus: Bus | None,
    topic: Topic,
    *,
    poll: Callable[[float], Coroutine[Any, Any, T]],
    apply: Callable[[T], Awaitable[None]],
    hear: Callable[[Record], T | None],
) -> None:
    """`poll` takes the lag, and may be cancelled. `hear` gives None for what is not next."""
    heard: asyncio.Queue[list[Record]] = asyncio.Queue(1)
    lag_s = 0.0

    async def listen(bus: Bus) -> None:
        nonlocal lag_s
        while True:
            try:
                async with bus.subscribe(topic) as subscription:
                    lag_s = LAG_S
                    await heard.put([])
                    while True:
                        if records := await subscription.read(POLL_S):
                            await heard.put(records)
            except Unavailable:
                lag_s = 0
                await asyncio.sleep(2 * RETRY_S)

    async def take(record: Record) -> None:
        try:
            news = hear(record)
        except ValidationError:
            log.warning("Skipping a record in the topic %s that narrows did not write", topic)
            return
        if news is not None:
            await apply(news)

    complaint = None
    async with background(*([listen(bus)] if bus else [])):
        while True:
            polling, hearing = asyncio.create_task(poll(lag_s)), asyncio.create_task(heard.get())
            await race(polling, hearing)
            try:
                if not hearing.cancelled():
                    for record in hearing.result():
                        await take(record)
                else:
                    await apply(polling.result())
            except (NarrowsError, ValidationError) as error:
                # An outage mends itself. A wrong token or URL needs an operator, who is told once.
                if not isinstance(error, Unavailable) and str(error) != complaint:
                    complaint = str(error)
                    log.warning("Cannot follow the site's %s: %s", topic, error)
                await asyncio.sleep(RETRY_S)
