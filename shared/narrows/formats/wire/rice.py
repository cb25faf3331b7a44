"""Rice's code, for short arrays of numbers below 2 ** 32 that are spread geometrically."""

import numpy as np

from narrows.formats.wire.framing import Reader, sized, varint
from narrows.formats.wire.integers import Integers

_MAX_WIDTH = 32


def pack_rice(numbers: Integers) -> bytes:
    """Every number's low bits, and then each one's others in unary."""
    if not (count := len(numbers)):
        return varint(0)
    width = min(range(_MAX_WIDTH + 1), key=lambda bits: count * bits + (numbers >> bits).sum())
    low = np.unpackbits(numbers.astype("<u4").view(np.uint8).reshape(-1, 4), 1, width, "little")
    high = np.bincount(np.cumsum((numbers >> width) + 1) - 1).astype(np.uint8)
    packed = np.packbits(np.append(low, high), bitorder="little").tobytes()
    return varint(count) + bytes([width]) + sized(packed)


def read_rice(reader: Reader) -> Integers:
    reader.allowance.claim_cells(count := reader.varint())
    if not count:
        return np.zeros(0, np.int64)
    width = reader.varint(_MAX_WIDTH)
    bits = np.unpackbits(np.frombuffer(reader.sized(), np.uint8), bitorder="little")
    if len(ends := np.flatnonzero(bits[count * width :])) != count:
        raise ValueError("its numbers do not add up")
    low = bits[: count * width].reshape(count, width) @ (1 << np.arange(width))
    return np.asarray((np.diff(ends, prepend=-1) - 1) << width | low)
