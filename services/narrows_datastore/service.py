"""Puts the datastore together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import APIRouter

from narrows.algorithms import replication
from narrows.backends.bus import Topic
from narrows.model.resources import REPLICATION_POLICY, ReplicationPolicy
from narrows.runtime.remote import Remote
from narrows.runtime.resources import ResourceCache
from narrows.runtime.service import Context, Service
from narrows.runtime.tasks import Signal
from narrows_datastore.directory import Directory
from narrows_datastore.feeds.accesses import AccessFeed
from narrows_datastore.feeds.changes import ChangeFeed
from narrows_datastore.feeds.cursors import Cursors
from narrows_datastore.feeds.journal import Journal
from narrows_datastore.holdings import Holdings
from narrows_datastore.ingest import Ingest
from narrows_datastore.maintenance import Maintenance
from narrows_datastore.metrics import Metrics
from narrows_datastore.query.children import Children
from narrows_datastore.query.coordinator import Coordinator
from narrows_datastore.query.responder import Responder
from narrows_datastore.replication.fetcher import Fetcher
from narrows_datastore.replication.follower import Follower
from narrows_datastore.replication.ledger import Ledger
from narrows_datastore.replication.outbox import Outbox
from narrows_datastore.replication.replicas import Replicas
from narrows_datastore.routes import accesses, influx, link, listings, queries, writes
from narrows_datastore.storage.store import Store
from narrows_datastore.workers import Workers


def create(context: Context) -> Service:
    settings, folder = context.settings, context.folder
    metrics, remote, changed = Metrics(context.metrics), Remote(context.peers), Signal()

    store = Store(folder, settings)
    replicas = Replicas(store.catalog, store.files)
    directory = Directory(settings.site, store.catalog, remote, changed, context.health)
    if directory.below and not context.peers.has("broker"):
        context.health.report("broker", "This site has children but no broker. Set broker_url.")
    holdings = Holdings(store, replicas, directory, changed)
    ledger, outbox = Ledger(store.catalog), Outbox(folder, store.files, settings.min_free_bytes)
    journal = Journal(store.catalog, Cursors(store.catalog))
    fetcher = Fetcher(folder, settings, remote, replicas, metrics, journal)
    workers = Workers(folder, settings)

    def threshold(child: str, stream: str) -> float | None:
        strategy = replication.strategy_for(
            policies.specs.values(), child, stream, settings.replication
        )
        return replication.threshold(strategy)

    children = Children(holdings, remote, fetcher, journal, threshold)
    follower = Follower(holdings, remote, children)
    policies = ResourceCache(context, REPLICATION_POLICY, ReplicationPolicy, follower.reconsider)
    ingest = Ingest(store, changed, metrics)
    chores = [ledger.save, outbox.delete_expired, fetcher.delete_abandoned]
    maintenance = Maintenance(holdings, metrics, chores)
    responder = Responder(holdings, workers, children, ledger, outbox, maintenance.seal_soon)

    cursors = Cursors(store.catalog, f"{settings.kafka_prefix or ''}:")
    on_kafka = bool(settings.kafka_brokers)
    feeds: dict[Topic, AccessFeed | ChangeFeed] = {
        "accesses": AccessFeed(journal, context.bus, cursors if on_kafka else None)
    }
    # In process, the change feed has no reader on the bus.
    if on_kafka and settings.kafka_changes:
        feeds["changes"] = ChangeFeed(holdings, context.bus, cursors, context.health)
    for topic, feed in feeds.items():
        context.backlog.labels(topic).set_function(feed.backlog)

    metrics.open_bytes.set_function(lambda: store.open_bytes)
    metrics.partitions.set_function(lambda: sum(len(s.partitions) for s in store.streams.values()))
    metrics.replica_bytes.set_function(lambda: replicas.size)
    metrics.query_workers.set_function(lambda: workers.count)

    router = APIRouter()
    router.include_router(influx.router(store, ingest))
    router.include_router(writes.router(store, ingest, maintenance))
    router.include_router(queries.router(Coordinator(holdings, workers, children), metrics))
    router.include_router(listings.router(holdings, ledger, workers, context.keyring))
    router.include_router(link.router(holdings, responder, outbox))
    router.include_router(accesses.router(journal))

    @asynccontextmanager
    async def running() -> AsyncIterator[None]:
        loops = [ingest.run(), maintenance.keep_sealing(), maintenance.keep_tidying()]
        loops += [workers.keep_trimming(), policies.follow(), journal.keep_saving()]
        loops += [feed.run() for feed in feeds.values()]
        if context.peers.has("broker"):
            loops.append(follower.run())
        try:
            async with context.health.vital("datastore", *loops):
                yield
        finally:
            workers.close()
            await asyncio.to_thread(journal.save)
            await asyncio.to_thread(maintenance.finish)

    return Service(router, running, influx.ERROR_FORMS)
