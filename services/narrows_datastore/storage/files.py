"""The folder of Parquet files. A file is deleted only once no reader can still want it."""

import hashlib
import logging
import secrets
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from narrows.model.coverage import Ranges
from narrows.model.errors import NarrowsError, Unavailable
from narrows.runtime.folder import write_durably
from narrows_datastore.storage.partition import PARTITIONS, Partition, decode
from narrows_datastore.storage.tables import in_ranges

log = logging.getLogger(__name__)

_KEEP_UNLISTED_S = 30 * 86_400
# A failing disk changes bytes and leaves the time of modification alone.
VERIFIED_FOR_S = 3600


class DamagedFile(NarrowsError):
    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(
            f"The partition {path} cannot be read ({cause}). Restore it from a backup."
        )
        self.file = path.name


class _Verified(NamedTuple):
    changed_ns: int
    at_s: float


class Files:
    def __init__(self, data_folder: Path, running_s: Callable[[], float]) -> None:
        self._running_s = running_s
        self.folder = data_folder / PARTITIONS
        self.folder.mkdir(exist_ok=True)
        self._lock = threading.Lock()
        self._verified: dict[str, _Verified] = {}
        self.damaged: set[str] = set()
        """The files that could not be read when that was last tried."""
        self._generation = 0
        self._readers: Counter[int] = Counter()
        self._retired: list[tuple[int, str, int]] = []
        self.retired_bytes = 0

    def add(self, content: bytes | memoryview) -> str:
        """Store a file durably, under a new name. It counts once the catalog lists it."""
        name = f"{secrets.token_hex(12)}.parquet"
        try:
            write_durably(self.folder / name, content)
        except OSError as error:
            raise Unavailable(
                f"Cannot write a partition: {error.strerror}. Check the disk."
            ) from error
        return name

    def read(self, partition: Partition, columns: Collection[str] | None = None) -> pa.Table:
        """Raises DamagedFile unless the file's bytes are still the ones that were written."""
        return decode(pa.BufferReader(self._checked_bytes(partition)), columns)

    def read_commits(
        self, partition: Partition, commits: Ranges, columns: Collection[str] | None = None
    ) -> pa.Table:
        """As `read`, with only the rows of these commits. `columns` must include `_seq`."""
        table = self.read(partition, columns)
        return table.filter(in_ranges(table, commits))

    def verify(self, partition: Partition) -> None:
        """Check a file that DuckDB is about to read: at most once an hour, unless it changes."""
        try:
            changed_ns = (self.folder / partition.file).stat().st_mtime_ns
        except OSError as error:
            self.damaged.add(partition.file)
            raise DamagedFile(self.folder / partition.file, error.strerror) from error
        last, now_s = self._verified.get(partition.file), self._running_s()
        holds = last and last.changed_ns == changed_ns and now_s < last.at_s + VERIFIED_FOR_S
        if not holds or partition.file in self.damaged:
            self._checked_bytes(partition)
            self._verified[partition.file] = _Verified(changed_ns, now_s)

    def versions(self, names: Iterable[str]) -> dict[str, int]:
        """Of those that have been verified, for `check_unchanged`."""
        return {name: last.changed_ns for name in names if (last := self._verified.get(name))}

    def check_unchanged(self, versions: Mapping[str, int]) -> None:
        """Raises Unavailable if what was read from these files may not be what was verified."""
        for name, changed_ns in versions.items():
            path = self.folder / name
            with suppress(OSError):
                if path.stat().st_mtime_ns == changed_ns:
                    continue
            raise Unavailable(f"The partition {path} changed while it was being read. Try again.")

    def _checked_bytes(self, partition: Partition) -> bytes:
        path = self.folder / partition.file
        try:
            content = path.read_bytes()
        except OSError as error:
            self.damaged.add(partition.file)
            raise DamagedFile(path, error.strerror) from error
        if hashlib.sha256(content).hexdigest() != partition.contents.sha256:
            self.damaged.add(partition.file)
            raise DamagedFile(path, "its checksum has changed")
        self.damaged.discard(partition.file)
        return content

    @contextmanager
    def pinned(self) -> Iterator[None]:
        """No file that is live at any time during the block is deleted before it ends."""
        with self._lock:
            generation = self._generation
            self._readers[generation] += 1
        try:
            yield
        finally:
            with self._lock:
                self._readers -= Counter([generation])

    def retire(self, names: Iterable[str]) -> None:
        """Call this after the files have left both the catalog and memory."""
        sizes = {}
        for name in names:
            with suppress(FileNotFoundError):
                sizes[name] = (self.folder / name).stat().st_size
        with self._lock:
            self._retired += [(self._generation, *one) for one in sizes.items()]
            self.retired_bytes += sum(sizes.values())
            self._generation += 1

    def delete_retired(self) -> None:
        with self._lock:
            oldest = min(self._readers, default=self._generation)
            free = [(name, size) for generation, name, size in self._retired if generation < oldest]
            del self._retired[: len(free)]
            self.retired_bytes -= sum(size for _, size in free)
        for name, _ in free:
            self._verified.pop(name, None)
            self.damaged.discard(name)
            (self.folder / name).unlink(missing_ok=True)

    def set_aside_unlisted(self, listed: Collection[str]) -> None:
        """A crash leaves such files, but so would an older catalog, so they are kept a while."""
        aside = self.folder.with_name("unlisted")
        for path in aside.glob("*.parquet"):
            if path.stat().st_mtime < time.time() - _KEEP_UNLISTED_S:
                path.unlink()
        for path in self.folder.glob("*.parquet.tmp"):
            path.unlink()
        if unlisted := [path for path in self.folder.glob("*.parquet") if path.name not in listed]:
            log.warning(
                "Moving %d files that the catalog does not list to %s", len(unlisted), aside
            )
            aside.mkdir(exist_ok=True)
            for path in unlisted:
                path.replace(aside / path.name).touch()
