"""Decides the next step of retention, and builds the rollups that aggregators ask for."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from narrows.algorithms.retention import (
    FULL,
    LADDER_S,
    RAW,
    ROOMY,
    Demand,
    File,
    Holder,
    Thinning,
    thinning,
)
from narrows.algorithms.summaries.granularity import finer_widths
from narrows.model.batch import rfc3339
from narrows.model.coverage import Ranges
from narrows.model.names import RESERVED, TIME, fold
from narrows.model.retention import Retention
from narrows.model.sources import Source, combined
from narrows_datastore.jobs import FileSource, Summarise, Summarised
from narrows_datastore.retention.ageing import Ageing, Run
from narrows_datastore.retention.refining import Rebuild, Refining
from narrows_datastore.storage.partition import Partition, encode
from narrows_datastore.storage.rollups import Entry
from narrows_datastore.storage.sealer import Sealer
from narrows_datastore.storage.store import Store
from narrows_datastore.storage.stream import Stream, numbered
from narrows_datastore.storage.summary import LAST_TIME, ROWS, Summary
from narrows_datastore.storage.tables import integers

SITE_WIDE = ""
"""In the place of a stream's name."""

_MAX_SLACK_S = 3600
_SLACK_SHARE = 1 / 16
_MERGED_SHARE = 1 / 8
_FOOTERS_SHARE = 0.1
_MAX_MERGED_BYTES = 16 * 2**20


class Step(NamedTuple):
    name: str
    stream: str
    take: Callable[[], Awaitable[bool]]


