"""Puts the gossip service together."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache, partial
from random import Random

from narrows.model.gossip import MAX_GOSSIPING_SITES
from narrows.model.names import fold
from narrows.model.outside import is_allowed_url
from narrows.runtime.service import Context, Service
from narrows_gossip.courier import Courier
from narrows_gossip.figures import Figures
from narrows_gossip.metrics import GossipMetrics
from narrows_gossip.node import Node
from narrows_gossip.own import Own
from narrows_gossip.recording import Recorder
from narrows_gossip.rounds import Rounds
from narrows_gossip.routes import router


def create(context: Context) -> Service:
    settings = context.settings
    is_allowed = lru_cache(MAX_GOSSIPING_SITES)(partial(is_allowed_url, settings.outside_addresses))
    node = Node(fold(settings.site), Random(), is_allowed, time.time())
    own, courier = Own(context, node), Courier(context, node)
    figures, rounds = Figures(node, settings.gossip_interval_s), Rounds(context, node, courier)
    recorder, metrics = Recorder(context, figures), GossipMetrics(figures)
    context.metrics.register(metrics)

    def report() -> None:
        metrics.refresh()
        fault = figures.fault or courier.fault or recorder.fault or next(iter(own.faults()), None)
        context.health.report("figures", fault)

    async def keep_reporting() -> None:
        await rounds.ticked.until(report, None)

    @asynccontextmanager
    async def running() -> AsyncIterator[None]:
        loops = [own.cache.follow(), recorder.keep_recording(), keep_reporting()]
        loops += [rounds.keep_ticking(), rounds.keep_watching(), rounds.keep_asking()]
        try:
            async with context.health.vital("gossip", *loops):
                yield
        finally:
            await own.close()
            await courier.close()

    return Service(router(context, own, figures, courier), running)
