"""Assembles the chosen services into one app."""

from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from importlib.metadata import entry_points, version

from fastapi import APIRouter, FastAPI, Response
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    ProcessCollector,
    generate_latest,
)

from narrows.model.errors import BadInput
from narrows.runtime.auth import RequireToken
from narrows.runtime.folder import claim_folder
from narrows.runtime.http import answer_errors_as_problems
from narrows.runtime.inprocess import InProcessTransport
from narrows.runtime.peers import Peers
from narrows.runtime.service import Context, Service
from narrows.runtime.settings import Settings


@contextmanager
def open_app(settings: Settings) -> Iterator[FastAPI]:
    """Lock and recover each service's folder, and yield the app that serves them."""
    known = {point.name: point for point in entry_points(group="narrows.services")}
    chosen = list(dict.fromkeys(settings.services or known))
    if unknown := [name for name in chosen if name not in known]:
        raise BadInput(f"There is no service {unknown[0]!r}. Choose from {', '.join(known)}.")

    token = settings.token.get_secret_value() if settings.token else None
    peers = Peers(token)
    metrics = CollectorRegistry()
    ProcessCollector(registry=metrics)
    services: list[Service] = []

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with AsyncExitStack() as running:
            running.push_async_callback(peers.aclose)
            for service in services:
                await running.enter_async_context(service.running())
            yield

    app = FastAPI(
        title="narrows",
        version=version("narrows"),
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
    )
    answer_errors_as_problems(app)
    if token:
        app.add_middleware(RequireToken, token=token)
    for name in known:
        if name in chosen:
            peers.add(name, f"http://{name}", InProcessTransport(app))
        elif url := getattr(settings, f"{name}_url", None):
            peers.add(name, str(url), None)

    with ExitStack() as folders:
        for name in chosen:
            folder = folders.enter_context(claim_folder(settings.data.absolute() / name))
            services.append(known[name].load()(Context(settings, folder, peers, metrics)))
            app.include_router(services[-1].router)
        app.include_router(_health(settings.site, chosen, metrics))
        yield app


def _health(site: str, services: list[str], metrics: CollectorRegistry) -> APIRouter:
    router = APIRouter(tags=["health"])

    @router.get("/healthz")
    async def alive() -> dict[str, str]:
        """The process answers."""
        return {"status": "ok"}

    @router.get("/readyz")
    async def ready() -> dict[str, str | list[str]]:
        """Recovery is over, and the services named here take requests."""
        return {"status": "ok", "site": site, "services": services}

    @router.get("/metrics", response_class=Response)
    def scrape() -> Response:
        """Prometheus metrics."""
        return Response(generate_latest(metrics), media_type=CONTENT_TYPE_LATEST)

    return router
