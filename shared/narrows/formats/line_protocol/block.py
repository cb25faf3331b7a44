"""Turns spans of a block of lines into Arrow values, for the two vectorised readers."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from narrows.formats.line_protocol import plain
from narrows.formats.line_protocol.cells import Indices, Kind, Mask, Names
from narrows.formats.line_protocol.clock import Clock
from narrows.model.batch import ARROW_TYPES
from narrows.model.schema import ColumnType

NEWLINE, RETURN, TAB, SPACE, COMMA, EQUALS, QUOTE, BACKSLASH, HASH = b'\n\r\t ,="\\#'

KINDS: tuple[Kind, ...] = ("tag", "DOUBLE", "BIGINT", "UBIGINT", "VARCHAR", "BOOLEAN")
_KIND_BY_LAST_BYTE = np.full(256, KINDS.index("BOOLEAN"), np.uint8)
_KIND_BY_LAST_BYTE[list(b"0123456789.")] = KINDS.index("DOUBLE")
_KIND_BY_LAST_BYTE[list(b'iu"')] = [KINDS.index(kind) for kind in ("BIGINT", "UBIGINT", "VARCHAR")]

# Comparing a strip at a time keeps the intermediate masks in the processor's cache.
_STRIP_BYTES = 128 * 1024

# Numbers that are sure to be valid and in range.
_SURE = {
    "DOUBLE": f"^{plain.FLOAT}$",
    "BIGINT": "^-?[0-8]?[0-9]{1,18}$",
    "UBIGINT": "^[0-9]{1,19}$",
}
_DTYPES = {"DOUBLE": np.float64, "BIGINT": np.int64, "UBIGINT": np.uint64}


def count_byte(data: NDArray[np.uint8], byte: int) -> int:
    """Several times as fast as bytes.count."""
    strips = (data[start:][:_STRIP_BYTES] for start in range(0, len(data), _STRIP_BYTES))
    return sum(int(np.count_nonzero(strip == byte)) for strip in strips)


class Block:
    """Whole lines, from `offset` in the body on, ending with a newline.

    Spans are given as `starts` and `ends` within the block: rising, apart and not empty. With
    values comes a mask of those that may be malformed, whose lines only the plain reader can judge.
    """

    def __init__(self, content: bytes, offset: int, first_line: int) -> None:
        self.content = content
        self.offset = offset
        self.first_line = first_line
        self.data = np.frombuffer(content, np.uint8)
        self.has_escapes = b"\\" in content
        self._buffer = pa.py_buffer(content)

    def is_utf8(self) -> bool:
        try:
            _ = self.content.isascii() or self.content.decode()
        except UnicodeDecodeError:
            return False
        return True

    def marks(self, signs: bytes) -> Indices:
        """Where the newlines are, and those of `signs` that have no backslash before them."""
        found = np.empty(len(self.data), np.bool_)
        for start in range(0, len(found), _STRIP_BYTES):
            strip, hits = self.data[start:][:_STRIP_BYTES], found[start:][:_STRIP_BYTES]
            np.equal(strip, NEWLINE, out=hits)
            for sign in signs:
                hits |= strip == sign
        marks = np.flatnonzero(found)
        if self.has_escapes:
            marks = marks[(self.data[marks - 1] != BACKSLASH) | (self.data[marks] == NEWLINE)]
        return marks

    def field_kinds(self, ends: Indices) -> NDArray[np.uint8]:
        """For each field value, the index in KINDS of the only kind that it can have."""
        return _KIND_BY_LAST_BYTE.take(self.data.take(ends - 1))

    def values(self, kind: Kind, starts: Indices, ends: Indices) -> tuple[pa.Array, Mask]:
        match kind:
            case "tag":
                return self._texts(starts, ends, plain.KEY_ESCAPE), np.zeros(len(starts), np.bool_)
            case "VARCHAR":
                texts = self._texts(
                    starts + 1, np.maximum(ends - 1, starts + 1), plain.STRING_ESCAPE
                )
                return texts, (self.data[starts] != QUOTE) | (ends - starts < 2)
            case "BOOLEAN":
                words = self._slices(starts, ends)
                valid = pc.is_in(words, pa.array(plain.TRUE + plain.FALSE))
                return pc.is_in(words, pa.array(plain.TRUE)), ~np.asarray(valid)
            case "DOUBLE":
                values, unsure = self._numbers(kind, starts, ends)
                return values, unsure | ~np.isfinite(values.to_numpy())
            case _:
                return self._numbers(kind, starts, ends - 1)

    def times(self, clock: Clock, starts: Indices, ends: Indices) -> tuple[Indices, Indices, Mask]:
        """The microseconds and nanoseconds of timestamps."""
        values, unsure = self._numbers("BIGINT", starts, ends)
        stamps = values.to_numpy()
        return *clock.split(stamps), unsure | (stamps < clock.earliest) | (stamps > clock.latest)

    def names(
        self, names: Names, starts: Indices, ends: Indices, unescape: Callable[[str], str]
    ) -> Indices:
        encoded = self._slices(starts, ends).dictionary_encode()
        spellings = encoded.dictionary.view(pa.string()).to_pylist()
        numbers = np.array([names.number(unescape(name)) for name in spellings], np.int32)
        return numbers.take(np.asarray(encoded.indices))

    def _numbers(self, kind: ColumnType, starts: Indices, ends: Indices) -> tuple[pa.Array, Mask]:
        # Arrow also takes a leading plus and hexadecimal integers, which the protocol does not.
        lenient = (self.data.take(starts) == ord("+")).any() or (
            kind != "DOUBLE" and (self.data.take(starts + 1) | 0x20 == ord("x")).any()
        )
        if not lenient:
            with suppress(pa.ArrowInvalid):
                # The cast passes over the gaps, which is cheaper than copying the spans out.
                cast = self._with_gaps(starts, ends).cast(ARROW_TYPES[kind])
                numbers = np.frombuffer(cast.buffers()[1], _DTYPES[kind], len(cast))[::2]
                return pa.array(numbers.copy()), np.zeros(len(starts), np.bool_)
        words = self._slices(starts, ends)
        sure = pc.match_substring_regex(words, _SURE[kind])
        return pc.if_else(sure, words, b"0").cast(ARROW_TYPES[kind]), ~np.asarray(sure)

    def _texts(self, starts: Indices, ends: Indices, escape: str) -> pa.Array:
        texts = self._slices(starts, ends).view(pa.string())
        if not self.has_escapes:
            return texts
        # The same few texts recur, and a regular expression costs far more than a hash.
        encoded = texts.dictionary_encode()
        return pc.replace_substring_regex(encoded.dictionary, escape, r"\1").take(encoded.indices)

    def _slices(self, starts: Indices, ends: Indices) -> pa.Array:
        spans = np.arange(0, 2 * len(starts), 2, dtype=np.int32)
        return self._with_gaps(starts, ends, nulls=False).take(spans)

    def _with_gaps(self, starts: Indices, ends: Indices, *, nulls: bool = True) -> pa.Array:
        """An array laid over the block, with each span and then the gap after it, as a NULL."""
        count = 2 * len(starts)
        bounds = np.empty(count + 1, np.int32)
        bounds[:-1:2], bounds[1::2], bounds[-1] = starts, ends, len(self.data)
        valid = pa.py_buffer(b"\x55" * (count // 8 + 1)) if nulls else None
        buffers = [valid, pa.py_buffer(bounds), self._buffer]
        return pa.Array.from_buffers(pa.binary(), count, buffers, len(starts) * nulls)
