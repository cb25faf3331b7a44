"""Puts the collector together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from narrows.model.resources import SUBSCRIPTION
from narrows.model.subscriptions import Subscription
from narrows.runtime.desk import Desk
from narrows.runtime.service import Context, Service
from narrows_collector.supervisor import Supervisor


def create(context: Context) -> Service:
    supervisor = Supervisor(context)
    context.metrics.register(supervisor.board)

    async def check(_: str, spec: Subscription) -> None:
        await supervisor.check(spec)

    desk = Desk(
        context.peers,
        SUBSCRIPTION,
        Subscription,
        ("admin",),
        lambda *_: None,
        check,
        status=supervisor.status,
    )

    @asynccontextmanager
    async def running() -> AsyncIterator[None]:
        async with context.health.vital("collector", supervisor.run()):
            yield

    return Service(desk.router(), running)
