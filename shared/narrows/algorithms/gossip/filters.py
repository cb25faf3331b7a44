"""Counting Bloom filters of names."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_REMEMBERED_NAMES = 16_384
# A counter that is full stays so, since it no longer knows how many it stands for.
_UP = np.minimum(np.arange(256) + 1, 255).astype(np.uint8)
_DOWN = np.array([0, *range(254), 255], np.uint8)


class Shape(NamedTuple):
    """2 ** `bits` counters, of which a name has `hashes`."""

    bits: int = 16
    hashes: int = 24


class _Slots(dict[str, NDArray[np.intp]]):
    """By name, its counters, from Kirsch and Mitzenmacher's double hashing."""

    def __init__(self, shape: Shape, salt: bytes) -> None:
        self._shape, self._salt = shape, salt

    def __missing__(self, name: str) -> NDArray[np.intp]:
        if len(self) >= _REMEMBERED_NAMES:
            self.clear()
        digest = hashlib.blake2b(name.encode(), digest_size=8, salt=self._salt).digest()
        first, step = int.from_bytes(digest[:4]), int.from_bytes(digest[4:]) | 1
        self[name] = (first + step * np.arange(self._shape.hashes)) % 2**self._shape.bits
        return self[name]


_slots = lru_cache(16)(_Slots)


class Filter:
    """Filters that hold the same names need different salts, or they would err together."""

    def __init__(self, shape: Shape, salt: bytes) -> None:
        self._counts, self._slots = np.zeros(2**shape.bits, np.uint8), _slots(shape, salt)

    def __contains__(self, name: str) -> bool:
        return 0 not in self._counts[self._slots[name]].tobytes()

    def has_each(self, names: Sequence[str]) -> NDArray[np.bool_]:
        if not names:
            return np.zeros(0, bool)
        slots = np.concatenate(list(map(self._slots.__getitem__, names)))
        return np.asarray(self._counts[slots].reshape(len(names), -1).all(axis=1))

    def add(self, name: str) -> None:
        slots = self._slots[name]
        self._counts[slots] = _UP.take(self._counts[slots])

    def remove(self, name: str) -> None:
        slots = self._slots[name]
        self._counts[slots] = _DOWN.take(self._counts[slots])
