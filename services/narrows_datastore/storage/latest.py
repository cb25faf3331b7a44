"""Each stream's indexes of latest rows, which spare "the latest value of each" a scan.

They are a cache in files. A seal advances them from the rows that it has in hand, and `catch_up`
builds any that is missing or behind. A query only reads, so it never waits for either.
"""

import hashlib
import logging
import shutil
import threading
from bisect import bisect_right
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from narrows.model.errors import Unavailable
from narrows.model.names import NANOS, SEQ, fold
from narrows.runtime.folder import write_durably
from narrows_datastore.storage.files import DamagedFile, Files
from narrows_datastore.storage.latest_index import Index, Keys
from narrows_datastore.storage.partition import Partition
from narrows_datastore.storage.stream import Stream
from narrows_datastore.storage.tables import concat

log = logging.getLogger(__name__)

MAX_EXTRA_INDEXES = 4
"""Of one stream, beside that by all its tags."""
IDLE_S = 3600
"""An extra index gives way only after this long unused, so that queries cannot churn them."""
MAX_QUERY_PARTITIONS = 4
_MAX_STEP_PARTITIONS = 32
_KEY_TYPES = ("VARCHAR", "BIGINT", "UBIGINT", "BOOLEAN")


class Latest:
    """Every method but `due` may block."""

    def __init__(self, data_folder: Path, files: Files, clock: Callable[[], float]) -> None:
        self._folder = data_folder / "latest"
        self._files = files
        self._clock = clock
        self._lock = threading.Lock()
        self._extras: dict[str, dict[Keys, float]] = {}
        """By stream, when each extra index was last used."""
        self._current: set[str] = set()
        """The streams whose indexes are not known to need work."""

    def rows(self, stream: Stream, by: Collection[str]) -> pa.Table | None:
        """Some live rows of this snapshot, whose files must be pinned. None means: scan instead.

        For each combination of the columns `by`, and each column, they include the latest row in
        which that column is not NULL.
        """
        columns = [column for name in by if (column := stream.schema.column(name))]
        fields = [column for column in columns if column.role == "field"]
        if NANOS in by or SEQ in by or any(column.type not in _KEY_TYPES for column in fields):
            return None
        if fields and stream.schema.identity == "series":
            return None  # An overwrite could move a row to another group.
        if stream.partitions.starts_before(stream.aged.raw_from):
            return None  # An index holds no such row, and these have yet to age.
        index = None if fields else self._read(stream, None)
        if index is None or index.rows is None:
            keys = tuple(sorted({column.name for column in columns}))
            if not self._admit(stream, keys):
                return None
            index = self._read(stream, keys)

        if behind := _behind(index, stream):
            self._current.discard(_key(stream))
        if index.rows is None or len(behind) > MAX_QUERY_PARTITIONS:
            return None
        try:
            index = self._with_partitions(index, stream, behind)
        except DamagedFile:
            return None  # A scan may not need that file, and names it if it does.
        rows = index.plus(stream, stream.resolved(self._files).table, stream.seq).rows
        return None if rows is None else concat(stream.schema, [rows])

    def sealed(self, before: Stream, rows: pa.Table, upto: int) -> None:
        """Take in the rows of a seal, which has committed. What fails is left to `catch_up`."""
        try:
            for keys in self._kept(before):
                index = self._read(before, keys)
                if _behind(index, before):
                    self._current.discard(_key(before))
                elif index.rows is not None and index.upto < upto:
                    self._write(before, index.plus(before, rows, upto))
        except Unavailable:
            self._current.discard(_key(before))

    def due(self, streams: Collection[str]) -> list[str]:
        return [key for key in streams if key not in self._current]

    def catch_up(self, stream: Stream) -> bool:
        """Advance its indexes by a bounded step, and say if any moved. Pin its files first.

        After a failure, the stream is due again at its next seal or query.
        """
        self._current.add(_key(stream))
        moved = False
        for keys in self._kept(stream):
            index = self._read(stream, keys)
            if behind := _behind(index, stream)[:_MAX_STEP_PARTITIONS]:
                self._write(stream, self._with_partitions(index, stream, behind))
                moved = True
        if moved:
            self._current.discard(_key(stream))
        return moved

    def forget(self, stream: Stream | None = None) -> None:
        """Delete one stream's indexes, or all. They are built again."""
        with self._lock, suppress(FileNotFoundError):
            self._current.difference_update([_key(stream)] if stream else list(self._current))
            shutil.rmtree(self._paths(stream, None)[0].parent if stream else self._folder)

    def _with_partitions(
        self, index: Index, stream: Stream, partitions: Sequence[Partition]
    ) -> Index:
        for partition in partitions:
            if index.rows is not None:
                index = index.plus(stream, self._files.read(partition), _last_commit(partition))
        return index

    def _kept(self, stream: Stream) -> list[Keys]:
        with self._lock:
            return [None, *self._extras_of(stream)]

    def _admit(self, stream: Stream, keys: Keys) -> bool:
        """Note a use of this extra index, and say whether the stream has room for it."""
        with self._lock:
            extras, now = self._extras_of(stream), self._clock()
            if keys not in extras and len(extras) >= MAX_EXTRA_INDEXES:
                idlest = min(extras, key=extras.__getitem__)
                if now - extras[idlest] < IDLE_S:
                    return False
                del extras[idlest]
                for path in self._paths(stream, idlest):
                    with suppress(OSError):
                        path.unlink()
            extras[keys] = now
            return True

    def _extras_of(self, stream: Stream) -> dict[Keys, float]:
        if _key(stream) not in self._extras:
            found = map(_load, self._paths(stream, None)[0].parent.glob("by-*"))
            self._extras[_key(stream)] = {index.keys: -IDLE_S for index in found if index}
        return self._extras[_key(stream)]

    def _read(self, stream: Stream, keys: Keys) -> Index:
        """The newest version that is in this snapshot's past, or else an empty one."""
        for path in self._paths(stream, keys):
            index = _load(path)
            if (
                index
                and stream.has_passed(index.as_of)
                and index.deleted_at == stream.aged.deleted_at
            ):
                return index
        return Index.empty(keys, stream)

    def _write(self, stream: Stream, index: Index) -> None:
        newest, previous = self._paths(stream, index.keys)
        content = index.encode()
        with self._lock:
            if index.keys is not None and index.keys not in self._extras_of(stream):
                return
            try:
                newest.parent.mkdir(parents=True, exist_ok=True)
                # A query whose snapshot was taken just before this seal still needs that version.
                with suppress(FileNotFoundError):
                    newest.replace(previous)
                write_durably(newest, content)
            except OSError as error:
                raise Unavailable(
                    f"Cannot write {newest}: {error.strerror}. Check the disk."
                ) from error
        if index.rows is None:
            by = "its tags" if index.keys is None else ", ".join(index.keys)
            log.info("Stream %r has too many latest rows by %s to index.", stream.schema.name, by)

    def _paths(self, stream: Stream, keys: Keys) -> tuple[Path, Path]:
        folder = self._folder / _digest(_key(stream))
        name = "tags" if keys is None else "by-" + _digest("\0".join(keys))
        return folder / f"{name}.arrows", folder / f"{name}.previous.arrows"


def _behind(index: Index, stream: Stream) -> Sequence[Partition]:
    """The partitions that the index has yet to take in."""
    if index.rows is None:
        return ()
    return stream.partitions[bisect_right(stream.partitions, index.upto, key=_last_commit) :]


def _load(path: Path) -> Index | None:
    try:
        return Index.decode(path.read_bytes())
    except (OSError, ValueError):
        return None


def _last_commit(partition: Partition) -> int:
    return partition.ranges[-1][1]


def _key(stream: Stream) -> str:
    return fold(stream.schema.name)


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:24]
