"""Where the manager reads its own site's metrics."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeVar

from narrows.backends.metrics import Figures, MetricSource
from narrows.backends.metrics.prometheus import Prometheus
from narrows.backends.metrics.scrape import Scraper
from narrows.model.errors import NarrowsError, Unavailable
from narrows.runtime.peers import Peers
from narrows.runtime.settings import Settings
from narrows.runtime.tls import trusting

_SCRAPE_WITHIN_S = 4

T = TypeVar("T")


def open_source(settings: Settings, peers: Peers) -> MetricSource:
    one_of_each_process = [peers.local[0], *(names[0] for names in peers.remote.values())]
    scraper = Scraper([partial(_scrape, peers, service) for service in one_of_each_process])
    if not settings.prometheus_url:
        return scraper
    url, trusted = str(settings.prometheus_url), trusting(settings.tls_ca)
    return _WithStandby(Prometheus(url, settings.site, verify=trusted), scraper)


async def _scrape(peers: Peers, service: str) -> str:
    try:
        return (await peers.request(service, "/metrics", within_s=_SCRAPE_WITHIN_S)).text
    except NarrowsError as error:
        raise Unavailable(error.detail) from error


class _WithStandby:
    """Reads `main` from a `check` that it passes until it next fails, and `standby` otherwise."""

    def __init__(self, main: MetricSource, standby: MetricSource) -> None:
        self._main = main
        self._standby = standby
        self._works = False

    async def values(self, metric: str, by: Sequence[str] = ()) -> Figures:
        return await self._ask(lambda source: source.values(metric, by))

    async def snapshot(self, metrics: Sequence[str], by: Sequence[str] = ()) -> dict[str, Figures]:
        return await self._ask(lambda source: source.snapshot(metrics, by))

    async def rates(self, metric: str, window_s: float, by: Sequence[str] = ()) -> Figures:
        return await self._ask(lambda source: source.rates(metric, window_s, by))

    async def check(self) -> None:
        try:
            await self._main.check()
        except Unavailable:
            self._works = False
            raise
        self._works = True

    async def close(self) -> None:
        await self._main.close()
        await self._standby.close()

    async def _ask(self, question: Callable[[MetricSource], Awaitable[T]]) -> T:
        if self._works:
            try:
                return await question(self._main)
            except Unavailable:
                self._works = False
        return await question(self._standby)
