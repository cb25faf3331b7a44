"""Puts the manager together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from fastapi import APIRouter
from prometheus_client import Gauge

from narrows.model.errors import Unavailable
from narrows.model.replication import LESSONS, STEERING, Lessons, Steering
from narrows.model.resources import PIPELINE
from narrows.model.shedding import DROP_PLAN, DropPlan
from narrows.model.sites import SITE_RECORD
from narrows.runtime.remote import Remote
from narrows.runtime.routers import mount
from narrows.runtime.service import Context, Service
from narrows_manager.accesses import Follower
from narrows_manager.announcer import Announcer
from narrows_manager.consumers import Consumers
from narrows_manager.fleet.parts import Fleet
from narrows_manager.fleet.records import RECORD_KINDS
from narrows_manager.kinds import KINDS
from narrows_manager.measuring import open_source
from narrows_manager.placement.placer import Placer
from narrows_manager.publisher import Publisher
from narrows_manager.replication.learning import LEARNED, Learning
from narrows_manager.replication.steerer import Steerer
from narrows_manager.reports import Reports
from narrows_manager.resources import Resources
from narrows_manager.routes import figures, placement, resources
from narrows_manager.routes import fleet as fleet_routes
from narrows_manager.shedding.shedder import Shedder
from narrows_manager.state import open_store
from narrows_manager.usage import USAGE, Usage


def create(context: Context) -> Service:
    settings, peers, health = context.settings, context.peers, context.health
    store = open_store(settings, context.folder, [*KINDS, USAGE, LEARNED, *RECORD_KINDS])
    source = open_source(settings, peers)
    announcer, usage = Announcer(context.bus), Usage(store)
    reports = Reports(Remote(peers), settings.report_interval_s)

    context.metrics.register(reports)
    context.backlog.labels("resources").set_function(lambda: announcer.backlog)
    counts = Gauge(
        "narrows_resources", "Resources, by status.", ["kind", "state"], registry=context.metrics
    )
    by_kind = {
        name: Resources(
            kind,
            store,
            Consumers(peers.services if kind.consumers is None else kind.consumers),
            announcer.announce,
            counts,
        )
        for name, kind in KINDS.items()
    }

    fleet, guarded = Fleet(context, store, by_kind), context.keyring.guarded
    steerer = Steerer(context, source, Publisher(by_kind[STEERING], Steering))
    learning = Learning(context, store, Publisher(by_kind[LESSONS], Lessons))
    shedder = Shedder(context, source, by_kind[PIPELINE], Publisher(by_kind[DROP_PLAN], DropPlan))
    placer = Placer(context, store, by_kind)

    def labels_changed() -> None:
        fleet.reconciler.look_again()
        placer.wake()

    by_kind[SITE_RECORD].on_change = labels_changed
    follower = Follower(context, [usage, learning])

    router = APIRouter()
    mount(
        router,
        resources.router(
            by_kind, fleet.resources.check_local_change, fleet.registry, guarded=guarded
        ),
        fleet_routes.router(fleet),
        placement.router(placer),
        figures.router(settings.site, usage, reports, source),
    )

    async def set_gauges() -> None:
        with suppress(Unavailable):
            for each in by_kind.values():
                await each.all()

    @asynccontextmanager
    async def running() -> AsyncIterator[None]:
        loops = [set_gauges(), announcer.run(), fleet.settings.run()]
        loops += [follower.run(), usage.keep_saving(), learning.run()]
        loops += [fleet.installer.run()] if peers.has("datastore") else []
        loops += [shedder.run(), placer.run()] if peers.has("analytics") else []
        if peers.has("broker"):
            loops += [reports.keep_in(context.folder / "reports.json"), reports.run()]
            loops += [fleet.reconciler.run()]
            loops += [steerer.run()] if peers.has("datastore") else []
        loops += [health.watch("redis", store.check)] if settings.redis_url else []
        loops += [health.watch("prometheus", source.check)] if settings.prometheus_url else []
        try:
            async with health.vital("manager", *loops):
                yield
        finally:
            if "redis" not in health.degraded:
                await usage.save()
                await learning.save()
            learning.close()
            await source.close()
            await store.close()

    return Service(router, running)
