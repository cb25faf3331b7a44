"""Assembles the chosen services into one app."""

import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, nullcontext
from importlib.metadata import entry_points

from fastapi import FastAPI
from prometheus_client import CollectorRegistry, Gauge, ProcessCollector, disable_created_metrics

from narrows.backends.bus import Bus
from narrows.backends.bus.local import LocalBus
from narrows.model.errors import BadInput
from narrows.runtime import backup, join_route, openapi, recent_logs, status
from narrows.runtime.allocator import return_memory_at_rest
from narrows.runtime.auth import Authenticate
from narrows.runtime.disks import DiskMetrics
from narrows.runtime.drain import Drain
from narrows.runtime.folder import claim_folder
from narrows.runtime.health import Health
from narrows.runtime.heap import lasting
from narrows.runtime.http import answer_errors_as_problems
from narrows.runtime.keyring import Keyring, service_secret
from narrows.runtime.launch import Launch
from narrows.runtime.peers import Peers
from narrows.runtime.requests import Requests
from narrows.runtime.resources import Consumer
from narrows.runtime.restarts import Restarts
from narrows.runtime.routers import mount
from narrows.runtime.service import Context, Service
from narrows.runtime.settings import Settings
from narrows.runtime.tls import trusting


@contextmanager
def open_app(settings: Settings, launch: Launch | None = None) -> Iterator[FastAPI]:
    """Lock and recover each service's folder, and yield the app that serves them.

    With `launch`, it follows its parent's settings through `app.state.restarts`.
    """
    known = {point.name: point for point in entry_points(group="narrows.services")}
    chosen = tuple(dict.fromkeys(settings.services or known))
    if unknown := [name for name in chosen if name not in known]:
        raise BadInput(f"There is no service {unknown[0]!r}. Choose from {', '.join(known)}.")

    if settings.parent and "broker" not in chosen and not settings.broker_url:
        raise BadInput("Only a broker dials the parent. Add it to --services, or set broker_url.")

    disable_created_metrics()  # type: ignore[no-untyped-call]
    trusted, metrics = trusting(settings.tls_ca), CollectorRegistry()
    peers, bus = Peers(service_secret(settings), trusted), _bus(settings, trusted)
    health, drain = Health(metrics), Drain(settings.drain_s)
    backlog = Gauge(
        "narrows_bus_backlog", "What is yet to be published.", ["topic"], registry=metrics
    )
    site = status.SiteStatus(settings.site, peers, health)
    services: list[Service] = []

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with AsyncExitStack() as running:
            running.push_async_callback(peers.aclose)
            running.push_async_callback(bus.close)
            for name, service in zip(chosen, services, strict=True):
                await running.enter_async_context(service.running())
                running.push_async_callback(peers.stop_calls_to, name)
            loops = [keyring.follow(), site.watch_peers()]
            loops += [restarts.run(), return_memory_at_rest()] if restarts else []
            loops += [health.watch("kafka", bus.check)] if settings.kafka_brokers else []
            async with health.vital(chosen[0], *loops):
                yield

    app = FastAPI(
        title="narrows",
        version=site.version,
        lifespan=lifespan,
        openapi_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.drain = drain
    answer_errors_as_problems(app)
    for name in chosen:
        peers.add_local(name, app)
    for name in known:
        if name not in chosen and (url := getattr(settings, f"{name}_url", None)):
            peers.add_remote(name, str(url))

    with ExitStack() as locks:
        data = settings.data.absolute()
        folders = {name: locks.enter_context(claim_folder(data / name)) for name in chosen}
        process = Consumer(chosen, settings, folders[chosen[0]], peers, bus)
        keyring = Keyring(process, list(folders.values()), health)
        restarts = Restarts(launch, process, list(folders.values()), health) if launch else None
        if restarts:
            app.state.restarts = restarts
            mount(app.router, restarts.router())
        # Only a launched site has the process to itself.
        with lasting() if launch else nullcontext():
            creators = {name: known[name].load() for name in chosen}
        for name, folder in folders.items():
            context = Context(
                (name,), settings, folder, peers, bus, metrics, backlog, health, keyring, drain
            )
            services.append(creators[name](context))
            mount(app.router, services[-1].router)
            app.state.error_forms |= services[-1].error_forms
            if shortcut := services[-1].shortcut:
                app.add_middleware(shortcut)
        mount(app.router, status.router(site, health, drain, metrics))
        mount(app.router, recent_logs.router(chosen))
        mount(app.router, join_route.router(peers))
        mount(app.router, openapi.router(app, peers))
        snapshots = {n: (s.snapshot, folders[n]) for n, s in zip(chosen, services, strict=True)}
        mount(app.router, backup.router(site, peers, snapshots))
        open_paths = [path for service in services for path in service.open_paths]
        app.add_middleware(Authenticate, keyring=keyring, open_paths=open_paths)
        app.add_middleware(Requests, drain=drain, metrics=metrics, secret=service_secret(settings))
        ProcessCollector(registry=metrics)
        metrics.register(DiskMetrics(folders))
        yield app


def _bus(settings: Settings, trusted: ssl.SSLContext) -> Bus:
    if not settings.kafka_brokers:
        return LocalBus()
    # Imported when used, which spares a small box's memory.
    from narrows.backends.bus.kafka import KafkaBus, Sasl, default_prefix

    sasl = None
    if settings.kafka_username and settings.kafka_password:
        password = settings.kafka_password.get_secret_value()
        sasl = Sasl(settings.kafka_sasl, settings.kafka_username, password)
    prefix = settings.kafka_prefix or default_prefix(settings.site)
    tls = trusted if settings.kafka_tls else None
    return KafkaBus(settings.kafka_brokers, prefix, tls=tls, sasl=sasl)
