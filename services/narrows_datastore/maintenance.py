"""The background work: sealing, compaction, indexing, and deleting what is no longer needed."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from functools import partial

from narrows.model.errors import NarrowsError
from narrows_datastore.holdings import Holdings
from narrows_datastore.metrics import Metrics
from narrows_datastore.storage.sealer import Sealer

log = logging.getLogger(__name__)

_TICK_S = 1
_PAUSE_S = 0.02
_RETRY_S = 5


class Maintenance:
    def __init__(
        self,
        holdings: Holdings,
        sealer: Sealer,
        metrics: Metrics,
        chores: Sequence[Callable[[], None]],
    ) -> None:
        """Each of `chores` may block, and runs about once a second."""
        self._holdings = holdings
        self._metrics = metrics
        self._chores = [holdings.store.files.delete_retired, *chores]
        self._sealer = sealer
        self._wanted: set[str] = set()
        self._failed_at: dict[object, float] = {}
        self._compacted: dict[object, object] = {}

    def seal_soon(self, key: str) -> None:
        self._wanted.add(key)
        self._holdings.changed.notify()

    async def flush(self, chosen: Callable[[str], bool]) -> None:
        """Seal every row of the chosen streams that has been acknowledged."""
        streams = self._holdings.store.streams
        try:
            for key in [key for key, one in streams.items() if one.head.rows and chosen(key)]:
                await asyncio.to_thread(self._sealer.flush, key)
                self._metrics.steps.labels("seal", "done").inc()
        finally:
            self._holdings.changed.notify()

    async def keep_sealing(self) -> None:
        while True:
            due, self._wanted = dict.fromkeys([*self._sealer.due(), *self._wanted]), set()
            sealed = [await self._step("seal", key, partial(self._sealer.seal, key)) for key in due]
            if any(sealed):
                self._holdings.changed.notify()
                continue
            before = self._holdings.store.streams
            await asyncio.sleep(_PAUSE_S)
            await self._holdings.changed.until(partial(self._has_news, before), _TICK_S)

    async def keep_tidying(self) -> None:
        store, replicas = self._holdings.store, self._holdings.replicas
        while True:
            await asyncio.sleep(_TICK_S)
            for key, stream in store.streams.items():
                await self._compact(key, stream.partitions, partial(self._sealer.compact, key))
            for key in store.latest.due(store.streams):
                await self._step("indexing", key, partial(self._index, key))
            for origin, held in replicas.held.items():
                step = partial(replicas.compact, origin, store.settings.partition_rows)
                await self._compact(origin, held, step)
            await asyncio.to_thread(self._do_chores)

    def finish(self) -> None:
        """Call this last. Unsealed rows need nothing: the log has them."""
        self._sealer.stop()
        self._do_chores()
        self._holdings.store.close()

    def _has_news(self, before: object) -> bool:
        return bool(self._wanted) or self._holdings.store.streams is not before

    def _index(self, key: str) -> bool:
        store = self._holdings.store
        with store.files.pinned():
            return store.latest.catch_up(store.streams[key])

    async def _compact(self, subject: object, files: object, step: Callable[[], bool]) -> None:
        if self._compacted.get(subject) is files:
            return
        while merged := await self._step("compaction", subject, step):
            pass
        if merged is not None:
            self._compacted[subject] = files

    async def _step(self, name: str, subject: object, step: Callable[[], bool]) -> bool | None:
        """Whether the step did anything. One that fails gives None, and rests for a while."""
        if time.monotonic() < self._failed_at.get((name, subject), -_RETRY_S) + _RETRY_S:
            return None
        try:
            worked = await asyncio.to_thread(step)
        except Exception as error:
            expected = isinstance(error, NarrowsError)
            log.error("The %s of %r failed: %s", name, subject, error, exc_info=not expected)
            self._metrics.steps.labels(name, "failed").inc()
            self._failed_at[name, subject] = time.monotonic()
            return None
        self._metrics.steps.labels(name, "done").inc(worked)
        return worked

    def _do_chores(self) -> None:
        for chore in self._chores:
            try:
                chore()
            except Exception as error:
                log.warning("Tidying failed: %s", error)
