"""Offered partitions, staged so that a transfer can resume whatever compaction does meanwhile."""

import contextlib
import hashlib
import logging
import secrets
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from narrows.formats.wire import encode_table
from narrows.model.errors import NotFound
from narrows_datastore import messages

log = logging.getLogger(__name__)

MAX_OUTBOX_BYTES = 256 * 2**20
_KEEP_S = 3600
_CHUNK_BYTES = 256 * 1024


class Staged(NamedTuple):
    token: str
    size: int
    sha256: str


class Outbox:
    def __init__(self, folder: Path, min_free_bytes: int) -> None:
        self._folder = folder / "outbox"
        self._min_free_bytes = min_free_bytes
        self._withdrawn_at = 0.0

    def stage(self, subject: str, rows: pa.Table, max_bytes: float) -> Staged | None:
        """None where the rows take more than `max_bytes`, or than there is room for here.

        The same rows make the same bytes and the same token, so a later offer resumes a transfer.
        """
        content = encode_table(rows)
        sha256 = hashlib.sha256(content).hexdigest()
        token = messages.digest(f"{sha256} {subject}".encode())
        staged = self._sizes() | {token: len(content)}
        if (
            len(content) > max_bytes
            or (len(staged) > 1 and sum(staged.values()) > MAX_OUTBOX_BYTES)
            or shutil.disk_usage(self._folder.parent).free - len(content) < self._min_free_bytes
        ):
            return None
        draft = self._folder / f"{secrets.token_hex(8)}.tmp"
        try:
            self._folder.mkdir(exist_ok=True)
            draft.write_bytes(content)
            draft.replace(self._folder / token)
        except OSError as error:
            log.warning("Cannot stage a partition, so results are shipped: %s", error)
            draft.unlink(missing_ok=True)
            return None
        return Staged(token, len(content), sha256)

    def read(self, token: str, offset: int) -> Iterator[bytes]:
        """Raises NotFound at once. The file is deleted when all of it has been read."""
        path = self._folder / token
        try:
            if path.stat().st_mtime < self._withdrawn_at:
                raise FileNotFoundError
            content = path.read_bytes()
        except FileNotFoundError:
            raise NotFound("That partition is no longer on offer. Ask again.") from None

        def chunks() -> Iterator[bytes]:
            for start in range(offset, len(content), _CHUNK_BYTES):
                yield content[start : start + _CHUNK_BYTES]
            path.unlink(missing_ok=True)

        return chunks()

    def withdraw(self) -> None:
        """End every offer that has been made."""
        self._withdrawn_at = time.time()

    def delete_expired(self) -> None:
        for path in self._folder.glob("*"):
            with contextlib.suppress(FileNotFoundError):
                if path.stat().st_mtime < max(time.time() - _KEEP_S, self._withdrawn_at):
                    path.unlink()

    def _sizes(self) -> dict[str, int]:
        sizes = {}
        for path in self._folder.glob("*"):
            with contextlib.suppress(FileNotFoundError):
                sizes[path.name] = path.stat().st_size
        return sizes
