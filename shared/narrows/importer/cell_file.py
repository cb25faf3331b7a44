"""The cells of a file that holds one table: CSV, JSON, Parquet or a sheet."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

import pyarrow as pa

from narrows.formats.rows.arrow_reader import parquet_rows, read_parquet
from narrows.formats.rows.cells import Cells, Notes, check_distinct, show, show_all
from narrows.formats.rows.csv_reader import CsvReader, Finder
from narrows.formats.rows.json_reader import JsonReader
from narrows.importer.files import InputFile
from narrows.importer.options import FileFormat, ImportOptions
from narrows.importer.spreadsheet import load_sheet, read_sheet
from narrows.model.errors import BadInput
from narrows.model.names import fold


class CellFile:
    """`find` tells where the header of a CSV file or a sheet is."""

    def __init__(
        self, file: InputFile, kind: FileFormat, options: ImportOptions, notes: Notes, find: Finder
    ) -> None:
        self.assume_point = True
        """A lone 1.234 is a decimal. Known once `chunks` has been called."""
        self._file = file
        self._kind = kind
        self._options = options
        self._notes = notes
        self._find = find
        self._sheet = load_sheet(file.seekable(), options, notes) if kind == "xlsx" else None
        self._renames = {fold(old): new for old, new in options.rename.items()}

    def chunks(self, text_columns: Iterable[str]) -> Iterator[Cells]:
        """From the start, under the file's own names. JSON's `text_columns` keep their spelling."""
        return filter(len, self._read({fold(name) for name in text_columns}))

    def renamed(self, cells: Cells) -> Cells:
        """After --drop and --rename."""
        kept = [name for name in cells.columns if not self._options.drops(name)]
        names = [self._renames.get(fold(name), name) for name in kept]
        check_distinct(names)
        return replace(cells, columns=dict(zip(names, map(cells.columns.get, kept), strict=True)))

    def check_named_columns(self, seen: Collection[str]) -> None:
        present = {fold(name) for name in seen}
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
                        f"{flag} names {show(name)}, but the columns are {show_all(seen)}."
                    )

    def _read(self, as_text: set[str]) -> Iterable[Cells]:
        options, file, notes = self._options, self._file, self._notes
        if self._sheet is not None:
            return read_sheet(self._sheet, options, notes, file.on_read, self._find)
        if self._kind == "parquet":
            return self._read_parquet()
        if self._kind in ("json", "ndjson"):
            as_text |= {old for old, new in self._renames.items() if fold(new) in as_text}
            as_text -= {old for old, new in self._renames.items() if fold(new) not in as_text}
            return JsonReader(file.from_start(), options, notes, as_text)
        tabs = self._kind == "tsv"
        reader = CsvReader(file.from_start(), options, notes, tabs=tabs, find=self._find)
        self.assume_point = reader.separator != ";"
        return reader

    def _read_parquet(self) -> Iterator[Cells]:
        source = pa.PythonFile(self._file.seekable(), mode="r")
        total = parquet_rows(source)
        for cells in read_parquet(source, drops=self._options.drops):
            self._file.on_read(int(cells.lines[-1]) / total)
            yield cells
