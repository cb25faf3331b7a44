"""The summaries that stand beside raw partitions. They are a cache, which the rows can rebuild.

A partition never changes, so neither does its rollup. A late row or an overwrite makes another
partition, which gets its own.
"""

import logging
import threading
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from pydantic import BaseModel

from narrows.model.names import fold
from narrows.model.summaries import Sketch
from narrows_datastore.storage.catalog import Catalog
from narrows_datastore.storage.files import DamagedFile, Files
from narrows_datastore.storage.partition import Partition
from narrows_datastore.storage.stream import Stream

log = logging.getLogger(__name__)


class Recipe(BaseModel, frozen=True):
    """All that a stream's aggregators ask for."""

    width_s: int
    by: tuple[str, ...] | None = None
    sketches: tuple[Sketch, ...] = ()


class Entry(BaseModel, frozen=True):
    recipe: Recipe
    rollup: Partition | None
    """None where it would be no quicker to read than the rows."""
    finer: dict[int, int] = {}
    """The widths below the recipe's that are worth having, and the most rows at each."""


class Progress(NamedTuple):
    done: int
    total: int


class Rollups:
    """Thread-safe."""

    def __init__(self, catalog: Catalog, files: Files) -> None:
        self.recipes: Mapping[str, Recipe] = {}
        """What is wanted, by stream."""
        self._catalog = catalog
        self._files = files
        self._lock = threading.Lock()
        saved = catalog.rows("SELECT partition, entry FROM rollups")
        entries = ((file, Entry.model_validate_json(entry)) for file, entry in saved)
        self._entries = {
            file: entry
            for file, entry in entries
            if not entry.rollup or (files.folder / entry.rollup.file).exists()
        }
        self.size = _size(_rollups(self._entries.values()))

    @property
    def file_names(self) -> set[str]:
        return {one.file for one in _rollups(self._entries.values())}

    def entry(self, partition: Partition) -> Entry | None:
        return self._entries.get(partition.file)

    def of(self, partition: Partition) -> Partition | None:
        return entry.rollup if (entry := self._entries.get(partition.file)) else None

    def sound(self, partition: Partition) -> Partition | None:
        """Its rollup, unless that is damaged, and so due again. This may block."""
        if rollup := self.of(partition):
            try:
                self._files.verify(rollup)
            except DamagedFile:
                log.warning("Rebuilding the damaged summary %s from its rows", rollup.file)
                self._swap({partition.file: None})
                return None
        return rollup

    def size_of(self, stream: Stream) -> int:
        return sum(one.contents.size for one in map(self.of, stream.partitions) if one)

    def due(self, stream: Stream) -> list[Partition]:
        """The newest first."""
        if (recipe := self.recipes.get(fold(stream.schema.name))) is None:
            return []
        entries = ((one, self._entries.get(one.file)) for one in reversed(stream.partitions))
        return [one for one, entry in entries if not entry or entry.recipe != recipe]

    def progress(self, key: str, stream: Stream) -> Progress:
        total = len(stream.partitions)
        return Progress(total - len(self.due(stream)) if key in self.recipes else 0, total)

    def install(self, partition: Partition, entry: Entry) -> None:
        try:
            with self._catalog.transaction() as db:
                row = partition.file, entry.model_dump_json()
                db.execute("REPLACE INTO rollups VALUES (?, ?)", row)
        except BaseException:
            self._files.retire(one.file for one in _rollups([entry]))
            raise
        self._swap({partition.file: entry})

    def prune(self, streams: Mapping[str, Stream]) -> None:
        """Drop those whose partition has gone, or that nothing asks for. This may block."""
        recipes = self.recipes
        wanted = {p.file for key in recipes if key in streams for p in streams[key].partitions}
        if unwanted := self._entries.keys() - wanted:
            self._swap(dict.fromkeys(unwanted))
            with self._catalog.transaction() as db:
                db.executemany("DELETE FROM rollups WHERE partition = ?", zip(unwanted))

    def _swap(self, changes: Mapping[str, Entry | None]) -> None:
        with self._lock:
            old = _rollups(map(self._entries.get, changes))
            entries = {**self._entries, **changes}
            self._entries = {file: entry for file, entry in entries.items() if entry}
            self.size += _size(_rollups(changes.values())) - _size(old)
            self._files.retire(one.file for one in old)


def _rollups(entries: Iterable[Entry | None]) -> list[Partition]:
    return [entry.rollup for entry in entries if entry and entry.rollup]


def _size(rollups: Iterable[Partition]) -> int:
    return sum(one.contents.size for one in rollups)
