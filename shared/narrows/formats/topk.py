"""Top-k requests and replies on a link. docs/formats/topk.md gives the layout."""

import struct
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import TypeVar

import numpy as np
import pyarrow as pa

from narrows.algorithms.keys import DIGEST_BYTES, Hashes
from narrows.algorithms.topk.messages import (
    ByHash,
    ByObject,
    ByThreshold,
    Everything,
    Matches,
    Reply,
    Request,
    Rows,
    Scores,
    Sketch,
    Whole,
)
from narrows.algorithms.topk.rows import Indices, Mask, keys_of, scores_of
from narrows.formats.wire import Allowance, decode_table, encode_table
from narrows.formats.wire.framing import Reader, sized, varint
from narrows.formats.wire.integers import pack_integers, read_below, read_integers
from narrows.formats.wire.rice import pack_rice, read_rice
from narrows.model.errors import NarrowsError

T = TypeVar("T")

_MAX_MATCHES = 2**26
_MAX_AT_ONCE = 2
_MAX_LEVEL = 8000
_SAMPLE_ROWS = 2048
_FLOAT = struct.Struct("<d")


class _Kind(IntEnum):
    BY_THRESHOLD = 0
    BY_OBJECT = 1
    BY_HASH = 2
    EVERYTHING = 3
    ROWS = 16
    SKETCH = 17
    SCORES = 18
    MATCHES = 19
    WHOLE = 20


def encode_requests(requests: Sequence[Request]) -> bytes:
    return b"".join(map(_pack_request, requests))


def decode_requests(content: bytes, allowance: Allowance) -> list[Request]:
    """Raises NarrowsError if they are damaged, or past the allowance."""
    return _decode(Reader(content, allowance), _read_request)


def encode_replies(replies: Sequence[Reply]) -> bytes:
    return b"".join(map(_pack_reply, replies))


def decode_replies(content: bytes, allowance: Allowance) -> list[Reply]:
    """Raises NarrowsError if they are damaged, or past the allowance."""
    return _decode(Reader(content, allowance), _read_reply)


