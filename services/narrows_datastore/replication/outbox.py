"""Offered partitions, staged so that a transfer can resume whatever compaction does meanwhile."""

import contextlib
import hashlib
import logging
import secrets
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from narrows.formats.wire import encode_table
from narrows.model.errors import NotFound
from narrows_datastore import messages
from narrows_datastore.messages import Offer
from narrows_datastore.replication.pieces import Piece
from narrows_datastore.storage.files import Files
from narrows_datastore.storage.stream import Stream

log = logging.getLogger(__name__)

MAX_OUTBOX_BYTES = 256 * 2**20
_KEEP_S = 3600
_CHUNK_BYTES = 256 * 1024


class Outbox:
    def __init__(self, folder: Path, files: Files, min_free_bytes: int) -> None:
        self._folder = folder / "outbox"
        self._min_free_bytes = min_free_bytes
        self._files = files

    def stage(self, stream: Stream, pieces: list[Piece]) -> list[Offer]:
        """Offers for the first of `pieces`: as many as there is room for.

        The same rows make the same bytes and the same token, so a later offer resumes a transfer.
        """
        offers: list[Offer] = []
        staged = self._sizes()
        for piece in pieces:
            offer, content = self._cut(stream, piece)
            staged[offer.token] = len(content)
            if len(staged) > 1 and sum(staged.values()) > MAX_OUTBOX_BYTES:
                break
            if shutil.disk_usage(self._folder.parent).free - len(content) < self._min_free_bytes:
                break
            draft = self._folder / f"{secrets.token_hex(8)}.tmp"
            try:
                self._folder.mkdir(exist_ok=True)
                draft.write_bytes(content)
                draft.replace(self._folder / offer.token)
            except OSError as error:
                log.warning("Cannot stage a partition, so results are shipped: %s", error)
                draft.unlink(missing_ok=True)
                break
            offers.append(offer)
        return offers

    def read(self, token: str, offset: int) -> Iterator[bytes]:
        """Raises NotFound at once. The file is deleted when all of it has been read."""
        path = self._folder / token
        try:
            content = path.read_bytes()
        except FileNotFoundError:
            raise NotFound("That partition is no longer on offer. Ask again.") from None

        def chunks() -> Iterator[bytes]:
            for start in range(offset, len(content), _CHUNK_BYTES):
                yield content[start : start + _CHUNK_BYTES]
            path.unlink(missing_ok=True)

        return chunks()

    def delete_expired(self) -> None:
        for path in self._folder.glob("*"):
            with contextlib.suppress(FileNotFoundError):
                if path.stat().st_mtime < time.time() - _KEEP_S:
                    path.unlink()

    def _cut(self, stream: Stream, piece: Piece) -> tuple[Offer, bytes]:
        content = encode_table(stream.live_rows(self._files, piece.partition, piece.ranges))
        sha256 = hashlib.sha256(content).hexdigest()
        offer = Offer(
            token=messages.digest(f"{sha256} {piece.ranges} {stream.schema.name}".encode()),
            ranges=piece.ranges,
            tags=tuple(stream.schema.tags),
            size=len(content),
            sha256=sha256,
        )
        return offer, content

    def _sizes(self) -> dict[str, int]:
        sizes = {}
        for path in self._folder.glob("*"):
            with contextlib.suppress(FileNotFoundError):
                sizes[path.name] = path.stat().st_size
        return sizes
