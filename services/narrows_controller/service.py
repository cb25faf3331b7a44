"""Puts the controller service together."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from fastapi import APIRouter

from narrows.runtime.routers import mount
from narrows.runtime.service import Context, Service
from narrows_controller import desks, routes
from narrows_controller.controller import Controller


def create(context: Context) -> Service:
    controller, router = Controller(context), APIRouter()
    mount(
        router,
        routes.router(controller),
        desks.actuators(context.peers, controller),
        desks.rules(context.peers, controller),
    )

    @asynccontextmanager
    async def running() -> AsyncIterator[None]:
        async with aclosing(controller), context.health.vital("controller", controller.run()):
            yield

    return Service(router, running)
