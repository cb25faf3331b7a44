"""A file that holds one table: CSV, JSON, Parquet or a sheet."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from narrows.formats.rows.arrow_reader import parquet_rows, read_parquet
from narrows.formats.rows.cells import Cells, Notes, check_distinct, show, show_all
from narrows.formats.rows.csv_reader import CsvReader
from narrows.formats.rows.json_reader import JsonReader
from narrows.formats.rows.layout import TIME_NAMES
from narrows.formats.rows.local_decoder import LocalTimeDecoder
from narrows.importer.files import InputFile
from narrows.importer.options import FileFormat, ImportOptions
from narrows.importer.pieces import Known, Piece
from narrows.importer.spreadsheet import load_sheet, read_sheet
from narrows.importer.time_column import find_time_columns
from narrows.model.errors import BadInput
from narrows.model.names import check_name, fold


class TableFile:
    """Surveys the whole file when it is made, and raises BadInput if it is ambiguous."""

    def __init__(
        self, file: InputFile, kind: FileFormat, options: ImportOptions, known: Known, notes: Notes
    ) -> None:
        self._file = file
        self._kind = kind
        self._options = options
        self._notes = notes
        self._sheet = load_sheet(file.seekable(), options, notes) if kind == "xlsx" else None
        self._renames = {fold(old): new for old, new in options.rename.items()}
        self._assume_point = True
        self._seen: dict[str, None] = {}

        stream = check_name("stream", file.stem if options.stream is None else options.stream)
        schema = known(stream)
        self._text = [*options.tag_columns, *options.text_columns, *(schema.tags if schema else ())]
        first = next(self._chunks([*TIME_NAMES, *options.time_columns]), None)
        self._time_columns: list[str] = []
        if first is not None and not options.arrival_time:
            self._time_columns = find_time_columns(self._renamed(first), options.time_columns)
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
        for cells in self._chunks(self._time_columns):
            self._seen.update(dict.fromkeys(cells.columns))
            self._decoder.survey(self._renamed(cells))
        if first is not None:
            self._check_named_columns()
        self._decoder.decide(notes, assume_point=self._assume_point)

    def pieces(self) -> Iterator[Piece]:
        for cells in self._chunks(self._time_columns):
            batch, kept = self._decoder.decode_some(self._renamed(cells))
            if kept.all():
                yield Piece(batch, cells.lines, cells.columns, cells.unterminated)
            elif kept.any():
                written = {name: column.filter(kept) for name, column in cells.columns.items()}
                yield Piece(batch, cells.lines[kept], written, cells.unterminated and kept[-1])

    def _chunks(self, time_columns: Sequence[str]) -> Iterator[Cells]:
        return filter(len, self._read(time_columns))

    def _read(self, time_columns: Sequence[str]) -> Iterable[Cells]:
        options, file = self._options, self._file
        if self._sheet is not None:
            return read_sheet(self._sheet, options, self._notes, file.on_read)
        if self._kind == "parquet":
            return self._read_parquet()
        if self._kind in ("json", "ndjson"):
            as_text = {fold(name) for name in (*time_columns, *self._text)}
            as_text |= {old for old, new in self._renames.items() if fold(new) in as_text}
            as_text -= {old for old, new in self._renames.items() if fold(new) not in as_text}
            return JsonReader(file.from_start(), options, self._notes, as_text)
        reader = CsvReader(file.from_start(), options, self._notes, tabs=self._kind == "tsv")
        self._assume_point = reader.separator != ";"
        return reader

    def _read_parquet(self) -> Iterator[Cells]:
        source = pa.PythonFile(self._file.seekable(), mode="r")
        total = parquet_rows(source)
        for cells in read_parquet(source, drops=self._options.drops):
            self._file.on_read(int(cells.lines[-1]) / total)
            yield cells

    def _renamed(self, cells: Cells) -> Cells:
        kept = [name for name in cells.columns if not self._options.drops(name)]
        names = [self._renames.get(fold(name), name) for name in kept]
        check_distinct(names)
        return replace(cells, columns=dict(zip(names, map(cells.columns.get, kept), strict=True)))

    def _check_named_columns(self) -> None:
        present = {fold(name) for name in self._seen}
        present |= {fold(new) for old, new in self._renames.items() if old in present}
        flags = {
            "--rename": self._options.rename,
            "--text": self._options.text_columns,
            "--number": self._options.number_columns,
        }
        for flag, names in flags.items():
            for name in names:
                if fold(name) not in present:
                    raise BadInput(
                        f"{flag} names {show(name)}, but the columns are {show_all(self._seen)}."
                    )
