"""Checks of what Apache DataSketches believes of its serialised sketches, and would crash on.

Each raises ValueError, IndexError or struct.error.
"""

import struct
from itertools import pairwise

import numpy as np

_KLL_HEAD, _KLL_SHORT = struct.Struct("<3xBH2x"), 0b101
_KLL_BODY, _KLL_MAX_LEVELS = struct.Struct("<QHBx"), 61
_HLL_HEAD, _HLL_COMPACT, _HLL_REGISTERS = struct.Struct("<3xBBBBB"), 0b1000, 2
_HLL_START, _HLL_EXCEPTION, _HLL_MAX_VALUE, _HLL_SLOT_BITS = 40, 15, 63, 26


def check_kll(content: bytes, k: int) -> None:
    flags, stated_k = _KLL_HEAD.unpack_from(content)
    _expect(stated_k == k)
    if flags & _KLL_SHORT:  # It has one value or none.
        return
    seen, least_k, levels = _KLL_BODY.unpack_from(content, _KLL_HEAD.size)
    _expect(0 < levels <= _KLL_MAX_LEVELS and 0 < least_k <= k)
    starts = struct.unpack_from(f"<{levels}I", content, at := _KLL_HEAD.size + _KLL_BODY.size)
    kept = (len(content) - at - 4 * levels) // 8 - 2  # The least and the greatest come first.
    sizes = [end - start for start, end in pairwise((*starts, starts[0] + kept))]
    _expect(min(sizes) >= 0 and 0 < seen == sum(size << n for n, size in enumerate(sizes)))


def check_hll(content: bytes, bits: int) -> None:
    """Of a compact sketch with half a byte for each register."""
    stated_bits, room_bits, flags, least, mode = _HLL_HEAD.unpack_from(content)
    _expect(stated_bits == bits and room_bits <= bits and mode <= _HLL_REGISTERS)
    _expect(bool(flags & _HLL_COMPACT))
    if mode < _HLL_REGISTERS:  # It lists its items, after their count.
        count, start = (struct.unpack_from("<I", content, 8)[0], 12) if mode else (least, 8)
        _expect(count <= (2**bits if mode else 8))
        values = np.frombuffer(content, "<u4", offset=start) >> _HLL_SLOT_BITS
        _expect(len(values) == count and bool(values.all()))
        return
    pairs = np.frombuffer(content, np.uint8, 2**bits // 2, _HLL_START)
    registers = np.stack([pairs & 15, pairs >> 4], axis=1).ravel()
    listed = np.frombuffer(content, "<u4", offset=_HLL_START + len(pairs))
    exceptions = np.flatnonzero(registers == _HLL_EXCEPTION)
    _expect(np.array_equal(np.sort(listed % 2**bits), exceptions))
    _expect(bool((listed >> _HLL_SLOT_BITS >= least + _HLL_EXCEPTION).all()))
    _expect(struct.unpack_from("<I", content, _HLL_START - 4)[0] == len(listed))
    _expect(least + int(registers.max()) <= _HLL_MAX_VALUE)


def check_frequent(content: bytes, bits: int) -> None:
    _expect(content[4] <= content[3] == bits)
    if len(content) > 8:
        _expect(struct.unpack_from("<I", content, 8)[0] <= 2 ** content[4])


def _expect(holds: bool) -> None:
    if not holds:
        raise ValueError("its sketch contradicts itself")
