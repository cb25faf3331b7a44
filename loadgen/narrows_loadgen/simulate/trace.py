"""A trace of reads, from a CSV file, and its division into windows."""

from contextlib import closing
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow as pa

from narrows.algorithms.replication.history import Read
from narrows.formats.rows.cells import Cells, Notes, show_all, to_mask
from narrows.formats.rows.csv_reader import CsvReader
from narrows.formats.rows.decoder import Decoder
from narrows.formats.rows.options import ReadOptions
from narrows.importer.files import InputFile
from narrows.model.errors import BadInput, TooLarge
from narrows.model.names import TIME, fold

COLUMNS = Read._fields
MAX_READS = 1_000_000
MAX_TEXT_BYTES = 256 << 20
MAX_WINDOWS = 10_000
MAX_SIZE = 1e18

_NAMES = "stream", "partition"
_SIZES = "partition_bytes", "result_bytes"


@dataclass(frozen=True)
class _TraceOptions(ReadOptions):
    def remedy(self, *, file: str, body: str) -> str:
        """Of the importer's flags the simulator has one, and a trace may have no gaps."""
        return file if "--encoding" in file else body.replace(", or leave it empty", "")


def read_trace(path: Path, encoding: str = "utf-8") -> list[Read]:
    """The reads in order of time, and of the file where times are equal."""
    options = _TraceOptions(
        encoding=encoding,
        text_columns=_NAMES,
        number_columns=_SIZES,
        precision="s",
        last_line="keep",
    )
    chunks, separator = _read_cells(path, options)
    if not chunks:
        raise BadInput("The trace has a header and no reads. Check the export that made it.")
    decoder = Decoder("trace", options, known=None, tags=(), time_columns=[TIME], arrival_us=0)
    for cells in chunks:
        decoder.survey(cells)
    # Whoever separates by something other than commas may mean a thousand by 1.000.
    decoder.decide(Notes(), assume_point=separator == ",")
    table = pa.concat_tables(_decode(decoder, cells) for cells in chunks).sort_by(TIME)
    seconds = table[TIME].cast(pa.int64()).to_numpy() / 1e6
    return list(map(Read, seconds.tolist(), *(table[name].to_pylist() for name in COLUMNS[1:])))


def in_windows(reads: list[Read], window_s: float | None) -> list[list[Read]]:
    """Windows start at multiples of `window_s`. Those that hold no reads are left out."""
    if window_s is None:
        return [reads]
    # In whole microseconds, because 0.3 // 0.1 is 2.
    width = round(window_s * 1e6)
    windows = [list(each) for _, each in groupby(reads, lambda r: round(r.time * 1e6) // width)]
    if len(windows) > MAX_WINDOWS:
        raise TooLarge(
            f"The trace falls into {len(windows):,} windows, past the limit of {MAX_WINDOWS:,}. "
            "Give a longer --window."
        )
    return windows


def _read_cells(path: Path, options: ReadOptions) -> tuple[list[Cells], str]:
    chunks, rows, size = [], 0, 0
    with closing(InputFile(path)) as file:
        if (kind := file.detect_format()) not in ("csv", "tsv"):
            raise BadInput(f"The trace is {kind}. Save it as CSV.")
        reader = CsvReader(file.from_start(), options, Notes(), tabs=kind == "tsv")
        spelled = {fold(name): name for name in reader.names if name}
        if missing := [name for name in COLUMNS if name not in spelled]:
            raise BadInput(
                f"Line {reader.header_line}: the header lacks {show_all(missing)}. "
                f"It has {show_all(spelled.values()) or 'nothing'}, "
                f"and a trace needs {','.join(COLUMNS)}."
            )
        for cells in filter(len, reader):
            columns = {name: cells.columns[spelled[name]] for name in COLUMNS}
            chunks.append(Cells(columns, cells.lines, untyped=True))
            rows += len(cells)
            size += sum(column.nbytes for column in columns.values())
            if rows > MAX_READS or size > MAX_TEXT_BYTES:
                raise TooLarge(
                    f"The trace is past the limit of {MAX_READS:,} reads or "
                    f"{MAX_TEXT_BYTES >> 20} MiB. Take a shorter period, or fewer streams."
                )
    return chunks, reader.separator


def _decode(decoder: Decoder, cells: Cells) -> pa.Table:
    table = decoder.decode(cells).table
    columns = {name: table[name] for name in (TIME, *_NAMES)}
    for name in _NAMES:
        if (values := cells.values(name)).array.null_count:
            raise values.first(to_mask(values.array.is_null())).refuse(f"names no {name}. Name it.")
    for name in _SIZES:
        sizes = columns[name] = table[name].to_numpy().astype(np.float64)
        # A missing size has become NaN, which fails both comparisons.
        if (bad := ~((sizes >= 0) & (sizes <= MAX_SIZE))).any():
            problem = "is negative" if sizes[bad][0] < 0 else "is not a size"
            spot = cells.values(name).first(bad)
            raise spot.refuse(f"{problem}. Give a number of bytes from 0 to {MAX_SIZE:g}.")
    return pa.table(columns)
