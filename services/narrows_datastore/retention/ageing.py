"""One step of ageing: some of a level's oldest rows go, or become a coarser summary."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

from narrows.algorithms.retention import RAW, Thinning, widths_above
from narrows.model.batch import MIN_TIME_US
from narrows.model.coverage import Ranges
from narrows.model.errors import NarrowsError
from narrows.model.names import TIME
from narrows.model.retention import Retention
from narrows.runtime.worker_pool import Job
from narrows_datastore.jobs import FileSource, Summarise
from narrows_datastore.replication.exposure import Exposure
from narrows_datastore.storage.aged import MAX_SPANS, Aged
from narrows_datastore.storage.compaction import choose_run
from narrows_datastore.storage.partition import Partition, spans_in
from narrows_datastore.storage.removal import Removal, Remover
from narrows_datastore.storage.store import Store
from narrows_datastore.storage.stream import Stream
from narrows_datastore.storage.summary import ROWS, Summary, statistic
from narrows_datastore.storage.tables import integers

Run = Callable[[Job[Any]], Awaitable[Any]]

_MAX_FILES = 64
_MAX_COMMIT_RANGES = 8


@dataclass
class _Taken:
    """The rows that a step takes."""

    removal: Removal = field(default_factory=Removal)
    kept: Ranges = field(default_factory=Ranges)
    """The commits that the parent has an archive of."""
    rows: int = 0
    """The raw rows, or those that the summaries stand for."""
    spans: list[tuple[int, int]] = field(default_factory=list)
    unkept: list[tuple[int, int]] = field(default_factory=list)


class Ageing:
    """Each step says whether it has changed anything."""

    def __init__(self, store: Store, remover: Remover, exposure: Exposure, run: Run) -> None:
        self._store = store
        self._remover = remover
        self._exposure = exposure
        self._run = run

    async def thin(self, step: Thinning, retention: Retention) -> bool:
        widths = widths_above(step.width_s) if retention.mode == "coarsen" else ()
        recipe = self._store.rollups.recipes.get(step.stream)
        if widths and step.width_s == RAW and recipe and recipe.sketches:
            # A sketch is large, and nobody has asked for finer ones.
            widths = recipe.width_s, *widths_above(recipe.width_s)
        with self._store.files.pinned():
            stream = self._sound(step.stream)
            files = chain(stream.summaries, stream.partitions.during(MIN_TIME_US, step.before))
            level = (one for one in files if one.width_s == step.width_s)
            old = sorted((p for p in level if _first(p) < step.before), key=_first)
            victims = self._one_step_of(stream, old, rewrites=bool(widths))
            return await self._age(step, stream, victims, widths, retention.by)

    def to_merge(self, key: str, max_bytes: float, *, eagerly: bool) -> Sequence[Partition]:
        """Small summaries to join, since each file has a footer and parts of buckets."""
        stream = self._sound(key)
        for alike in self._classes(stream, stream.summaries):
            rows, most = [one.contents.rows for one in alike], self._max_rows(stream)
            row_bytes = sum(sum(one.contents.sizes) for one in alike) / sum(rows)
            most = int(min(most, max_bytes / row_bytes))
            pairs = (slice(n - 1, n + 1) for n in range(len(rows) - 1, 0, -1))
            small = (pair for pair in pairs if eagerly and sum(rows[pair]) <= most)
            if run := choose_run(rows, most) or next(small, None):
                return alike[run]
        return ()

    async def merge(self, key: str, summaries: Sequence[Partition]) -> bool:
        with self._store.files.pinned():
            stream = self._store.streams[key]
            step = Thinning(key, summaries[0].width_s, _last(summaries) + 1)
            are_live = set(summaries) <= set(stream.summaries)
            return are_live and await self._age(step, stream, summaries, (step.width_s,), None)

    def _sound(self, key: str) -> Stream:
        return self._store.streams[key].without(self._store.files.damaged)

    async def _age(
        self,
        step: Thinning,
        stream: Stream,
        victims: Sequence[Partition],
        widths: tuple[int, ...],
        by: tuple[str, ...] | None,
    ) -> bool:
        taken = _Taken()
        with self._remover.preparing(taken.removal) as removal:
            await asyncio.to_thread(self._take, taken, step, stream, victims, bool(widths))
            if widths:
                recipe = self._store.rollups.recipes.get(step.stream)
                sketches = recipe.sketches if recipe else ()
                job = Summarise(stream.schema, (), widths, by, sketches, step.before)
                await self._summarise(taken, job)
        removal.aged = lambda aged, _: _after(aged, taken, step, expires=not widths)
        return bool(removal.old) and await asyncio.to_thread(
            self._remover.commit, step.stream, removal
        )

    def _take(
        self,
        taken: _Taken,
        step: Thinning,
        stream: Stream,
        victims: Sequence[Partition],
        counts: bool,
    ) -> None:
        files, removal = self._store.files, taken.removal
        taken.kept = self._exposure.archived(step.stream, stream, victims)
        for one in victims:
            if one.contents.spans[-1][1] < step.before and not counts:
                self._remover.take_whole(removal, one)
                spans = one.contents.spans
            else:
                rows = files.read(one)
                gone = integers(rows, TIME) < step.before
                self._remover.take(removal, stream, one, rows, gone)
                spans = spans_in(rows.filter(gone), one.summary)
                taken.rows += int((integers(rows, ROWS)[gone] if one.summary else gone).sum())
            taken.spans += spans
            taken.unkept += spans if (one.ranges & removal.lost) - taken.kept else ()

    async def _summarise(self, taken: _Taken, job: Summarise) -> None:
        """The rows that the parent has archived are summarised apart, since it needs no copy."""
        lost, old = taken.removal.lost, taken.removal.old
        for commits, is_handed in ((lost - taken.kept, False), (lost & taken.kept, True)):
            sources = tuple(_sources(old, commits, is_handed=is_handed))
            if sources and (made := await self._run(replace(job, sources=sources))):
                earlier = [one.partition.summary for one in sources if one.partition.summary]
                of = Ranges.union(one.of for one in earlier) if earlier else commits
                handed = Ranges.union([commits, *(one.handed for one in earlier)])
                through = {width for one in earlier for width in (*one.through, one.width_s)}
                summary = Summary(
                    width_s=made.width_s,
                    through=tuple(sorted(through - {made.width_s})),
                    of=of.coarsened(_MAX_COMMIT_RANGES),
                    handed=handed if is_handed else Ranges(),
                )
                taken.removal.summaries.append((summary, made.rows))
        counted = sum(int(integers(rows, ROWS).sum()) for _, rows in taken.removal.summaries)
        if counted != taken.rows:
            raise NarrowsError(f"A summary of {taken.rows} rows counts {counted}, so they stay.")

    def _one_step_of(
        self, stream: Stream, old: Sequence[Partition], *, rewrites: bool
    ) -> Sequence[Partition]:
        if rewrites and old and old[0].summary:
            old = self._classes(stream, old)[0]
        victims, rows = list[Partition](), 0
        for one in old[:_MAX_FILES]:
            if rewrites and victims and rows + one.contents.rows > self._max_rows(stream):
                break
            victims.append(one)
            rows += one.contents.rows
        return victims

    def _classes(self, stream: Stream, summaries: Sequence[Partition]) -> list[list[Partition]]:
        """Those that can become one file, and all answer the same queries as before."""
        held = self._exposure.held(stream.schema.name)
        naming = [c.name for c in stream.schema.columns if c.type in ("VARCHAR", "BOOLEAN")]
        classes: dict[object, list[Partition]] = {}
        for one in summaries:
            assert one.summary is not None
            names, handed = dict(one.contents.columns), one.summary.handed
            no_keys = tuple(name for name in naming if statistic("min", name) in names)
            key = one.width_s, bool(handed), bool(handed - held), no_keys
            classes.setdefault(key, []).append(one)
        return list(classes.values())

    def _max_rows(self, stream: Stream) -> int:
        return stream.partition_rows(self._store.settings.partition_rows)


def _sources(old: Sequence[Partition], commits: Ranges, *, is_handed: bool) -> Iterator[FileSource]:
    for one in old:
        if (ranges := one.ranges & commits) or (is_handed and not one.ranges):
            yield FileSource("", one, None if ranges == one.ranges else ranges)


def _after(aged: Aged, taken: _Taken, step: Thinning, *, expires: bool) -> Aged:
    handed = Ranges.union([aged.handed, taken.removal.lost & taken.kept])
    changes: dict[str, object] = {"handed": handed}
    if step.width_s == RAW:
        # No further than the rows went, so that a clock that was once far ahead leaves no mark.
        reached = max(last for _, last in taken.spans) + 1
        changes["raw_from"] = reached if aged.raw_from is None else max(aged.raw_from, reached)
    if expires:
        changes["expired"] = Ranges([*aged.expired, *taken.spans]).coarsened(MAX_SPANS)
        changes["unkept"] = Ranges([*aged.unkept, *taken.unkept]).coarsened(MAX_SPANS)
    return aged.model_copy(update=changes)


def _first(partition: Partition) -> int:
    return partition.contents.spans[0][0]


def _last(partitions: Sequence[Partition]) -> int:
    return max(one.contents.spans[-1][1] for one in partitions)
