"""The folder of Parquet files. A file is deleted only once no reader can still want it."""

import hashlib
import secrets
import threading
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from narrows.model.errors import NarrowsError, Unavailable
from narrows.runtime.folder import write_durably
from narrows_datastore.storage.partition import PARTITIONS, Partition, decode


class DamagedFile(NarrowsError):
    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(
            f"The partition {path} cannot be read ({cause}). Restore it from a backup."
        )


class Files:
    def __init__(self, data_folder: Path) -> None:
        self.folder = data_folder / PARTITIONS
        self.folder.mkdir(exist_ok=True)
        self._lock = threading.Lock()
        self._generation = 0
        self._readers: Counter[int] = Counter()
        self._retired: list[tuple[int, str]] = []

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
        path = self.folder / partition.file
        try:
            content = path.read_bytes()
        except OSError as error:
            raise DamagedFile(path, error) from error
        if hashlib.sha256(content).hexdigest() != partition.contents.sha256:
            raise DamagedFile(path, "its checksum has changed")
        return decode(pa.BufferReader(content), columns)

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
        with self._lock:
            self._retired += [(self._generation, name) for name in names]
            self._generation += 1

    def delete_retired(self) -> None:
        with self._lock:
            oldest = min(self._readers, default=self._generation)
            free = [name for generation, name in self._retired if generation < oldest]
            del self._retired[: len(free)]
        for name in free:
            (self.folder / name).unlink(missing_ok=True)

    def delete_unlisted(self, listed: Collection[str]) -> None:
        """Remove what a crash left between a file's writing and the catalog's commit."""
        for path in self.folder.iterdir():
            if path.name not in listed and path.name.endswith((".parquet", ".parquet.tmp")):
                path.unlink()
