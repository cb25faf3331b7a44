"""Disk that is set aside, since removing rows from a full disk first takes a little more."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

MAX_RESERVE_BYTES = 32 * 2**20


class Reserve:
    """Every method may block."""

    def __init__(self, folder: Path, min_free_bytes: int) -> None:
        self._path = folder / "reserve"
        self._min_free_bytes = min_free_bytes
        self._size = min(min_free_bytes // 2, MAX_RESERVE_BYTES)

    def keep(self) -> None:
        """Take it, unless that would refuse a write."""
        if self._size and not self._path.exists() and self._free() > 2 * self._min_free_bytes:
            # Where the system cannot allocate without writing, there is no reserve.
            with suppress(OSError, AttributeError), self._path.open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, self._size)

    def draw_on(self) -> None:
        if self._free() < self._size:
            self._path.unlink(missing_ok=True)

    def _free(self) -> int:
        return shutil.disk_usage(self._path.parent).free
