"""The summaries that stand beside raw partitions. They are a cache, which the rows can rebuild.

A partition never changes, so neither does its rollup. A late row or an overwrite makes another
partition, which gets its own.
"""

import logging
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary

from pydantic import BaseModel

from narrows.model.names import fold
from narrows.model.summaries import Sketch
from narrows_datastore.storage.catalog import Catalog
from narrows_datastore.storage.files import DamagedFile, Files
from narrows_datastore.storage.partition import Partition
from narrows_datastore.storage.partition_list import Block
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


class _Tally(NamedTuple):
    """Of the entries of one block's partitions."""

    size: int
    recipe: Recipe | None
    """If each has an entry, and by the same one."""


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
        self._tallies = WeakKeyDictionary[Block[Partition], _Tally]()
        self._pruned: list[Block[Partition]] | None = None
        """Unless None, every entry is of a partition in these."""

    @property
    def file_names(self) -> set[str]:
        with self._lock:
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
        return sum(self._tally(block).size for block in stream.partitions.blocks)

    def due(self, stream: Stream) -> Iterator[Partition]:
        """The newest first."""
        if (recipe := self.recipes.get(fold(stream.schema.name))) is None:
            return
        for block in reversed(stream.partitions.blocks):
            if self._tally(block).recipe != recipe:
                entries = ((one, self.entry(one)) for one in reversed(block.files))
                yield from (one for one, entry in entries if not entry or entry.recipe != recipe)

    def progress(self, key: str, stream: Stream) -> Progress:
        total, due = len(stream.partitions), sum(1 for _ in self.due(stream))
        return Progress(total - due if key in self.recipes else 0, total)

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
        lists = [streams[key].partitions for key in self.recipes if key in streams]
        with self._lock:
            if self._pruned == (blocks := [block for one in lists for block in one.blocks]):
                return
            self._pruned = blocks
            unwanted = set(self._entries).difference(*(block.names for block in blocks))
        if unwanted:
            self._swap(dict.fromkeys(unwanted))
            with self._catalog.transaction() as db:
                db.executemany("DELETE FROM rollups WHERE partition = ?", zip(unwanted))

    def _tally(self, block: Block[Partition]) -> _Tally:
        with self._lock:
            if block not in self._tallies:
                entries = list(map(self.entry, block.files))
                first, *others = (entry.recipe if entry else None for entry in entries)
                recipe = first if all(other == first for other in others) else None
                self._tallies[block] = _Tally(_size(_rollups(entries)), recipe)
            return self._tallies[block]

    def _swap(self, changes: Mapping[str, Entry | None]) -> None:
        with self._lock:
            old = _rollups(map(self._entries.get, changes))
            for file, entry in changes.items():
                if entry:
                    self._entries[file] = entry
                else:
                    self._entries.pop(file, None)
            changed = frozenset(changes)
            for block in [one for one in self._tallies if not changed.isdisjoint(one.names)]:
                del self._tallies[block]
            # Its partition may have gone while it was being made.
            if any(changes.values()) and not any(
                changed <= one.names for one in self._pruned or ()
            ):
                self._pruned = None
            self.size += _size(_rollups(changes.values())) - _size(old)
            self._files.retire(one.file for one in old)


def _rollups(entries: Iterable[Entry | None]) -> list[Partition]:
    return [entry.rollup for entry in entries if entry and entry.rollup]


def _size(rollups: Iterable[Partition]) -> int:
    return sum(one.contents.size for one in rollups)
