"""This site's own streams: committing writes, recovering them, and serving snapshots."""

import logging
import secrets
import shutil
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from narrows.model.errors import BadInput, NarrowsError, Unavailable
from narrows.model.names import fold
from narrows.model.schema import StreamSchema
from narrows.runtime.settings import Settings
from narrows_datastore.storage.catalog import Catalog
from narrows_datastore.storage.commit import Ack, Record, Write
from narrows_datastore.storage.evolution import fit
from narrows_datastore.storage.files import Files
from narrows_datastore.storage.group import Accepted, Group
from narrows_datastore.storage.latest import Latest
from narrows_datastore.storage.partition import Partition
from narrows_datastore.storage.receipts import Receipts
from narrows_datastore.storage.reserve import Reserve
from narrows_datastore.storage.rollups import Rollups
from narrows_datastore.storage.stream import Sealed, Stream, numbered
from narrows_datastore.storage.wal import DamagedLog, Log

log = logging.getLogger(__name__)

_MAX_WORKING_BYTES = 256 * 2**20


class Store:
    """Opening one recovers the folder.

    To take a snapshot, enter `files.pinned()` and then read `streams`.
    """

    def __init__(
        self,
        folder: Path,
        settings: Settings,
        clock: Callable[[], float] = time.time,
        running_s: Callable[[], float] = time.monotonic,
    ) -> None:
        self.settings = settings
        self.clock = clock
        self.max_ages_s: Mapping[str, int] = {}
        """Of the streams whose rows expire."""
        self.reserve = Reserve(folder, settings.min_free_bytes)
        self.reserve.draw_on()
        self.files = Files(folder, running_s)
        self.catalog = Catalog(folder / "catalog.sqlite", exists=any(self.files.folder.iterdir()))
        self.latest = Latest(folder, self.files, clock)
        self._check_partitions()
        self.receipts = Receipts(self.catalog, clock, running_s)
        self.streams: Mapping[str, Stream] = self._sealed_streams()
        """By folded name. Replaced on each change, and never changed in place."""
        self.rollups = Rollups(self.catalog, self.files)
        self.open_bytes = 0
        self.refused_bytes = 0
        """Of the last write, if there was no room for it."""
        self._sealed_bytes = sum(stream.size for stream in self.streams.values())
        self._index_bytes = 0
        self.epoch = secrets.token_hex(6)
        self._log = Log(folder / "wal")
        self._log_lock = threading.RLock()
        self._state_lock = threading.Lock()
        self._recover()
        listed = self.catalog.rows("SELECT file FROM partitions UNION SELECT file FROM replicas")
        self.files.set_aside_unlisted({file for (file,) in listed} | self.rollups.file_names)

    def schema(self, name: str) -> StreamSchema | None:
        stream = self.streams.get(fold(name))
        return stream.schema if stream and not stream.aged.is_deleted else None

    @property
    def used_bytes(self) -> int:
        """What counts towards `max_data_bytes`."""
        return self._sealed_bytes + self.rollups.size + self._log.size + self._index_bytes

    @property
    def usable_bytes(self) -> int | None:
        """Of `max_data_bytes`. The rest is for the files that steps write before others go."""
        quota = self.settings.max_data_bytes
        return quota and quota - min(quota // 8, _MAX_WORKING_BYTES)

    @property
    def log_bytes(self) -> int:
        return self._log.size

    def check_room(self, size: int) -> None:
        """Raises Unavailable unless the disk and the quota can take so many more bytes."""
        if (free := shutil.disk_usage(self.files.folder).free) < self.settings.min_free_bytes:
            raise Unavailable(
                f"The disk has {free} bytes free, less than min_free_bytes. Free some space."
            )
        if (most := self.usable_bytes) and self.used_bytes + self.files.retired_bytes + size > most:
            raise Unavailable(
                f"This site's rows take {self.used_bytes} bytes, and {size} more do not fit in "
                "max_data_bytes. Try again shortly, or write less at once. If it lasts, give "
                "streams a retention, delete rows, or raise that."
            )

    def measure_indexes(self) -> None:
        folder, size = self.files.folder.parent, 0
        for path in (*folder.glob("catalog.sqlite*"), *folder.glob("latest/*/*")):
            with suppress(FileNotFoundError):
                size += path.stat().st_size
        self._index_bytes = size

    def no_writes(self) -> AbstractContextManager[object]:
        """Writes wait for the length of the block."""
        return self._log_lock

    def commit(self, writes: Sequence[Write]) -> list[Ack | BadInput]:
        """Make the acceptable writes durable with one sync, and then visible. None may be empty.

        Raises Unavailable, having committed nothing, where the disk refuses.
        """
        outcomes: list[Ack | BadInput] = []
        with self._log_lock:
            group = Group(
                self.settings,
                self.streams,
                self.receipts,
                self.epoch,
                self.clock(),
                self.files,
                self.max_ages_s,
            )
            for write in writes:
                try:
                    outcomes.append(group.add(write))
                except BadInput as refusal:
                    outcomes.append(refusal)
            if group.accepted:
                self._apply(group.accepted, self._append(group.accepted))
        return outcomes

    def update(self, key: str, change: Callable[[Stream], Stream]) -> None:
        """Show readers a change that the catalog has committed."""
        with self._state_lock:
            self._publish({key: change(self.streams[key])})

    def trim_log(self) -> None:
        """Delete the log segments whose rows are all sealed."""
        with self._log_lock:
            chunks = (chunk for stream in self.streams.values() for chunk in stream.head.chunks)
            self._log.keep_only({segment for chunk in chunks for segment in chunk.segments})

    @contextmanager
    def open_log(self) -> Iterator[list[tuple[str, BinaryIO, int]]]:
        """Each segment's name, file and size as of now. They can be read whatever happens next."""
        with ExitStack() as files:
            with self._log_lock:
                paths = [self._log.path(number) for number in self._log.segments]
                opened = [
                    (p.name, files.enter_context(p.open("rb")), p.stat().st_size) for p in paths
                ]
            yield list(opened)

    @property
    def newest_segment(self) -> int:
        return self._log.newest

    def close(self) -> None:
        with self._log_lock:
            self._log.close()
        self.catalog.close()

    def _append(self, accepted: Sequence[Accepted]) -> int:
        records = [one.record.encode() for one in accepted]
        self.refused_bytes = sum(len(part) for record in records for part in record)
        self.check_room(self.refused_bytes)
        self.refused_bytes = 0
        try:
            return self._log.append(records)
        except OSError as error:
            raise Unavailable(f"Cannot write the log: {error.strerror}. Check the disk.") from error

    def _apply(self, accepted: Sequence[Accepted], segment: int) -> None:
        now, changed = time.monotonic(), dict[str, Stream]()
        with self._state_lock:
            for one in accepted:
                header, key = one.record.header, fold(one.schema.name)
                stream = one.advance(changed.get(key) or self.streams.get(key))
                rows = numbered(one.record.table, header.first_seq, header.rows_per_seq)
                changed[key] = replace(
                    stream, head=stream.head.plus(one.schema, rows, segment, now)
                )
                self.receipts.add(key, header.receipts)
            self._publish(changed)

    def _publish(self, changed: Mapping[str, Stream]) -> None:
        before = sum(self.streams[key].head.size for key in changed if key in self.streams)
        self.open_bytes += sum(stream.head.size for stream in changed.values()) - before
        for key, after in changed.items():
            old = self.streams.get(key) or Stream(after.schema)
            if old.partitions is not after.partitions or old.summaries is not after.summaries:
                self._sealed_bytes += after.size - old.size
        self.streams = {**self.streams, **changed}

    def _check_partitions(self) -> None:
        listed = self.catalog.rows("SELECT file FROM partitions")
        if not (missing := [row for row in listed if not (self.files.folder / row[0]).exists()]):
            return
        what = f"{len(missing)} partitions that the catalog lists are not in {self.files.folder}"
        if not self.settings.salvage:
            raise NarrowsError(
                f"{what}, such as {missing[0][0]}. Restore them or the catalog that goes with this "
                "folder, or set salvage to start without their rows."
            )
        log.error("%s. Going on without their rows.", what)
        self.latest.forget()
        with self.catalog.transaction() as db:
            db.executemany("DELETE FROM partitions WHERE file = ?", missing)

    def _sealed_streams(self) -> dict[str, Stream]:
        partitions = defaultdict(list)
        for key, entry in self.catalog.rows("SELECT stream, entry FROM partitions"):
            partitions[key].append(Partition.model_validate_json(entry))
        streams = {}
        for key, state in self.catalog.rows("SELECT stream, state FROM streams"):
            sealed = Sealed.model_validate_json(state)
            streams[key] = Stream(
                sealed.stream_schema,
                sealed.inexact,
                sealed.epochs,
                seq=sealed.sealed_seq,
                sealed_seq=sealed.sealed_seq,
                overwrites=sealed.overwrites,
                aged=sealed.aged,
            ).swapped((), partitions[key])
        return streams

    def _recover(self) -> None:
        for segment, encoded in self._log.replay(salvage=self.settings.salvage):
            record = Record.decode(encoded)
            header, key = record.header, fold(record.header.stream)
            empty = Stream(StreamSchema(name=header.stream, identity=header.identity))
            stream = self.streams.get(key, empty)
            if record.last_seq <= stream.sealed_seq:
                continue
            if header.first_seq > stream.seq + 1 and not self.settings.salvage:
                lost = f"{stream.seq + 1} to {header.first_seq - 1}"
                raise DamagedLog(f"and lacks the commits {lost} of stream {header.stream!r}")
            if stream.aged.is_deleted:
                stream = replace(stream, schema=empty.schema)
            schema, inexact, table = fit(stream.schema, stream.inexact, record.table, header.tags)
            self._apply([Accepted(Record(header, table), schema, inexact)], segment)
            if header.first_seq <= stream.sealed_seq:
                self.update(key, lambda s: replace(s, head=s.head.after(s.sealed_seq)))