def whole_bytes(rows: pa.Table) -> int:
    """About what a list would take whole. It is best given in order of key."""
    sample = rows.slice(max(0, len(rows) - _SAMPLE_ROWS) // 2, _SAMPLE_ROWS)
    return len(encode_table(sample)) * len(rows) // max(1, len(sample))


def _decode(reader: Reader, read: Callable[[Reader], T]) -> list[T]:
    try:
        messages = [read(reader)]
        while len(reader.rest) and len(messages) < _MAX_AT_ONCE:
            messages.append(read(reader))
        if len(reader.rest):
            raise ValueError("there are bytes after its end")
    except (ValueError, IndexError, RuntimeError) as error:
        raise NarrowsError(f"A site sent a top-k message that cannot be read: {error}") from error
    return messages


def _pack_request(request: Request) -> bytes:
    match request:
        case ByThreshold(sent, threshold):
            return bytes([_Kind.BY_THRESHOLD]) + varint(sent) + _FLOAT.pack(threshold)
        case ByObject(keys):
            return bytes([_Kind.BY_OBJECT]) + _pack_table(keys)
        case ByHash(sent, picked, others, named):
            parts = varint(sent), _pack_mask(picked), _pack_hashes(others), _pack_mask(named)
            return b"".join([bytes([_Kind.BY_HASH]), *parts])
        case Everything():
            return bytes([_Kind.EVERYTHING])


def _read_request(reader: Reader) -> Request:
    match reader.byte():
        case _Kind.BY_THRESHOLD:
            return ByThreshold(reader.varint(2**40), _read_float(reader))
        case _Kind.BY_OBJECT:
            return ByObject(_read_table(reader))
        case _Kind.BY_HASH:
            sent, picked = reader.varint(2**40), _read_mask(reader)
            return ByHash(sent, picked, _read_hashes(reader), _read_mask(reader))
        case _Kind.EVERYTHING:
            return Everything()
    raise ValueError("it is of an unknown kind")


def _pack_reply(reply: Reply) -> bytes:
    match reply:
        case Rows(rows):
            parts = [bytes([_Kind.ROWS]), _pack_rows(rows)]
        case Whole(rows):
            parts = [bytes([_Kind.WHOLE]), _pack_rows(rows)]
        case Sketch(hashes, levels, high, size):
            parts = [bytes([_Kind.SKETCH]), _pack_hashes(hashes), _pack_levels(levels)]
            parts += [_FLOAT.pack(high), varint(size)]
        case Scores(scores):
            parts = [bytes([_Kind.SCORES]), _pack_table(pa.table([scores], [""]))]
        case Matches(counts, scores, remainders, keys, digest):
            parts = [bytes([_Kind.MATCHES]), varint(len(counts)), pack_integers(counts)]
            parts += [_pack_table(pa.table([scores], [""]))]
            parts += [b"\0" if remainders is None else b"\1" + sized(remainders)]
            parts += [sized(b"") if keys is None else _pack_table(keys), digest]
    return b"".join(parts)


def _read_reply(reader: Reader) -> Reply:
    match reader.byte():
        case _Kind.ROWS:
            return Rows(_read_table(reader))
        case _Kind.WHOLE:
            return Whole(_read_table(reader))
        case _Kind.SKETCH:
            hashes, levels = _read_hashes(reader), _read_levels(reader)
            if len(hashes) != len(levels):
                raise ValueError("its levels do not add up")
            return Sketch(hashes, levels, _read_float(reader), reader.varint())
        case _Kind.SCORES:
            return Scores(scores_of(_read_table(reader)))
        case _Kind.MATCHES:
            counts = read_below(reader, _read_count(reader), _MAX_MATCHES)
            reader.allowance.claim_cells(int(counts.sum()))
            scores = scores_of(_read_table(reader))
            remainders, named = reader.sized() if reader.byte() else None, reader.sized()
            keys = decode_table(named, reader.allowance) if named else None
            return Matches(counts, scores, remainders, keys, reader.take(DIGEST_BYTES))
    raise ValueError("it is of an unknown kind")


def _pack_rows(rows: pa.Table) -> bytes:
    """Sorted keys compress better. In a short stretch, sorted scores may save more."""
    by_key = _pack_table(rows.sort_by([(name, "ascending") for name in keys_of(rows).column_names]))
    return min(by_key, _pack_table(rows), key=len) if len(rows) <= _SAMPLE_ROWS else by_key


def _pack_table(table: pa.Table) -> bytes:
    return sized(encode_table(table))


def _read_table(reader: Reader) -> pa.Table:
    return decode_table(reader.sized(), reader.allowance)


def _pack_mask(mask: Mask) -> bytes:
    return varint(len(mask)) + pack_integers(mask.astype(np.int64))


def _read_mask(reader: Reader) -> Mask:
    return read_below(reader, _read_count(reader), 2).astype(bool)


def _pack_levels(levels: Indices) -> bytes:
    least = levels.min(keepdims=True, initial=_MAX_LEVEL)
    return pack_integers(least) + pack_rice(levels - least)


def _read_levels(reader: Reader) -> Indices:
    levels = read_integers(reader, 1) + read_rice(reader)
    if ((levels < -_MAX_LEVEL) | (levels > _MAX_LEVEL)).any():
        raise ValueError("a level is out of range")
    return levels


def _pack_hashes(hashes: Hashes) -> bytes:
    return pack_rice(np.diff(hashes, prepend=0))


def _read_hashes(reader: Reader) -> Hashes:
    return np.cumsum(read_rice(reader))


def _read_count(reader: Reader) -> int:
    reader.allowance.claim_cells(count := reader.varint())
    return count


def _read_float(reader: Reader) -> float:
    return float(_FLOAT.unpack(reader.take(_FLOAT.size))[0])
