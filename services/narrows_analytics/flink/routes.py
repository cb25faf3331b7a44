"""Stopping a pipeline's job on Flink with a savepoint, and resuming it."""

from typing import Any

from fastapi import APIRouter, Request

from narrows.model.errors import Conflict
from narrows.model.names import fold
from narrows.runtime.auth import grant_of, needs
from narrows.runtime.http import worth_logging
from narrows_analytics.checking import may_have
from narrows_analytics.flink.run import FlinkRun
from narrows_analytics.supervisor import Supervisor


def router(supervisor: Supervisor) -> APIRouter:
    routes = APIRouter(tags=["pipelines"], dependencies=needs("write"))

    async def switch(request: Request, name: str, *, stop: bool) -> dict[str, Any]:
        may_have(grant_of(request), supervisor.spec(name))
        one = supervisor.running.get(fold(name))
        if not (one and isinstance(one.run, FlinkRun)):
            raise Conflict("It does not run on Flink. To end it, delete it.")
        worth_logging(request)
        await one.run.switch(stop=stop)
        return one.run.status()

    @routes.post("/v1/pipelines/{name:path}/stop")
    async def stop_pipeline(request: Request, name: str) -> dict[str, Any]:
        """End its job on Flink with a savepoint. New rows wait in their streams."""
        return await switch(request, name, stop=True)

    @routes.post("/v1/pipelines/{name:path}/resume")
    async def resume_pipeline(request: Request, name: str) -> dict[str, Any]:
        """Start its job on Flink again, from where it was stopped."""
        return await switch(request, name, stop=False)

    return routes
