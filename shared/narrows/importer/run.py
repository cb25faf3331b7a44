"""The import of one file, from its first check to its last write."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

from narrows.formats.rows.cells import Notes, show
from narrows.importer.files import InputFile
from narrows.importer.fingerprint import Fingerprint, spell_rows
from narrows.importer.ledger import History, Resume, resume, source_name
from narrows.importer.line_file import LineFile
from narrows.importer.options import ImportOptions
from narrows.importer.overlap import check_overlap
from narrows.importer.pieces import Known, Piece, Reading
from narrows.importer.repeats import Repeats
from narrows.importer.site import Site
from narrows.importer.summary import Summary
from narrows.importer.table_file import TableFile
from narrows.importer.upload import Upload
from narrows.model.batch import Batch
from narrows.model.errors import Conflict
from narrows.model.names import fold
from narrows.model.schema import Identity

Progress = Callable[[str, float], None]
Claims = dict[tuple[str, str], Path]
"""Which of one command's files has each slot, by stream and slot name."""


class Import:
    """Call `check`, which writes nothing, and then `send`. Without a site it is a preview.

    `progress` is told the pass's name, and how much of it is done, from 0 to 1. Files that are
    named together share their `claims`, so that none is taken for another that has grown.
    """

    def __init__(
        self,
        path: Path,
        options: ImportOptions,
        site: Site | None = None,
        progress: Progress = lambda _name, _done: None,
        claims: Claims | None = None,
    ) -> None:
        self.notes = Notes()
        self.summaries: dict[str, Summary] = {}
        self.uploads: dict[str, Upload] = {}
        self._options = options
        self._site = site
        self._claims = {} if claims is None else claims
        self._pass = "Reading"
        self._file = InputFile(path, lambda done: progress(self._pass, done))
        self._tags = dict(options.tags)
        if options.file_tag:
            self._tags[options.file_tag] = self._file.stem
        self._reading: Reading | None = None

    def close(self) -> None:
        self._file.close()

    def check(self) -> None:
        """Read all of the file. Raises BadInput if any of it is ambiguous or malformed."""
        earlier: dict[str, tuple[History, Fingerprint]] = {}
        repeats = Repeats()
        for piece in self.pieces():
            self._pass, key = "Checking", fold(piece.batch.stream)
            if key not in self.summaries:
                self.summaries[key] = Summary(
                    piece, stamped=self._options.arrival_time, flags=self._options.value_flags()
                )
            self.summaries[key].add(piece)
            if self.identity(piece.batch.stream) == "series":
                repeats.add(piece)
            if self._site:
                spelled = spell_rows(piece.written, len(piece))
                if key not in earlier:
                    history = self._history(self._site, piece.batch.stream, spelled[0].as_py())
                    earlier[key] = history, Fingerprint(history.row_counts())
                earlier[key][1].add(spelled)

        self._warn_of_repeats(repeats)
        for key, summary in self.summaries.items():
            summary.warn(self.notes, of_markers=isinstance(self._reading, TableFile))
            if self._site:
                self.uploads[key] = self._plan(self._site, summary, *earlier[key])

    def send(self) -> None:
        """Store the new rows. If this is interrupted, the next import continues from there."""
        self._pass = "Sending"
        if any(upload.new_rows for upload in self.uploads.values()):
            for piece in self.pieces():
                self.uploads[fold(piece.batch.stream)].send(piece)

    def pieces(self) -> Iterator[Piece]:
        self._reading = self._reading or self._open()
        return (piece.tagged(self._tags) for piece in self._reading.pieces())

    def identity(self, stream: str) -> Identity | None:
        """None leaves it to the site: the stream's own, or `append` for a new one."""
        if self._options.identity or isinstance(self._reading, LineFile):
            return self._options.identity or "series"
        return self._site.identity(stream) if self._site else None

    def _open(self) -> Reading:
        kind = self._options.format or self._file.detect_format()
        known: Known = self._site.schema if self._site else lambda _: None
        if kind == "line-protocol":
            return LineFile(self._file, self._options, known, self.notes)
        return TableFile(self._file, kind, self._options, known, self.notes)

    def _warn_of_repeats(self, repeats: Repeats) -> None:
        repeats.settle()
        remedy = "--identity append"
        if isinstance(self._reading, TableFile):
            remedy = f"--tag-column for a column that tells them apart, or with {remedy}"
        for key, count in repeats.counts.items():
            rows = "1 row repeats" if count == 1 else f"{count:,} rows repeat"
            self.notes.warn(
                f"{rows} the tags and time of an earlier row of this file in "
                f"{show(self.summaries[key].stream)}, first on line {repeats.first_lines[key]}. "
                "The series identity merges such rows, and the later values win. To keep every "
                f"row, import into a new stream with {remedy}."
            )
        if not repeats.is_complete:
            self.notes.decide(
                f"Equal tags and time were looked for among rows up to {repeats.window:,} apart. "
                "Rows further apart may merge without a warning."
            )

    def _claim(self, stream: str, start: Resume) -> None:
        key, path = (fold(stream), start.slot.name), self._file.path
        other = self._claims.get(key, path)
        if start.stored_rows and other.resolve() != path.resolve():
            raise Conflict(
                f"The file starts with the rows of {str(other)!r}, which is named too. If both "
                "hold readings of their own, give --as-new, or use --tag-file and a new stream. "
                "If one is a copy of the other, name only the later one."
            )
        self._claims[key] = path

    def _history(self, site: Site, stream: str, first_row: str) -> History:
        # Rows with other tags are other rows, and so are those of another sheet.
        path = os.fsencode(self._file.path.resolve()).hex()
        return site.history(
            stream,
            source_name("path", path, self._options.sheet, self._tags),
            source_name("rows", first_row, self._tags),
        )

    def _plan(self, site: Site, summary: Summary, history: History, file: Fingerprint) -> Upload:
        identity, stored = self.identity(summary.stream), site.identity(summary.stream)
        if stored and identity != stored:
            raise Conflict(
                f"The stream {show(summary.stream)} has the identity {stored}, set by its first "
                f"write. Give --identity {stored}, or another --stream."
            )
        start = resume(
            history,
            file,
            summary,
            self.notes,
            overwrites=identity == "series",
            as_new=self._options.as_new,
        )
        self._claim(summary.stream, start)
        if start.stored_rows < summary.rows and not self._options.as_new:
            check_overlap(site, summary, start, self.notes, merges=identity == "series")
        return Upload(site, summary, identity, history.path, start)


def read_file(path: Path, options: ImportOptions | None = None) -> Iterator[Batch]:
    """A file's rows in order, as `narrows import` reads them. Raises BadInput as it would."""
    with closing(Import(path, options or ImportOptions())) as file:
        for piece in file.pieces():
            yield piece.batch
