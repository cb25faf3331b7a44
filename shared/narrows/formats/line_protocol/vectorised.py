"""Reads the usual lines of a block with Arrow kernels. Python sees each distinct name once.

It refuses nothing: a line that it is not sure of is left to the plain reader.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from narrows.formats.line_protocol import plain
from narrows.formats.line_protocol.cells import Cells, Indices, Kind, Names, Points, Reading
from narrows.formats.line_protocol.clock import Clock
from narrows.formats.line_protocol.layout import Layout, lay_out
from narrows.model.batch import ARROW_TYPES
from narrows.model.schema import ColumnType

_KINDS: tuple[Kind, ...] = ("tag", "DOUBLE", "BIGINT", "UBIGINT", "VARCHAR", "BOOLEAN")
_KIND_BY_LAST_BYTE = np.full(256, _KINDS.index("BOOLEAN"), np.uint8)
_KIND_BY_LAST_BYTE[list(b"0123456789.")] = _KINDS.index("DOUBLE")
_KIND_BY_LAST_BYTE[list(b'iu"')] = [_KINDS.index(kind) for kind in ("BIGINT", "UBIGINT", "VARCHAR")]

# Numbers that are sure to be valid and in range.
_SURE = {
    "DOUBLE": f"^{plain.FLOAT}$",
    "BIGINT": "^-?[0-8]?[0-9]{1,18}$",
    "UBIGINT": "^[0-9]{1,19}$",
}


class VectorisedReader:
    def __init__(self, block: bytes, offset: int, first_line: int, names: Names) -> None:
        """`block` is whole lines, from `offset` in the body on, and ends with a newline."""
        self._buffer = pa.py_buffer(block)
        self._data = np.frombuffer(block, np.uint8)
        self._escapes = b"\\" in block
        self._layout: Layout = lay_out(block)
        self._offset = offset
        self._first_line = first_line
        self._names = names
        self._unsure = np.zeros(len(self._layout.starts), np.bool_)

    def read(self, clock: Clock) -> tuple[Reading, list[tuple[int, int]]]:
        """Also returns the number and offset of each line that is left to the plain reader."""
        layout = self._layout
        reading = Reading(self._points(clock), self._cells())
        reading = reading.without(np.flatnonzero(self._unsure) + self._first_line)
        self._unsure[layout.unusual] = True
        left = np.flatnonzero(self._unsure)
        lines, offsets = left + self._first_line, layout.starts[left] + self._offset
        return reading, list(zip(lines.tolist(), offsets.tolist(), strict=True))

    def _points(self, clock: Clock) -> Points:
        layout = self._layout
        stamped = np.flatnonzero(layout.stamp_starts < layout.ends)
        lines = layout.usual[stamped]
        values = self._numbers("BIGINT", layout.stamp_starts[stamped], layout.ends[stamped], lines)
        stamps = values.to_numpy()
        self._unsure[lines[(stamps < clock.earliest) | (stamps > clock.latest)]] = True
        micros = np.full(len(layout.usual), clock.arrival_us)
        nanos = np.zeros_like(micros)
        micros[stamped], nanos[stamped] = clock.split(stamps)

        starts = layout.starts[layout.usual]
        names = self._number_names(starts, layout.measurement_ends, plain.unescape_measurement)
        return Points(layout.usual + self._first_line, starts + self._offset, names, micros, nanos)

    def _cells(self) -> list[Cells]:
        layout = self._layout
        names = self._number_names(layout.key_starts, layout.equals, plain.unescape_key)
        kinds = _KIND_BY_LAST_BYTE.take(self._data.take(layout.value_ends - 1))
        kinds *= ~layout.is_tag
        found = []
        for code, kind in enumerate(_KINDS):
            cells = np.flatnonzero(kinds == code)
            if len(cells):
                lines = layout.cell_lines[cells]
                starts, ends = layout.equals[cells] + 1, layout.value_ends[cells]
                values = self._values(kind, starts, ends, lines)
                offsets = layout.key_starts[cells] + self._offset
                found.append(Cells(kind, lines + self._first_line, offsets, names[cells], values))
        return found

    def _values(self, kind: Kind, starts: Indices, ends: Indices, lines: Indices) -> pa.Array:
        match kind:
            case "tag":
                return self._unescaped(self._slices(starts, ends), plain.KEY_ESCAPE)
            case "VARCHAR":
                self._unsure[lines[self._data[starts] != ord('"')]] = True
                inside = self._slices(starts + 1, np.maximum(ends - 1, starts + 1))
                return self._unescaped(inside, plain.STRING_ESCAPE)
            case "BOOLEAN":
                words = self._slices(starts, ends)
                valid = pc.is_in(words, pa.array(plain.TRUE + plain.FALSE))
                self._unsure[lines[~valid.to_numpy(zero_copy_only=False)]] = True
                return pc.is_in(words, pa.array(plain.TRUE))
            case "DOUBLE":
                values = self._numbers(kind, starts, ends, lines)
                self._unsure[lines[~np.isfinite(values.to_numpy())]] = True
                return values
            case _:
                return self._numbers(kind, starts, ends - 1, lines)

    def _numbers(
        self, kind: ColumnType, starts: Indices, ends: Indices, lines: Indices
    ) -> pa.Array:
        words = self._slices(starts, ends)
        # Arrow also takes a leading plus and hexadecimal integers, which the protocol does not.
        lenient = (self._data.take(starts) == ord("+")).any() or (
            kind != "DOUBLE" and (self._data.take(starts + 1) | 0x20 == ord("x")).any()
        )
        if not lenient:
            try:
                return words.cast(ARROW_TYPES[kind])
            except pa.ArrowInvalid:
                pass
        sure = pc.match_substring_regex(words, _SURE[kind])
        self._unsure[lines[~sure.to_numpy(zero_copy_only=False)]] = True
        return pc.if_else(sure, words, b"0").cast(ARROW_TYPES[kind])

    def _number_names(
        self, starts: Indices, ends: Indices, unescape: Callable[[str], str]
    ) -> Indices:
        encoded = self._slices(starts, ends).dictionary_encode()
        spellings = encoded.dictionary.view(pa.string()).to_pylist()
        numbers = np.array([self._names.number(unescape(name)) for name in spellings], np.int32)
        return numbers.take(np.asarray(encoded.indices))

    def _unescaped(self, texts: pa.Array, escape: str) -> pa.Array:
        texts = texts.view(pa.string())
        if not self._escapes:
            return texts
        # The same few texts recur, and a regular expression costs far more than a hash.
        encoded = texts.dictionary_encode()
        return pc.replace_substring_regex(encoded.dictionary, escape, r"\1").take(encoded.indices)

    def _slices(self, starts: Indices, ends: Indices) -> pa.Array:
        """The bytes from each start to its end, which must all be in rising order."""
        count = 2 * len(starts)
        bounds = np.full(count + 1, len(self._data), np.int32)
        bounds[:-1:2], bounds[1::2] = starts, ends
        buffers = [None, pa.py_buffer(bounds), self._buffer]
        with_gaps = pa.Array.from_buffers(pa.binary(), count, buffers)
        return pc.take(with_gaps, np.arange(0, count, 2, dtype=np.int32), boundscheck=False)
