"""Sending one stream's new rows, each write with the checkpoint that it reaches."""

from dataclasses import replace

import pyarrow as pa

from narrows.importer.fingerprint import Fingerprint, spell_rows
from narrows.importer.ledger import Checkpoint, Resume, Source
from narrows.importer.pieces import Piece
from narrows.importer.site import Site
from narrows.importer.summary import Summary
from narrows.model.errors import TooLarge
from narrows.model.schema import Identity

MAX_WRITE_BYTES = 8 << 20


class Upload:
    def __init__(
        self, site: Site, summary: Summary, identity: Identity | None, path: Source, start: Resume
    ) -> None:
        self.summary = summary
        self.identity = identity
        self.stored_before = start.stored_rows
        self.added = 0
        self._site = site
        self._path = path
        self._slot = start.slot
        self._file = Fingerprint()
        self._max_rows = summary.rows

    @property
    def new_rows(self) -> int:
        return self.summary.rows - self.stored_before

    def send(self, piece: Piece) -> None:
        """Call with every piece of the stream, from the file's start."""
        spelled = spell_rows(piece.written, len(piece))
        at = min(len(piece), max(0, self.stored_before - self._file.rows))
        self._file.add(spelled[:at])
        fitting = len(piece) * MAX_WRITE_BYTES // max(1, piece.batch.table.nbytes)
        while at < len(piece):
            count = max(1, min(len(piece) - at, fitting, self._max_rows))
            if self._must_note_path():
                self._path = self._write(piece, spelled, at, count := 1, self._path)
            else:
                try:
                    self._slot = self._write(piece, spelled, at, count, self._slot)
                except TooLarge:
                    if count == 1:
                        raise
                    self._max_rows = count // 2
                    continue
            at += count

    def _must_note_path(self) -> bool:
        """A checkpoint commits only with rows, so the path's source is given one of them.

        It is never the file's last, which leaves the slot to say how far the import got.
        """
        noted = self._path.checkpoint and self._path.checkpoint.slot == self._slot.name
        return not noted and self.summary.rows - self._file.rows > 1

    def _write(self, piece: Piece, spelled: pa.Array, at: int, count: int, to: Source) -> Source:
        file = self._file.copy()
        file.add(spelled[at : at + count - 1])
        before_last = file.digest
        file.add(spelled[at + count - 1 : at + count])
        is_open = piece.unterminated and at + count == len(piece)
        checkpoint = Checkpoint(
            slot=self._slot.name,
            path=self._path.name,
            rows=file.rows,
            digest=file.digest,
            marks=file.marks,
            before_last=before_last if is_open else None,
            first_us=self.summary.first_us,
            span_us=(self.summary.earliest_us, self.summary.latest_us),
            flags=self.summary.flags,
        )
        batch = replace(piece.batch, table=piece.batch.table.slice(at, count))
        source = self._site.write(batch, self.identity, to, checkpoint)
        self._file, self.added = file, self.added + count
        return source