class Keeper:
    def __init__(self, store: Store, sealer: Sealer, ageing: Ageing, run: Run) -> None:
        self._demand = Demand()
        self._refining = Refining(store)
        self._store = store
        self._sealer = sealer
        self._ageing = ageing
        self._run = run
        # What has passed its mark goes on until it has room, so that steps are few and large.
        self._shrinking: set[str] = set()

    def steps(self, rules: Mapping[str, Retention], resting: Collection[str] = ()) -> list[Step]:
        """One for each stream that has work, the most pressing first. This may block."""
        store, found = self._store, dict[str, Step]()
        damaged = set(store.files.damaged)
        streams = {
            key: one.without(damaged) for key, one in store.streams.items() if key not in resting
        }
        ruled = {
            k: one for k, one in rules.items() if k in streams and not _lacked(streams[k], one)
        }
        for step in (
            *self._for_the_site(streams, ruled),
            *(step for key in ruled for step in self._for_a_stream(key, streams[key], ruled[key])),
            *(step for key in streams for step in self._rollups(key, streams[key], ruled.get(key))),
        ):
            found.setdefault(step.stream, step)
        return list(found.values())

    def faults(self, rules: Mapping[str, Retention]) -> Iterator[str]:
        """What keeps a rule from its work."""
        store = self._store
        for key, stream in store.streams.items():
            name, rule = stream.schema.name, rules.get(key)
            for one in stream.named(set(store.files.damaged)):
                if rule or one.summary:
                    since, until = one.contents.spans[0][0], one.contents.spans[-1][1] + 1
                    yield (
                        f"The file {one.file} of {name!r} is damaged. Restore it, or delete the "
                        f"rows from {rfc3339(since)} to {rfc3339(until)}."
                    )
            if rule and (column := _lacked(stream, rule)):
                yield f"Nothing of {name!r} ages, as it lacks {column!r}. Correct its rule's `by`."
            if rule and not (rule.after or rule.max_bytes or store.settings.max_data_bytes):
                yield f"Nothing of {name!r} ages. Give its rule max_bytes, or set max_data_bytes."

    def heed(self, notes: Sequence[Source]) -> None:
        """Learn which of this site's levels and rollups were too coarse for a query."""
        self._refining.heed(notes)
        for note in combined(notes):
            was_missed = note.source == "coarsened" and note.use == "left out"
            if was_missed and note.resolution_s and self._store.settings.site in note.sites:
                self._demand.missed(note.stream, note.resolution_s, self._store.clock())

    def _for_the_site(
        self, streams: Mapping[str, Stream], rules: Mapping[str, Retention]
    ) -> Iterator[Step]:
        store = self._store
        if (quota := store.usable_bytes) is None:
            return
        # A write that could never fit is no reason to give up rows.
        wanted = store.refused_bytes if store.refused_bytes <= quota / 4 else 0
        # The log is larger than its rows will be, and sealing loses nothing.
        if (
            store.used_bytes + wanted > FULL * quota
            and store.log_bytes > (FULL - ROOMY) * quota / 2
        ):
            unsealed = (key for key, one in streams.items() if one.head.rows)
            yield from (Step("seal", key, partial(self._flush, key)) for key in unsealed)
        if excess := self._excess(SITE_WIDE, store.used_bytes - store.log_bytes + wanted, quota):
            holders = {key: self._holder(streams[key], rule) for key, rule in rules.items()}
            if step := thinning(holders, excess, self._demand, store.clock()):
                yield self._thin(step, rules[step.stream])

    def _for_a_stream(self, key: str, stream: Stream, rule: Retention) -> Iterator[Step]:
        store, raw_from = self._store, stream.aged.raw_from
        if raw_from is not None and stream.partitions.starts_before(raw_from):
            yield self._thin(Thinning(key, RAW, raw_from), rule)
        if rule.after:
            slack_s = min(rule.after * _SLACK_SHARE, _MAX_SLACK_S)
            starts = [(one.width_s, one.contents.spans[0][0]) for one in stream.summaries]
            starts += [(RAW, extent[0])] if (extent := stream.partitions.extent) else []
            for width_s, start in starts:
                before = int((store.clock() - rule.after - width_s) * 10**6)
                if start < before - slack_s * 10**6:
                    yield self._thin(Thinning(key, width_s, before), rule)
                    break
        size = stream.size + store.rollups.size_of(stream)
        if rule.max_bytes and (excess := self._excess(key, size, rule.max_bytes)):
            holders = {key: self._holder(stream, rule)}
            if step := thinning(holders, excess, self._demand, store.clock()):
                yield self._thin(step, rule)
        yield from self._merging(key, (rule.max_bytes or size) * _MERGED_SHARE, eagerly=False)

    def _rollups(self, key: str, stream: Stream, rule: Retention | None) -> Iterator[Step]:
        if work := self._refining.next(key, stream, rule):
            yield Step("rollup", key, partial(self._roll_up, key, work))

    def _excess(self, subject: str, size: int, budget: int) -> float:
        if size > (ROOMY if subject in self._shrinking else FULL) * budget:
            self._shrinking.add(subject)
            return size - ROOMY * budget
        self._shrinking.discard(subject)
        return 0

    def _holder(self, stream: Stream, rule: Retention) -> Holder:
        def size(one: Partition) -> int:
            """Without a footer, which stays for as long as any of its rows do."""
            rollup = self._store.rollups.of(one)
            return sum(one.contents.sizes) + (rollup.contents.size if rollup else 0)

        files = [File(one.width_s, size(one), one.contents.spans) for one in stream.files]
        return Holder(files, rule.mode == "coarsen")

    def _thin(self, step: Thinning, rule: Retention) -> Step:
        """Days may need only to be joined, and so may summaries that are mostly footers."""
        stream = self._store.streams[step.stream]
        footers = sum(one.contents.size - sum(one.contents.sizes) for one in stream.summaries)
        loses_days = rule.mode == "coarsen" and step.width_s == LADDER_S[-1]
        if loses_days or (rule.mode == "coarsen" and footers > _FOOTERS_SHARE * stream.size):
            for merging in self._merging(step.stream, _MAX_MERGED_BYTES, eagerly=True):
                return merging
        return Step("ageing", step.stream, partial(self._ageing.thin, step, rule))

    def _merging(self, key: str, max_bytes: float, *, eagerly: bool) -> Iterator[Step]:
        if small := self._ageing.to_merge(key, min(max_bytes, _MAX_MERGED_BYTES), eagerly=eagerly):
            yield Step("merging", key, partial(self._ageing.merge, key, small))

    async def _flush(self, key: str) -> bool:
        await asyncio.to_thread(self._sealer.flush, key)
        return True

    async def _roll_up(self, key: str, work: Rebuild) -> bool:
        store, (partition, recipe, width_s, _) = self._store, work
        with store.files.pinned():
            stream = store.streams[key]
            if recipe != store.rollups.recipes.get(key) or not stream.named({partition.file}):
                return False
            await asyncio.to_thread(store.files.verify, partition)
            sources = (FileSource("", partition),)
            widths = tuple(sorted({width_s, recipe.width_s}))
            job = Summarise(stream.schema, sources, widths, recipe.by, recipe.sketches, None, True)
            made = await self._run(job)
        await asyncio.to_thread(self._install, stream, work, made)
        return True

    def _install(self, stream: Stream, work: Rebuild, made: Summarised | None) -> None:
        (partition, recipe, width_s, finer), rollup = work, None
        if made:
            required_s = recipe.width_s if made.width_s < recipe.width_s else 0
            if made.width_s != width_s:
                finer = {}  # Or it would be tried without end.
            elif not required_s:
                groups = (integers(made.rows, name) for name in (ROWS, TIME, LAST_TIME))
                finer = finer_widths(width_s, *groups)
            summary = Summary(width_s=made.width_s, required_s=required_s, of=partition.ranges)
            contents, content = encode(stream.schema, numbered(made.rows, 0, 2**62), summary)
            # One that frees room must not wait for room.
            if not (old := self._store.rollups.of(partition)) or len(content) > old.contents.size:
                self._store.check_room(len(content))
            file = self._store.files.add(content)
            rollup = Partition(file=file, ranges=Ranges(), contents=contents)
        self._store.rollups.install(partition, Entry(recipe=recipe, rollup=rollup, finer=finer))


def _lacked(stream: Stream, rule: Retention) -> str | None:
    """A misspelt key would have rows combine that were meant to stay apart."""
    names = (name for name in rule.by or () if fold(name) not in RESERVED)
    return next((n for n in names if stream.schema.columns and not stream.schema.column(n)), None)
