"""A folder with a CSV file for each node."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from narrows.algorithms.topk.rows import are_finite, floats_of, summed
from narrows.formats.rows.cells import Cells, Notes, show, show_all
from narrows.formats.rows.csv_reader import CsvReader
from narrows.formats.rows.layout import Layout, Row
from narrows.formats.rows.options import DecimalMark, ReadOptions
from narrows.formats.rows.table_columns import read_columns
from narrows.formats.rows.table_layout import find_table_layout
from narrows.importer.files import InputFile
from narrows.model.errors import BadInput, TooLarge
from narrows.model.link import MAX_SITES
from narrows.model.names import fold

MAX_FILE_ROWS = 5_000_000
MAX_FILE_BYTES = 256 << 20
MAX_SCORES = 10_000_000
"""Over all nodes."""

_WHOLE = pa.decimal128(38, 0)


class _Options(ReadOptions):
    def remedy(self, *, file: str, body: str) -> str:
        """Of the importer's flags, the simulator has these."""
        return file if "--encoding" in file or "--decimal" in file else body


@dataclass(frozen=True)
class NodeFiles:
    """Columns go by name or, in a file without a header, by number from 1."""

    keys: tuple[str, ...] = ()
    score: str | None = None
    """Without one, rows are counted. With neither, a file must be a key and then a score."""
    encoding: str = "utf-8"
    decimal: DecimalMark | None = None
    warnings: list[str] = field(default_factory=list)
    """What looks wrong with the files that have been read."""

    def lists(self, folder: Path) -> dict[str, pa.Table]:
        """Each file's total for each key, in order of key."""
        if self.score and not self.keys:
            raise BadInput("--score needs --key.")
        found, scores = dict[str, pa.Table | None](), 0
        for path in _files(folder):
            try:
                found[path.name] = rows = self._read(path, notes := Notes())
            except BadInput as error:
                raise type(error)(f"{path.name}: {error.detail}") from None
            self.warnings.extend(f"{path.name}: {warning}" for warning in notes.warnings)
            if (scores := scores + len(rows or ())) > MAX_SCORES:
                raise TooLarge(f"The files have over {MAX_SCORES:,} keys together. Take fewer.")
        filled = [rows for rows in found.values() if rows]
        if not filled:
            raise BadInput("The files have no rows. Check the export that made them.")
        schemas = [rows.schema for rows in filled]
        schema = next((one for one in schemas if one.types[-1] != _WHOLE), schemas[0])
        return {name: (rows or schema.empty_table()).cast(schema) for name, rows in found.items()}

    def _read(self, path: Path, notes: Notes) -> pa.Table | None:
        options = _Options(encoding=self.encoding, last_line="keep")
        with closing(InputFile(path)) as file:
            if not file.from_start().read(1):
                return None
            if (kind := file.detect_format()) not in ("csv", "tsv"):
                raise BadInput(f"It is {kind}. Save it as CSV.")
            reader = CsvReader(file.from_start(), options, notes, tabs=kind == "tsv", find=_layout)
            if not reader.names:
                return None
            keys, score = self._chosen([name for name in reader.names if name])
            chunks = _cells(reader, [*keys, score] if score else keys)
        if not chunks:
            return None
        columns = [pa.chunked_array(c.columns[key] for c in chunks).cast("string") for key in keys]
        if score:
            columns.append(self._scores(chunks, score, notes, reader.separator))
            if _ends_in_a_total(columns[-1]):
                notes.warn(
                    f"Line {chunks[-1].lines[-1]} has the sum of the scores above it, and counts "
                    "as a key. If it is a row of totals, delete it."
                )
        else:
            columns.append(pa.array(np.ones(len(columns[0]), np.int64)).cast(_WHOLE))
        names = [f"k{number}" for number in range(len(keys))]
        totals, _ = summed([pa.table(columns, [*names, "s0"])])
        return totals.sort_by([(name, "ascending") for name in names])

    def _scores(
        self, chunks: Sequence[Cells], name: str, notes: Notes, separator: str
    ) -> pa.ChunkedArray:
        alone = [Cells({name: cells.columns[name]}, cells.lines, untyped=True) for cells in chunks]
        options = _Options(number_columns=(name,), decimal=self.decimal)
        try:
            read = read_columns(alone, options, notes, assume_point=separator == ",", before={})
        except BadInput as error:
            other = "" if self.score else " If it is not the score, give --key and --score."
            raise BadInput(error.detail + other) from None
        return read[0] if pa.types.is_floating(read[0].type) else read[0].cast(_WHOLE)

    def _chosen(self, names: Sequence[str]) -> tuple[list[str], str | None]:
        if not self.keys:
            if len(names) != 2:
                raise BadInput(f"It has the columns {show_all(names)}. Give --key and --score.")
            return [names[0]], names[1]
        spelled = {fold(name): name for name in names}
        for wanted in (*self.keys, self.score):
            if wanted and fold(wanted) not in spelled:
                raise BadInput(f"It has no column {show(wanted)}, but {show_all(names)}.")
        return [spelled[fold(key)] for key in self.keys], self.score and spelled[fold(self.score)]


def _files(folder: Path) -> list[Path]:
    """One folder inside an otherwise empty one stands for it, as after unpacking."""
    try:
        inside = sorted(path for path in folder.iterdir() if not path.name.startswith((".", "~$")))
    except OSError as error:
        raise BadInput(f"The folder cannot be read: {error.strerror}.") from None
    if len(inside) == 1 and inside[0].is_dir():
        return _files(inside[0])
    if not 0 < len(files := list(filter(Path.is_file, inside))) <= MAX_SITES:
        raise BadInput(f"The folder has {len(files):,} files. It needs 1 to {MAX_SITES:,}.")
    return files


def _layout(sample: Sequence[Row], options: ReadOptions) -> Layout | None:
    layout = find_table_layout(sample, options)
    if layout is None or layout.names:
        return layout
    first = next(row for row in sample if row.line == layout.first_line)
    width = max(place for place, cell in enumerate(first.cells, 1) if cell.strip())
    return Layout(tuple(map(str, range(1, width + 1))), None, first.line)


def _cells(reader: CsvReader, names: Sequence[str]) -> list[Cells]:
    chunks, rows, size = [], 0, 0
    for cells in filter(len, reader):
        columns = {name: cells.values(name).array for name in names}
        chunks.append(Cells(columns, cells.lines, untyped=True))
        rows, size = rows + len(cells), size + sum(one.nbytes for one in columns.values())
        if rows > MAX_FILE_ROWS or size > MAX_FILE_BYTES:
            raise TooLarge(
                f"It is past the limit of {MAX_FILE_ROWS:,} rows or {MAX_FILE_BYTES >> 20} MiB. "
                "Add up each key's rows first."
            )
    return chunks


def _ends_in_a_total(scores: pa.ChunkedArray) -> bool:
    numbers = floats_of(pa.table([scores], ["score"]))
    if np.count_nonzero(numbers[:-1]) < 2 or not numbers[-1] or not are_finite(numbers):
        return False
    return math.isclose(numbers[-1], numbers[:-1].sum(), rel_tol=1e-6)
