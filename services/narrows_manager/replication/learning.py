"""Learns from the datastore's reads, keeps what is learned, and publishes the lessons."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from prometheus_client import Counter

from narrows.algorithms.replication.training import Samples
from narrows.backends.state import StateStore
from narrows.model.accesses import Accesses
from narrows.model.errors import Unavailable
from narrows.model.replication import Lessons
from narrows.runtime.service import Context
from narrows.runtime.tasks import Signal
from narrows_manager.accesses import Place
from narrows_manager.publisher import Publisher
from narrows_manager.replication.study import Study, Training
from narrows_manager.replication.trainer import TRAIN_WITHIN_S, train_apart

log = logging.getLogger(__name__)

T = TypeVar("T")

LEARNED = "learned"

_PUBLISH_EVERY_S = 5
_SAVE_EVERY_S = 300
# A read takes up to this long to arrive.
_QUIET_S = 2


class Learning:
    """The journal is its log: whatever a crash leaves unsaved is learned again from there."""

    def __init__(self, context: Context, store: StateStore, publisher: Publisher[Lessons]) -> None:
        self._window_s = context.settings.replication_window_s
        self._health = context.health
        self._store = store
        self._publisher = publisher
        # Only this thread changes the study, so even a cancelled step ends before the next.
        self._thread = ThreadPoolExecutor(1, "learning")
        self._study = Study(self._window_s)
        self._loaded = asyncio.Event()
        self._stepped = Signal()
        self._last_read_at = -math.inf
        self._saved = _progress(self._study)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"narrows_learning_{name}", meaning, labels, registry=context.metrics)

        self._reads = counter("reads", "Reads of partitions that were learned from.")
        self._windows = counter("windows", "Windows that have ended.")
        self._trainings = counter("trainings", "Trainings of the classifier.", "outcome")

    async def load(self) -> Place:
        for stored in await self._store.resources(LEARNED):
            packed = str(stored.spec.get("packed"))
            try:
                self._study = await asyncio.to_thread(Study.unpacked, self._window_s, packed)
            except ValueError as error:
                log.warning(
                    "What was learned about replication cannot be read. Ski rental applies until "
                    "it has been learned again.",
                    extra={"reason": str(error)[:200]},
                )
        self._saved = _progress(self._study)
        self._loaded.set()
        return self._study.place

    async def add(self, batch: Accesses) -> None:
        await self._step(lambda study: study.add(batch))

    async def run(self) -> None:
        await self._loaded.wait()
        async with asyncio.TaskGroup() as group:
            for loop in self._keep_publishing, self._keep_training, self._keep_saving:
                group.create_task(loop())

    async def save(self) -> None:
        """A failure loses nothing."""
        if self._saved != _progress(self._study):
            progress, packed = await self._step(lambda study: (_progress(study), study.packed()))
            with suppress(Unavailable):
                await self._store.put(LEARNED, LEARNED, {"packed": packed})
                self._saved = progress

    def close(self) -> None:
        self._thread.shutdown(wait=False)

    async def _keep_saving(self) -> None:
        """Reads alone are not worth rewriting the state for."""
        while True:
            await self._stepped.until(lambda: self._study.milestones != self._saved[1], None)
            # A window's model is saved with it, since the window cannot train another.
            await self._stepped.until(lambda: not self._study.samples, TRAIN_WITHIN_S)
            await self.save()
            await asyncio.sleep(_SAVE_EVERY_S)

    async def _keep_publishing(self) -> None:
        published = None
        while True:
            await asyncio.sleep(max(0.1, min(_PUBLISH_EVERY_S, self._window_s / 2)))
            # Until the reads pause, their own times end the windows.
            if time.monotonic() - self._last_read_at >= _QUIET_S:
                await self._step(_end_if_over)
            with suppress(Unavailable):
                if published != (revision := self._study.revision):
                    await self._publish()
                    published = revision

    async def _publish(self) -> None:
        lessons, fault = await self._step(lambda study: (study.lessons(), study.fault()))
        if fault or "classifier" in self._health.degraded:
            said = fault and f"`classifier` and `hybrid` act as ski rental, because {fault}."
            self._health.report("classifier", said)
        await self._publisher.publish(lessons)

    async def _keep_training(self) -> None:
        before = None
        while True:
            await self._stepped.until(lambda: self._study.samples, None)
            samples = self._study.samples
            assert samples, "only this loop takes them away"
            model, outcome = await _train(samples)
            await self._step(partial(Study.adopt, samples=samples, model=model, training=outcome))
            self._trainings.labels(outcome).inc()
            if outcome == "too-little-data" and outcome != before:
                facts = {"reason": model["fault"]}
                log.info("Ski rental stands in for the classifier", extra=facts)
            before = outcome

    async def _step(self, work: Callable[[Study], T]) -> T:
        def counted(study: Study) -> T:
            reads, windows = study.reads, study.windows
            outcome = work(study)
            self._reads.inc(study.reads - reads)
            self._windows.inc(study.windows - windows)
            if study.reads != reads:
                self._last_read_at = time.monotonic()
            return outcome

        outcome = await asyncio.wrap_future(self._thread.submit(counted, self._study))
        self._stepped.notify()
        return outcome


async def _train(samples: Samples) -> tuple[dict[str, Any], Training]:
    try:
        model = await train_apart(samples)
    except Unavailable as error:
        return {"fault": error.detail}, "failed"
    return model, "too-little-data" if "fault" in model else "trained"


def _progress(study: Study) -> tuple[Place, int]:
    return study.place, study.milestones


def _end_if_over(study: Study) -> None:
    if study.is_over(time.time()):
        study.end_window()
