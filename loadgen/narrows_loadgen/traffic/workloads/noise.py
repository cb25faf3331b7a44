"""Random numbers that can be read from any position."""

import hashlib
import json
from functools import cache

import numpy as np

_WORDS_PER_COUNT = 4
_MANTISSA_BITS = 53


class Noise:
    """Any number of named, endless sequences, all fixed by `key`.

    Philox computes each block from a counter, so reading far ahead costs nothing.
    """

    def __init__(self, *key: int | str) -> None:
        self._key = key

    def uniform(self, name: str, first: int, count: int) -> np.ndarray:
        """Floats from 0 up to 1."""
        digest = hashlib.sha256(json.dumps([*self._key, name]).encode()).digest()
        counter, skipped = divmod(first, _WORDS_PER_COUNT)
        bits = np.random.Philox(counter=counter, key=int.from_bytes(digest[:16]))
        words = bits.random_raw(skipped + count)[skipped:]
        return (words >> np.uint64(64 - _MANTISSA_BITS)) / 2.0**_MANTISSA_BITS

    def below(self, name: str, first: int, count: int, limit: int | np.ndarray) -> np.ndarray:
        """Integers from 0 up to `limit`."""
        values: np.ndarray = (self.uniform(name, first, count) * limit).astype(np.int64)
        return values

    def zipf(self, name: str, first: int, count: int, ranks: int, exponent: float) -> np.ndarray:
        """Integers from 0 up to `ranks`, with `r` as likely as `(r + 1) ** -exponent`."""
        return _zipf_bounds(ranks, exponent).searchsorted(self.uniform(name, first, count))


@cache
def _zipf_bounds(ranks: int, exponent: float) -> np.ndarray:
    totals = (np.arange(1.0, ranks + 1) ** -exponent).cumsum()
    bounds: np.ndarray = totals / totals[-1]
    return bounds
