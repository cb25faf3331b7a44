"""The write-ahead log: numbered segments of checksummed groups of records."""

import contextlib
import logging
import os
import struct
import zlib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from narrows.model.errors import NarrowsError
from narrows.runtime.folder import sync_folder, write_durably

log = logging.getLogger(__name__)

SEGMENT_BYTES = 16 * 2**20

_MAGIC = b"NWAL"
_GROUP = struct.Struct("<4sII")  # Magic, length, CRC-32.
_LENGTH = struct.Struct("<I")


class DamagedLog(NarrowsError):
    def __init__(self, where: str) -> None:
        super().__init__(
            f"The write-ahead log is damaged {where}, so acknowledged rows may be unreadable. "
            "Restore the folder, or set salvage to start with the rows that can be read."
        )


class Log:
    """Not thread-safe. Exhaust `replay` before the first `append`."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self._folder = folder
        self.segments = sorted(int(path.stem) for path in folder.glob("*.wal"))
        self._next = max(self.segments, default=0) + 1
        self._descriptor: int | None = None
        self._size = 0
        self._sizes = {number: self.path(number).stat().st_size for number in self.segments}

    @property
    def size(self) -> int:
        """Any thread may read this."""
        return sum(self._sizes.copy().values())

    @property
    def newest(self) -> int:
        return self._next - 1

    def replay(self, *, salvage: bool = False) -> Iterator[tuple[int, memoryview]]:
        """Yield each segment's number with each of its records, and cut off a torn last group.

        A group is synced before the next is written, so only the very last one can be torn.
        """
        for number in self.segments:
            path = self.path(number)
            content, offset = path.read_bytes(), 0
            while offset < len(content):
                if (group := _group_at(content, offset)) is not None:
                    yield from ((number, record) for record in _records(group))
                    offset += _GROUP.size + len(group)
                    continue
                resume = _next_group(content, offset)
                if resume == len(content) and number == self.segments[-1]:
                    log.warning("Dropping an unfinished write from %s at byte %d", path, offset)
                    # Damage here cannot be told from a torn write, so the bytes are kept.
                    with contextlib.suppress(OSError):
                        write_durably(path.with_suffix(".torn"), content[offset:])
                    os.truncate(path, offset)
                elif salvage:
                    log.error("Skipping damaged bytes %d to %d of %s", offset, resume, path)
                    write_durably(path.with_suffix(".damaged"), content)
                else:
                    raise DamagedLog(f"in {path} at byte {offset}")
                offset = resume
            # The last run may have died before its sync, and these rows are about to be served.
            with path.open("rb") as file:
                os.fsync(file.fileno())

    def append(self, records: Sequence[Sequence[bytes | memoryview]]) -> int:
        """Make `records`, each given in parts, durable as one group, and return its segment.

        After an OSError none of them is in the log.
        """
        parts: list[bytes | memoryview] = []
        for record in records:
            parts += [_LENGTH.pack(sum(map(len, record))), *record]
        length, checksum = sum(map(len, parts)), 0
        for part in parts:
            checksum = zlib.crc32(part, checksum)
        descriptor = self._writable_segment()
        try:
            os.lseek(descriptor, self._size, os.SEEK_SET)
            with open(descriptor, "wb", closefd=False) as file:
                file.writelines([_GROUP.pack(_MAGIC, length, checksum), *parts])
            os.fsync(descriptor)
        except OSError:
            os.ftruncate(descriptor, self._size)
            raise
        self._size += _GROUP.size + length
        self._sizes[self.segments[-1]] = self._size
        return self.segments[-1]

    def keep_only(self, needed: Collection[int]) -> None:
        """Delete the other segments."""
        if self.segments and self.segments[-1] not in needed:
            self.close()
        for number in set(self.segments).difference(needed):
            self.path(number).unlink(missing_ok=True)
            self._sizes.pop(number, None)
        self.segments = [number for number in self.segments if number in needed]

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _writable_segment(self) -> int:
        if self._size >= SEGMENT_BYTES:
            self.close()
        if self._descriptor is None:
            path = self.path(self._next)
            path.touch()
            sync_folder(self._folder)
            self._descriptor, self._size = os.open(path, os.O_WRONLY), 0
            self.segments.append(self._next)
            self._next += 1
        return self._descriptor

    def path(self, number: int) -> Path:
        return self._folder / f"{number:012d}.wal"


def _group_at(content: bytes, offset: int) -> memoryview | None:
    if offset + _GROUP.size > len(content):
        return None
    magic, length, checksum = _GROUP.unpack_from(content, offset)
    body = memoryview(content)[offset + _GROUP.size :][:length]
    whole = magic == _MAGIC and len(body) == length > 0 and zlib.crc32(body) == checksum
    return body if whole else None


def _next_group(content: bytes, offset: int) -> int:
    """Where the first sound group after `offset` starts, or the end."""
    while (offset := content.find(_MAGIC, offset + 1)) >= 0:
        if _group_at(content, offset) is not None:
            return offset
    return len(content)


def _records(group: memoryview) -> Iterator[memoryview]:
    while group:
        end = _LENGTH.size + _LENGTH.unpack_from(group)[0]
        yield group[_LENGTH.size : end]
        group = group[end:]
