"""Finding the rows of a file that the series identity merges into earlier ones."""

import zlib
from collections import Counter, deque

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from narrows.formats.rows.cells import Ints, text_bytes
from narrows.importer.pieces import Piece
from narrows.model.batch import Batch
from narrows.model.names import NANOS, TIME, fold

RUN_ROWS = 250_000
KEPT_RUNS = 8

_Hashes = NDArray[np.uint64]


class Repeats:
    """Compares a 64-bit hash of each row's stream, tags and time with those of the rows before it.

    Call `add` with every piece, then `settle`. Results are by the stream's folded name.
    """

    def __init__(self) -> None:
        self.window = RUN_ROWS * KEPT_RUNS
        """A row is compared with at least this many before it."""
        self.is_complete = True
        """Every row was compared with all before it."""
        self.counts: Counter[str] = Counter()
        self.first_lines: dict[str, int] = {}
        self._runs: deque[_Hashes] = deque()
        self._waiting: list[tuple[str, _Hashes, Ints]] = []
        self._waiting_rows = 0

    def add(self, piece: Piece) -> None:
        self._waiting.append((fold(piece.batch.stream), _hash_rows(piece.batch), piece.lines))
        self._waiting_rows += len(piece)
        if self._waiting_rows >= RUN_ROWS:
            self.settle()

    def settle(self) -> None:
        if not self._waiting:
            return
        if len(self._runs) > KEPT_RUNS:
            self._runs.popleft()
            self.is_complete = False
        hashes = np.concatenate([hashes for _, hashes, _ in self._waiting])
        run, firsts = np.unique(hashes, return_index=True)
        repeated = np.ones(len(hashes), bool)
        repeated[firsts] = False
        for earlier in self._runs:
            repeated[firsts] |= earlier.take(earlier.searchsorted(run), mode="clip") == run
        self._runs.append(run)
        at = 0
        for stream, _, lines in self._waiting:
            if len(found := lines[repeated[at : at + len(lines)]]):
                line = int(found.min())
                self.counts[stream] += len(found)
                self.first_lines[stream] = min(line, self.first_lines.get(stream, line))
            at += len(lines)
        self._waiting, self._waiting_rows = [], 0


def _hash_rows(batch: Batch) -> _Hashes:
    table = batch.table
    micros = table[TIME].cast(pa.int64()).to_numpy().astype(np.uint64)
    hashes = _mix(_mix(micros) + _salt(batch.stream))
    if NANOS in table.column_names:
        hashes += table[NANOS].to_numpy().astype(np.uint64)
    hashes = _mix(hashes)
    # A sum, so that the tags' order does not matter and a NULL is the same as an absent tag.
    for tag in batch.tags:
        coded = table[tag].cast(pa.string()).combine_chunks().dictionary_encode()
        values = np.append(_mix(_hash_text(coded.dictionary) + _salt(tag)), np.uint64(0))
        hashes += values[coded.indices.fill_null(len(values) - 1).to_numpy()]
    return hashes


def _hash_text(text: pa.Array) -> _Hashes:
    if not len(text):
        return np.zeros(0, np.uint64)
    ends = np.frombuffer(text.buffers()[1], np.int32, len(text) + 1, text.offset * 4)
    ends = ends - ends[0]
    data = np.frombuffer(text_bytes(text), np.uint8)
    places = np.arange(1, len(data) + 1) - np.repeat(ends[:-1], np.diff(ends))
    sums = np.zeros(len(data) + 1, np.uint64)
    np.cumsum(_mix((places * 256 + data).astype(np.uint64)), out=sums[1:])
    return np.asarray(np.diff(sums[ends]))


def _salt(name: str) -> np.uint64:
    return np.uint64(zlib.crc32(fold(name).encode()) + 1)


def _mix(values: _Hashes) -> _Hashes:
    """The finaliser of SplitMix64."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(values ^ (values >> np.uint64(31)))
