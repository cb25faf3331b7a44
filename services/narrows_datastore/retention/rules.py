"""The operator's word on each stream: its retention, its privacy and its aggregators."""

import math
from collections import defaultdict
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

from narrows.model.names import fold
from narrows.model.retention import PRIVACY, RETENTION, Privacy, Retention, with_dead_letters
from narrows.model.summaries import AGGREGATOR, ROLLUP, Installed, Sketch
from narrows.runtime.resources import Consumer, ResourceCache
from narrows_datastore.storage.rollups import Recipe
from narrows_datastore.storage.store import Store


class Rules:
    """Each mapping is by folded stream name, and is replaced on a change."""

    retention: Mapping[str, Retention]
    privacy: Mapping[str, Privacy]

    def __init__(self, consumer: Consumer, store: Store, on_privacy: Callable[[], None]) -> None:
        def privacy_changed() -> None:
            self._apply()
            on_privacy()

        self._store = store
        self._retention = ResourceCache(consumer, RETENTION, Retention, self._apply)
        self._privacy = ResourceCache(consumer, PRIVACY, Privacy, privacy_changed)
        self._aggregators = ResourceCache(consumer, AGGREGATOR, Installed, self._apply)
        self._apply()

    def loops(self) -> list[Coroutine[Any, Any, None]]:
        return [one.follow() for one in (self._retention, self._privacy, self._aggregators)]

    def _apply(self) -> None:
        self.retention = {fold(one.stream): one for one in self._retention.specs.values()}
        self.privacy = with_dead_letters({fold(p.stream): p for p in self._privacy.specs.values()})
        self._store.max_ages_s = {k: one.after for k, one in self.retention.items() if one.after}
        installed = defaultdict(list)
        for _, one in sorted(self._aggregators.specs.items()):
            installed[fold(one.stream)].append(one)
        self._store.rollups.recipes = {
            key: _recipe(some, self.retention.get(key)) for key, some in installed.items()
        }


def _recipe(installed: list[Installed], retention: Retention | None) -> Recipe:
    sketches = (
        Sketch(form=one.form, columns=tuple(map(fold, one.columns)), settings=one.settings)
        for one in installed
        if one.form != ROLLUP
    )
    return Recipe(
        width_s=math.gcd(*(one.resolution for one in installed)),
        by=retention.by if retention else None,
        sketches=tuple(sketches),
    )
