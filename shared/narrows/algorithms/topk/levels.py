"""Positive scores, rounded down to eight steps an octave, and what that leaves of whole ones.

Only exact operations are used, so that every machine finds the same edges.
"""

import numpy as np

from narrows.algorithms.topk.rows import Floats, Indices

MAX_WHOLE_SCORE = 2**53

_STEPS = 8
# 1024 times the eighth roots of two, rounded.
_EDGES = np.array([1024, 1117, 1218, 1328, 1448, 1579, 1722, 1878]) / 2048
# Below this, edges would be rounded. A higher level still bounds from above.
_LEAST = 1e-300


def levels_of(scores: Floats) -> Indices:
    fractions, octaves = np.frexp(np.maximum(scores, _LEAST))
    return _STEPS * (octaves - 1).astype(np.int64) + np.searchsorted(_EDGES[1:], fractions, "right")


def bounds_of(levels: Indices) -> tuple[Floats, Floats]:
    return _edge(levels), _edge(levels + 1)


def pack_remainders(scores: Indices, levels: Indices) -> bytes:
    """Each whole score's place in its level, in as many bits as that level needs."""
    least, used = _spans(levels)
    bits = np.unpackbits((scores - least).astype("<i8").view(np.uint8), bitorder="little")
    return np.packbits(bits.reshape(used.shape)[used], bitorder="little").tobytes()


def with_remainders(levels: Indices, remainders: bytes) -> Indices:
    least, used = _spans(levels)
    bits, count = np.zeros(used.shape, np.uint8), np.count_nonzero(used)
    bits[used] = np.unpackbits(np.frombuffer(remainders, np.uint8), bitorder="little")[:count]
    return np.asarray(least + np.packbits(bits, bitorder="little").view("<i8"))


def _edge(levels: Indices) -> Floats:
    return np.asarray(np.ldexp(_EDGES[levels % _STEPS], levels // _STEPS + 1))


def _spans(levels: Indices) -> tuple[Indices, np.ndarray]:
    """Each level's least whole number, and which of 64 bits can tell its others from that."""
    least, beyond = (np.ceil(edge) for edge in bounds_of(levels))
    _, widths = np.frexp(beyond - least - 1)
    return least.astype(np.int64), np.arange(64) < widths[:, None]
