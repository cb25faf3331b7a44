"""Finds a rollup that is missing, or whose width no longer suits the queries or the budget."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from narrows.algorithms.retention import FULL, ROOMY
from narrows.algorithms.summaries.admission import MOST_WEIGHT, group_bytes
from narrows.algorithms.summaries.granularity import WantedWidths, best_first
from narrows.model.errors import BadInput
from narrows.model.retention import Retention
from narrows.model.sources import Source
from narrows_datastore.storage.partition import Partition
from narrows_datastore.storage.rollups import Entry, Recipe
from narrows_datastore.storage.store import Store
from narrows_datastore.storage.stream import Stream


class Rebuild(NamedTuple):
    partition: Partition
    recipe: Recipe
    width_s: int
    finer: dict[int, int]
    """As in its entry, if it has one by this recipe."""


class Refining:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._wanted = WantedWidths()
        self._settled: dict[str, object] = {}
        """By stream, the state in which every rollup suited. Any file that changes alters it."""
        for key, stream in store.streams.items():
            for entry in map(store.rollups.entry, stream.partitions):
                if entry and entry.rollup and _is_finer(entry):
                    self._wanted.resume(key, entry.rollup.width_s, store.clock())

    def heed(self, notes: Iterable[Source]) -> None:
        """Of one query."""
        own = (n for n in notes if n.use == "wanted" and self._store.settings.site in n.sites)
        for key, width_s in {(n.stream, n.resolution_s) for n in own if n.resolution_s}:
            self._wanted.needed(key, width_s, self._store.clock())

    def next(self, key: str, stream: Stream, rule: Retention | None) -> Rebuild | None:
        """This may block."""
        store, quota, spare = self._store, self._store.usable_bytes, math.inf
        if (recipe := store.rollups.recipes.get(key)) is None:
            return None
        used = store.used_bytes - store.log_bytes
        # Where no row may give way, the room that a rollup takes is denied to writes.
        if quota and not rule:
            spare = ROOMY * quota - used
            if used > FULL * quota:
                self._wanted.pause(key, store.clock())
        wanted = self._wanted.of(key, store.clock())
        has_budget = bool(quota or (rule and rule.max_bytes))
        # What is required comes first, unless it may need the room that a wider rollup frees.
        due = next(store.rollups.due(stream), None)
        required = Rebuild(due, recipe, recipe.width_s, {}) if due else None
        state = wanted, has_budget, quota, used, recipe
        if (required and wanted) or self._settled.get(key) == state:
            return required
        work = next(self._unsuited(stream, recipe, wanted, has_budget, spare), None)
        self._settled[key] = None if work else state
        return work or required

    def _unsuited(
        self, stream: Stream, recipe: Recipe, wanted: set[int], has_budget: bool, spare: float
    ) -> Iterator[Rebuild]:
        """The newest first."""
        for one in reversed(stream.partitions):
            entry = self._store.rollups.entry(one)
            if not (entry and entry.rollup and (wanted or _is_finer(entry))):
                continue
            held_s, room = entry.rollup.width_s, entry.rollup.contents.size + spare
            most = MOST_WEIGHT * one.contents.size if has_budget else math.inf
            for width_s in best_first(entry.finer, entry.recipe.width_s, wanted, held_s):
                max_bytes = min(most, room) if width_s < held_s else most
                if _fits(stream, one, entry, width_s, max_bytes):
                    if width_s != held_s and entry.recipe == recipe:
                        yield Rebuild(one, recipe, width_s, entry.finer)
                    break


def _is_finer(entry: Entry) -> bool:
    return entry.rollup is not None and entry.rollup.width_s < entry.recipe.width_s


def _fits(
    stream: Stream, partition: Partition, entry: Entry, width_s: int, max_bytes: float
) -> bool:
    if width_s == entry.recipe.width_s or max_bytes == math.inf:
        return True
    groups, sketches = entry.finer[width_s], entry.recipe.sketches
    try:
        each = group_bytes(stream.schema, sketches, partition.contents.rows // groups)
    except BadInput:  # A kind that is not installed here cannot be sized.
        return False
    return groups * each <= max_bytes
