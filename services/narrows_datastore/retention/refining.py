"""Finds the rollups whose width no longer suits their stream's queries or budget."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from narrows.algorithms.retention import FULL, ROOMY
from narrows.algorithms.summaries.admission import MOST_WEIGHT, group_bytes
from narrows.algorithms.summaries.granularity import Shape, WantedWidths, widths_for
from narrows.model.errors import BadInput
from narrows.model.retention import Retention
from narrows.model.sources import Source
from narrows_datastore.storage.partition import Partition
from narrows_datastore.storage.rollups import Finer, Recipe
from narrows_datastore.storage.store import Store
from narrows_datastore.storage.stream import Stream


class Rebuild(NamedTuple):
    partition: Partition
    recipe: Recipe
    finer: Finer | None = None


class Refining:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._wanted = WantedWidths()
        for key, stream in store.streams.items():
            for entry in map(store.rollups.entry, stream.partitions):
                for width_s in entry.finer.widths_s if entry and entry.finer else ():
                    self._wanted.resume(key, width_s, store.clock())

    def heed(self, notes: Iterable[Source]) -> None:
        """Of one query."""
        own = (n for n in notes if n.use == "wanted" and self._store.settings.site in n.sites)
        for key, width_s in {(n.stream, n.resolution_s) for n in own if n.resolution_s}:
            self._wanted.needed(key, width_s, self._store.clock())

    def next(self, key: str, stream: Stream, rule: Retention | None) -> Rebuild | None:
        """The newest first. This may block."""
        store, quota = self._store, self._store.usable_bytes
        spare = None
        # Where no row may give way, the room that a rollup takes is denied to writes.
        if quota and not rule:
            used = store.used_bytes - store.log_bytes
            spare = ROOMY * quota - used
            if used > FULL * quota:
                self._wanted.pause(key, store.clock())
        wanted = self._wanted.of(key, store.clock())
        has_budget = bool(quota or (rule and rule.max_bytes))
        for one in reversed(stream.partitions):
            entry = store.rollups.entry(one)
            if not (entry and entry.rollup and (wanted or entry.finer)):
                continue
            recipe, rollup = entry.recipe, entry.rollup.contents
            groups = entry.finer.groups if entry.finer else rollup.rows
            shape = Shape(one.contents.rows, one.contents.spans, recipe.width_s, groups)
            fits = partial(_fits, stream, recipe, one)
            most = MOST_WEIGHT * one.contents.size if has_budget else None
            *finer_s, _ = widths = widths_for(shape, wanted, partial(fits, most))
            held_s = entry.finer.widths_s[0] if entry.finer else recipe.width_s
            if widths[0] > held_s or (
                widths[0] < held_s
                and fits(None if spare is None else rollup.size + spare, shape.groups_at(widths[0]))
            ):
                finer = Finer(widths_s=tuple(finer_s), groups=groups) if finer_s else None
                return Rebuild(one, recipe, finer)
        return None


def _fits(
    stream: Stream, recipe: Recipe, partition: Partition, max_bytes: float | None, groups: float
) -> bool:
    if max_bytes is None:
        return True
    try:
        each = group_bytes(stream.schema, recipe.sketches, round(partition.contents.rows / groups))
    except BadInput:  # A kind that is not installed here cannot be sized.
        return False
    return groups * each <= max_bytes
