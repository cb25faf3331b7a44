"""The routes that every process has: health, metrics, and the whole site's status."""

import asyncio
from functools import partial
from importlib.metadata import version

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Info, generate_latest

from narrows.model.errors import NarrowsError, Unavailable
from narrows.model.status import Status
from narrows.runtime.auth import needs
from narrows.runtime.drain import Drain
from narrows.runtime.health import Health
from narrows.runtime.http import stopping_error
from narrows.runtime.peers import Peers

_OWN_STATUS = "/internal/status"
_ANSWER_WITHIN_S = 3


class SiteStatus:
    def __init__(self, site: str, peers: Peers, health: Health) -> None:
        self.site = site
        self.version = version("narrows")
        self._peers = peers
        self._health = health

    def own(self) -> Status:
        services, degraded = dict.fromkeys(self._peers.local, True), self._health.degraded
        return Status(site=self.site, version=self.version, services=services, degraded=degraded)

    async def whole(self) -> Status:
        remote = [name for name in self._peers.services if name not in self._peers.local]
        answers = await asyncio.gather(*map(self._of, remote), return_exceptions=True)
        status = self.own()
        # What the watch last found of the others is older than what they have just said.
        degraded = {name: why for name, why in status.degraded.items() if name not in remote}
        for name, answer in zip(remote, answers, strict=True):
            status.services[name] = isinstance(answer, Status)
            if isinstance(answer, Status):
                degraded = answer.degraded | degraded
            elif isinstance(answer, NarrowsError):
                degraded[name] = answer.detail
            else:
                raise answer
        return status.model_copy(update={"degraded": dict(sorted(degraded.items()))})

    async def watch_peers(self) -> None:
        async with asyncio.TaskGroup() as group:
            for names in self._peers.remote.values():
                for name in names:
                    group.create_task(self._health.watch(name, partial(self._of, name)))

    async def _of(self, service: str) -> Status:
        status = await self._peers.fetch(service, _OWN_STATUS, Status, within_s=_ANSWER_WITHIN_S)
        if status.site != self.site or service not in status.services:
            raise Unavailable(
                f"At {service}_url runs the {' and '.join(status.services)} of the site "
                f"{status.site!r}, not the {service} of {self.site!r}. Correct it."
            )
        return status


def router(
    status: SiteStatus, health: Health, drain: Drain, metrics: CollectorRegistry
) -> APIRouter:
    routes = APIRouter(tags=["health"])
    services = list(status.own().services)
    Info("narrows", "What this process is.", registry=metrics).info(
        {"site": status.site, "services": ",".join(services), "version": status.version}
    )

    @routes.get("/healthz")
    async def alive() -> dict[str, str]:
        """The process works. On 503, restart it."""
        if health.broken:
            raise Unavailable("A part of this process has failed. See its log, and restart it.")
        return {"status": "ok"}

    @routes.get("/readyz")
    async def ready() -> dict[str, str | list[str]]:
        """The services named here take requests, whatever else is down."""
        if drain.begun.is_set():
            raise stopping_error()
        await alive()
        return {"status": "ok", "site": status.site, "services": services}

    @routes.get("/metrics", response_class=Response, dependencies=needs("read"))
    def scrape() -> Response:
        """This process's Prometheus metrics."""
        return Response(generate_latest(metrics), media_type=CONTENT_TYPE_LATEST)

    @routes.get("/v1/status", dependencies=needs("read"))
    async def whole() -> Status:
        """Which of the site's services answer, and what is degraded."""
        return await status.whole()

    @routes.get(_OWN_STATUS, include_in_schema=False)
    async def own() -> Status:
        return status.own()

    return routes
