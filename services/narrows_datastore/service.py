"""Puts the datastore together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from fastapi import APIRouter

from narrows.backends.bus import Topic
from narrows.model.names import fold
from narrows.model.sites import SITE_RECORD, SiteRecord
from narrows.runtime.remote import Remote
from narrows.runtime.resources import ResourceCache
from narrows.runtime.routers import mount
from narrows.runtime.service import Context, Service
from narrows.runtime.tasks import Signal
from narrows_datastore.backup import snapshot
from narrows_datastore.directory import Directory
from narrows_datastore.feeds.accesses import AccessFeed
from narrows_datastore.feeds.changes import ChangeFeed
from narrows_datastore.feeds.cursors import Cursors
from narrows_datastore.feeds.journal import Journal
from narrows_datastore.holdings import Holdings
from narrows_datastore.ingest import Ingest
from narrows_datastore.maintenance import Maintenance
from narrows_datastore.metrics import Metrics
from narrows_datastore.query.asking import Asking
from narrows_datastore.query.books import Books
from narrows_datastore.query.children import Children
from narrows_datastore.query.coordinator import Coordinator
from narrows_datastore.query.remembered import Received, Sent
from narrows_datastore.query.responder import Responder
from narrows_datastore.ranking.handover import Handover
from narrows_datastore.ranking.held import HeldLists
from narrows_datastore.ranking.rounds import Rounds
from narrows_datastore.ranking.selections import Selections
from narrows_datastore.references.giver import Giver
from narrows_datastore.references.shelf import Shelf
from narrows_datastore.references.taker import Taker
from narrows_datastore.replication.appraiser import Appraiser
from narrows_datastore.replication.archives import Archives
from narrows_datastore.replication.copies import Copies
from narrows_datastore.replication.exposure import Exposure
from narrows_datastore.replication.fetcher import Fetcher
from narrows_datastore.replication.follower import Follower
from narrows_datastore.replication.forwarding import Forwarding
from narrows_datastore.replication.ledger import Ledger
from narrows_datastore.replication.outbox import Outbox
from narrows_datastore.replication.policies import Policies
from narrows_datastore.replication.quota import Quota
from narrows_datastore.replication.replica import Origin
from narrows_datastore.replication.replicas import Replicas
from narrows_datastore.replication.restorer import Restorer
from narrows_datastore.replication.set_aside import SetAside
from narrows_datastore.retention.ageing import Ageing
from narrows_datastore.retention.deletion import Deleter
from narrows_datastore.retention.keeper import Keeper
from narrows_datastore.retention.rules import Rules
from narrows_datastore.retention.upkeep import Upkeep
from narrows_datastore.routes import (
    accesses,
    capacity,
    decisions,
    deletion,
    following,
    influx,
    influx_probes,
    lineage,
    link,
    listings,
    queries,
    ranking,
    remote_write,
    summaries,
    table_link,
    tables,
    writes,
)
from narrows_datastore.routes import archives as archive_routes
from narrows_datastore.routes.dead_letters import DeadLetters
from narrows_datastore.routes.error_forms import ERROR_FORMS
from narrows_datastore.routes.shortcut import Shortcut
from narrows_datastore.single_lines import SingleLines
from narrows_datastore.storage.removal import Remover
from narrows_datastore.storage.sealer import Sealer
from narrows_datastore.storage.store import Store
from narrows_datastore.triggers.parts import Triggers
from narrows_datastore.workers import Workers


def create(context: Context) -> Service:
    settings, folder = context.settings, context.folder
    metrics, remote, changed = Metrics(context.metrics), Remote(context.peers), Signal()

    store = Store(folder, settings)
    replicas = Replicas(store.catalog, store.files)
    directory = Directory(settings.site, store.catalog, remote, changed, context.health)
    if directory.below and not context.peers.has("broker"):
        context.health.report("broker", "This site has children but no broker. Set broker_url.")
    shelf = Shelf(store, replicas, directory)
    ledger, outbox = Ledger(store.catalog), Outbox(folder, settings.min_free_bytes)
    rules = Rules(context, store, outbox.withdraw)
    if rules.privacy:
        outbox.withdraw()
    holdings = Holdings(store, replicas, directory, shelf, rules, changed)
    journal = Journal(store.catalog, Cursors(store.catalog))
    set_aside = SetAside(partial(context.health.report, "transfers", quietly=True))
    archives, exposure = Archives(holdings, remote), Exposure(store)
    workers, copies = Workers(folder, settings, store.files), Copies(store.catalog)
    sent = Sent(settings.max_remembered_bytes)
    received = Received(settings.max_remembered_bytes, settings.query_memory_bytes)

    async def vouch(child: str, origin: Origin, within_s: float) -> bool:
        return await children.reconsider(child, origin, within_s)

    def reconsider() -> None:
        follower.reconsider()

    def retire() -> None:
        directory.retire({fold(name) for name, site in records.specs.items() if site.retired})

    records = ResourceCache(context, SITE_RECORD, SiteRecord, retire)
    retire()
    policies = Policies(context, int(journal.name[:6], 16), reconsider)
    quota = Quota(holdings, copies, policies.stance, vouch, metrics)
    appraiser = Appraiser(holdings, workers, copies, journal, policies.stance, metrics)
    fetcher = Fetcher(holdings, remote, quota, copies, metrics, journal, set_aside)
    asking = Asking(directory, remote, fetcher, archives, journal, received)
    children = Children(holdings, asking, fetcher, archives, policies.stance)
    follower = Follower(holdings, remote, children, set_aside, quota)
    ingest = Ingest(store, shelf, changed, metrics)
    triggers = Triggers(context, holdings, ingest)
    giver = Giver(holdings, remote, metrics)
    chores = [ledger.save, exposure.save, directory.delete_retired]
    chores += [outbox.delete_expired, fetcher.delete_abandoned, copies.save]
    context.metrics.register(forwarding := Forwarding(store))
    chores += [forwarding.count]
    sealer = Sealer(store)
    maintenance, remover = Maintenance(holdings, sealer, metrics, chores), Remover(store, sealer)
    keeper = Keeper(store, sealer, Ageing(store, remover, exposure, workers.run), workers.run)
    upkeep = Upkeep(holdings, keeper, metrics, context.health)
    restorer = Restorer(store, ingest, maintenance.seal_soon)
    lists = HeldLists(settings.max_topk_bytes, metrics.topk_lists)
    books = Books(ledger, outbox, exposure, restorer, sent, lists)
    handover = Handover(settings, workers, context.peers, context.health)
    coordinator = Coordinator(holdings, workers, children, appraiser, handover, keeper.heed)
    rounds = Rounds(settings, lists, directory, remote, journal)
    responder = Responder(
        holdings, workers, children, appraiser, books, maintenance.seal_soon, keeper.heed
    )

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

    context.metrics.register(set_aside)
    context.metrics.register(exposure)
    metrics.open_bytes.set_function(lambda: store.open_bytes)
    metrics.partitions.set_function(lambda: sum(len(s.partitions) for s in store.streams.values()))
    metrics.data_bytes.set_function(lambda: store.used_bytes)
    metrics.data_quota.set(settings.max_data_bytes or 0)
    metrics.replica_bytes.set_function(lambda: replicas.size)
    metrics.replica_quota.set(settings.max_replica_bytes)
    metrics.remembered_bytes.set_function(lambda: sent.size + received.size)
    metrics.topk_held_bytes.set_function(lambda: lists.size)
    metrics.tables.set_function(lambda: len(shelf.tables))
    metrics.table_bytes.set_function(lambda: shelf.size)
    metrics.tables_behind.set_function(giver.count_behind)
    metrics.query_workers.set_function(lambda: workers.count)

    router, letters = APIRouter(), DeadLetters(ingest, metrics)
    singles = SingleLines(store, ingest)
    mount(
        router,
        influx.router(store, ingest, letters),
        influx_probes.router(),
        remote_write.router(ingest, letters, metrics),
        writes.router(store, ingest, maintenance),
        tables.router(holdings, ingest, giver),
        table_link.router(Taker(shelf, ingest, giver), settings),
        queries.router(coordinator, metrics, settings),
        ranking.router(Selections(coordinator, handover), rounds, settings),
        listings.router(holdings, ledger, workers, context.keyring, set_aside),
        link.router(holdings, responder, books, archives),
        archive_routes.router(holdings, children, archives),
        decisions.router(holdings, policies, copies),
        accesses.router(journal),
        summaries.router(coordinator, settings),
        lineage.router(holdings, copies),
        deletion.router(holdings, Deleter(store, sealer, remover, exposure), remote),
        triggers.router,
        capacity.router(holdings),
        following.router(holdings),
    )

    @asynccontextmanager
    async def running() -> AsyncIterator[None]:
        loops = [ingest.run(), singles.run()]
        loops += [maintenance.keep_sealing(), maintenance.keep_tidying()]
        loops += [workers.keep_trimming(), journal.keep_saving(), lists.keep_releasing()]
        loops += [records.follow(), *policies.loops(), appraiser.run(), giver.watch()]
        loops += [*rules.loops(), upkeep.run(), *triggers.loops()]
        loops += [feed.run() for feed in feeds.values()]
        if context.peers.has("broker"):
            loops += [follower.run(), archives.run(), quota.run(), giver.run()]
        try:
            async with context.health.vital("datastore", *loops):
                yield
        finally:
            workers.close()
            await triggers.close()
            await asyncio.to_thread(journal.save)
            await asyncio.to_thread(maintenance.finish)

    shortcut = partial(Shortcut, singles=singles, router=router, most=settings.max_body_bytes)
    return Service(
        router, running, ERROR_FORMS, partial(snapshot, store), influx_probes.OPEN_PATHS, shortcut
    )
