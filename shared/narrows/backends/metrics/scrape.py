"""The embedded metric source, which reads each process's `/metrics` when asked."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence

from prometheus_client.parser import text_string_to_metric_families

from narrows.backends.metrics import Figures
from narrows.backends.metrics.history import History, Series
from narrows.model.errors import NarrowsError, Unavailable

DEADLINE_S = 5.0
FRESH_S = 1.0

Target = Callable[[], Awaitable[str]]
"""Gives one process's metrics in Prometheus's text format, or raises NarrowsError."""

_COUNTERS = ("_total", "_count", "_sum", "_bucket")
_STARTED: Series = ("process_start_time_seconds", frozenset())


class _Process:
    def __init__(self, target: Target, clock: Callable[[], float]) -> None:
        self._target = target
        self._clock = clock
        self._spelt: dict[str, Series] = {}
        self.samples: dict[Series, float] = {}
        self.history = History()
        self.fault: str | None = None

    async def scrape(self) -> None:
        try:
            async with asyncio.timeout(DEADLINE_S):
                text = await self._target()
            now = self._clock()
            samples, self._spelt = await asyncio.to_thread(_parse, text, self._spelt)
        except TimeoutError:
            self.fault = f"No answer came in {DEADLINE_S:g} s. Check that the services run."
        except NarrowsError as error:
            self.fault = error.detail
        else:
            counters = {key: value for key, value in samples.items() if key[0].endswith(_COUNTERS)}
            restarted = samples.get(_STARTED) != self.samples.get(_STARTED)
            self.history.add(now, counters, restarted=restarted)
            self.samples, self.fault = samples, None


class Scraper:
    def __init__(
        self, targets: Sequence[Target], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._processes = [_Process(target, clock) for target in targets]
        self._clock = clock
        self._scraping = asyncio.Lock()
        self._scraped_at = -math.inf

    async def values(self, metric: str, by: Sequence[str] = ()) -> Figures:
        return (await self.snapshot([metric], by))[metric]

    async def snapshot(self, metrics: Sequence[str], by: Sequence[str] = ()) -> dict[str, Figures]:
        found: dict[str, list[tuple[Series, float]]] = {metric: [] for metric in metrics}
        for each in await self._answering():
            for series, value in each.samples.items():
                if series[0] in found:
                    found[series[0]].append((series, value))
        return {metric: _summed(samples, by) for metric, samples in found.items()}

    async def rates(self, metric: str, window_s: float, by: Sequence[str] = ()) -> Figures:
        rates = [each.history.rates(metric, window_s) for each in await self._answering()]
        return _summed((item for each in rates for item in each.items()), by)

    async def check(self) -> None:
        if not await self._answering():
            faults = dict.fromkeys(each.fault or "" for each in self._processes)
            raise Unavailable(" ".join(["No process of this site gives its metrics.", *faults]))

    async def close(self) -> None:
        pass

    async def _answering(self) -> list[_Process]:
        async with self._scraping:
            if self._clock() - self._scraped_at >= FRESH_S:
                await asyncio.gather(*(each.scrape() for each in self._processes))
                self._scraped_at = self._clock()
        return [each for each in self._processes if each.fault is None]


def _parse(text: str, known: Mapping[str, Series]) -> tuple[dict[Series, float], dict[str, Series]]:
    """Also each series by its text, for next time: a parent has dozens for every site below."""
    samples, spelt = dict[Series, float](), dict[str, Series]()
    try:
        for line in text.split("\n"):
            spelling, _, value = line.rpartition(" ")
            if series := known.get(spelling):
                samples[series], spelt[spelling] = float(value), series
            elif not line.startswith("#"):
                for family in text_string_to_metric_families(line):
                    for sample in family.samples:
                        series = sample.name, frozenset(sample.labels.items())
                        samples[series] = float(sample.value)
                        if sample.timestamp is None:
                            spelt[spelling] = series
    except (ValueError, IndexError) as error:
        raise Unavailable(
            "A service's answer is not in Prometheus's text format. Check the services' URLs."
        ) from error
    return samples, spelt


def _summed(samples: Iterable[tuple[Series, float]], by: Sequence[str]) -> Figures:
    figures: Figures = {}
    for (_, labels), value in samples:
        named = dict(labels)
        key = tuple(named.get(label, "") for label in by)
        figures[key] = figures.get(key, 0) + value
    return figures
