"""A file that holds one table of readings."""

import time
from collections.abc import Iterator, Sequence

from narrows.formats.rows.cells import Cells, Notes
from narrows.formats.rows.layout import TIME_NAMES, find_layout
from narrows.formats.rows.local_decoder import LocalTimeDecoder
from narrows.importer.cell_file import CellFile
from narrows.importer.files import InputFile
from narrows.importer.options import FileFormat, ImportOptions
from narrows.importer.pieces import Known, Piece
from narrows.importer.time_column import find_time_columns
from narrows.model.names import check_name


class TableFile:
    """Surveys the whole file when it is made, and raises BadInput if it is ambiguous."""

    def __init__(
        self, file: InputFile, kind: FileFormat, options: ImportOptions, known: Known, notes: Notes
    ) -> None:
        self._file = source = CellFile(file, kind, options, notes, find_layout)
        stream = check_name("stream", file.stem if options.stream is None else options.stream)
        schema = known(stream)
        self._text = [*options.tag_columns, *options.text_columns, *(schema.tags if schema else ())]
        first = next(self._chunks([*TIME_NAMES, *options.time_columns]), None)
        self._time_columns: list[str] = []
        if first is not None and not options.arrival_time:
            self._time_columns = find_time_columns(source.renamed(first), options.time_columns)
        elif options.arrival_time:
            notes.decide("Every row gets the time of this import.")
        self._decoder = LocalTimeDecoder(
            stream,
            options,
            known=schema,
            tags=options.tag_columns,
            time_columns=self._time_columns,
            arrival_us=time.time_ns() // 1000,
        )
        seen: dict[str, None] = {}
        for cells in self._chunks(self._time_columns):
            seen.update(dict.fromkeys(cells.columns))
            self._decoder.survey(source.renamed(cells))
        if first is not None:
            source.check_named_columns(seen)
        self._decoder.decide(notes, assume_point=source.assume_point)

    def pieces(self) -> Iterator[Piece]:
        for cells in self._chunks(self._time_columns):
            batch, kept = self._decoder.decode_some(self._file.renamed(cells))
            if kept.all():
                yield Piece(batch, cells.lines, cells.columns, cells.unterminated)
            elif kept.any():
                written = {name: column.filter(kept) for name, column in cells.columns.items()}
                yield Piece(batch, cells.lines[kept], written, cells.unterminated and kept[-1])

    def _chunks(self, time_columns: Sequence[str]) -> Iterator[Cells]:
        return self._file.chunks([*time_columns, *self._text])
