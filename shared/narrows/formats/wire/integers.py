"""Arrays of 64-bit integers, whose length the reader knows. All arithmetic wraps."""

from enum import IntEnum

import numpy as np
import numpy.typing as npt

from narrows.formats.wire import pco
from narrows.formats.wire.framing import Reader, varint

Integers = npt.NDArray[np.int64]

_MAX_DEPTH = 3
_BASE_BITS = 3
_SHIFTS = np.arange(0, 64, 7, dtype=np.uint64)
# Runs are tried from the first of these mean lengths, and from the second nothing else is.
_SHORT_RUN, _LONG_RUN = 3, 32
# Up to this many numbers, a loop takes less time than numpy's calls do.
_FEW = 32


class _Method(IntEnum):
    CONSTANT = 0
    VARINTS = 1
    STEPS = 2
    RUNS = 3
    PCO = 4
    BITS = 5


def pack_integers(numbers: Integers, depth: int = 0) -> bytes:
    count = len(numbers)
    if not count:
        return b""
    changes = numbers[1:] != numbers[:-1]
    runs = 1 + np.count_nonzero(changes)
    if runs == 1:
        return bytes([_Method.CONSTANT]) + _varints(numbers[:1])

    ways = []
    if depth < _MAX_DEPTH and runs * _SHORT_RUN <= count:
        ways.append(_runs(numbers, changes, depth + 1))
        if runs * _LONG_RUN <= count:
            return ways[0]
    if count >= pco.PCO_FROM:
        ways.append(bytes([_Method.PCO]) + pco.pack_pco(numbers))
    else:
        ways.append(bytes([_Method.VARINTS]) + _varints(numbers))
        if depth < _MAX_DEPTH - 1:
            ways.append(_steps(numbers, depth + 1))
        # A walk stays in whole bytes, so that the link finds it again after a window has slid.
        if not depth and _span(numbers[1:] - numbers[:-1]) >= _span(numbers):
            ways.append(_bits(numbers))
    return min(ways, key=len)


def read_integers(reader: Reader, count: int, depth: int = 0) -> Integers:
    if not count:
        return np.zeros(0, np.int64)
    if depth > _MAX_DEPTH:
        raise ValueError("its arrays nest too deeply")
    match _Method(reader.byte()):
        case _Method.CONSTANT:
            return np.repeat(_read_varints(reader, 1), count)
        case _Method.VARINTS:
            return _read_varints(reader, count)
        case _Method.STEPS:
            first, unit = _read_varints(reader, 2)
            return np.append(first, read_integers(reader, count - 1, depth + 1) * unit).cumsum()
        case _Method.RUNS:
            runs = reader.varint(count)
            values = read_integers(reader, runs, depth + 1)
            lengths = read_below(reader, runs, count + 1, depth + 1)
            if lengths.sum() != count:
                raise ValueError("its runs do not add up")
            return np.repeat(values, lengths)
        case _Method.PCO:
            return pco.read_pco(reader, count, np.dtype(np.int64))
        case _Method.BITS:
            return _read_bits(reader, count)


def read_below(reader: Reader, count: int, limit: int, depth: int = 0) -> Integers:
    """Integers that must each be from 0 to `limit` - 1."""
    numbers = read_integers(reader, count, depth)
    if count and int(numbers.view(np.uint64).max()) >= limit:
        raise ValueError("an index or a length is out of range")
    return numbers


def _runs(numbers: Integers, changes: npt.NDArray[np.bool_], depth: int) -> bytes:
    edges = np.concatenate(([True], changes, [True])).nonzero()[0]
    values, lengths = numbers[edges[:-1]], edges[1:] - edges[:-1]
    head = bytes([_Method.RUNS]) + varint(len(values))
    return head + pack_integers(values, depth) + pack_integers(lengths, depth)


def _steps(numbers: Integers, depth: int) -> bytes:
    steps = numbers[1:] - numbers[:-1]
    unit = max(1, int(np.gcd.reduce(steps)))
    head = bytes([_Method.STEPS]) + _varints(np.array([numbers[0], unit]))
    return head + pack_integers(steps // unit, depth)


def _span(numbers: Integers) -> int:
    return int(numbers.max()) - int(numbers.min())


def _bits(numbers: Integers) -> bytes:
    # A round base seldom moves, so one changed value leaves the others' bits alone.
    loose_bits = max(0, _span(numbers).bit_length() - _BASE_BITS)
    base = numbers.min(keepdims=True) >> loose_bits << loose_bits
    offsets = numbers - base
    width = int(offsets.view(np.uint64).max()).bit_length()
    bits = np.unpackbits(offsets.view(np.uint8).reshape(-1, 8), 1, width, "little")
    packed = np.packbits(bits, bitorder="little").tobytes()
    return bytes([_Method.BITS]) + _varints(base) + varint(width) + packed


def _read_bits(reader: Reader, count: int) -> Integers:
    base, width = _read_varints(reader, 1), reader.varint(64)
    packed = np.frombuffer(reader.take((count * width + 7) // 8), np.uint8)
    bits = np.unpackbits(packed, count=count * width, bitorder="little").reshape(count, width)
    offsets = np.zeros((count, 8), np.uint8)
    offsets[:, : (width + 7) // 8] = np.packbits(bits, 1, "little")
    return offsets.view(np.int64).ravel() + base


def _varints(numbers: Integers) -> bytes:
    if len(numbers) <= _FEW:
        return b"".join([varint((number << 1) ^ (number >> 63)) for number in numbers.tolist()])
    zigzag = ((numbers << 1) ^ (numbers >> 63)).view(np.uint64)
    rests = zigzag[:, None] >> _SHIFTS
    digits = (rests & 0x7F).astype(np.uint8)
    digits[rests >= 0x80] |= 0x80
    used = rests > 0
    used[:, 0] = True
    return digits[used].tobytes()


def _read_varints(reader: Reader, count: int) -> Integers:
    digits = np.frombuffer(reader.rest[: count * len(_SHIFTS)], np.uint8)
    ends = np.flatnonzero(digits < 0x80)[:count] + 1
    if len(ends) < count:
        raise ValueError("it is cut short")
    digits = np.frombuffer(reader.take(int(ends[-1])), np.uint8)
    starts = np.append(0, ends[:-1])
    places = np.arange(len(digits)) - np.repeat(starts, ends - starts)
    zigzag = np.add.reduceat((digits & 0x7F).astype(np.uint64) << _SHIFTS[places], starts)
    return np.asarray((zigzag >> 1) ^ -(zigzag & 1)).view(np.int64)
