"""A key as bytes, its hash, and a digest of several. Every site must compute the same."""

import hashlib

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

Hashes = npt.NDArray[np.int64]

DIGEST_BYTES = 16

_BYTES = pa.large_binary()
_TEXTS = pa.string(), pa.binary()
_NOTHING, _NULL, _PRESENT = (pa.scalar(mark, _BYTES) for mark in (b"", b"\0", b"\1"))
_HASHED_AT_ONCE = 2**18


def can_name(kind: pa.DataType) -> bool:
    of_fixed_width = pa.types.is_primitive(kind) or pa.types.is_decimal(kind)
    return bool(of_fixed_width and kind != pa.null()) or kind in _TEXTS


def names_of(keys: pa.Table) -> pa.Array:
    """Equal where SQL takes the keys as one group. No name is the beginning of another."""
    columns = (_name(column.combine_chunks()) for column in keys.columns)
    return pc.binary_join_element_wise(*columns, _NOTHING)


def hashes_of(names: pa.Array, salt: int = 0, bits: int = 64) -> Hashes:
    """Multilinear hashing (Carter and Wegman): each place in a name has its own random factor."""
    content, ends = _laid_out(names)
    lengths = np.diff(ends)
    places = np.arange(lengths.max(initial=0), dtype=np.uint64)
    factors = _mixed(places + np.uint64(salt << 32))
    sums, first = np.empty(len(names), np.uint64), 0
    while first < len(names):
        last = int(np.searchsorted(ends[:-1], ends[first] + _HASHED_AT_ONCE))
        starts, some = ends[first:last] - ends[first], content[ends[first] : ends[last]]
        terms = factors[np.arange(len(some)) - np.repeat(starts, lengths[first:last])] * some
        sums[first:last], first = np.add.reduceat(terms, starts), last
    return (_mixed(sums) >> np.uint64(64 - bits)).astype(np.int64)


def digest_of(names: pa.Array) -> bytes:
    content, ends = _laid_out(names)
    return hashlib.blake2b(content[ends[0] : ends[-1]].data, digest_size=DIGEST_BYTES).digest()


def _name(values: pa.Array) -> pa.Array:
    if pa.types.is_boolean(values.type):
        values = values.cast(pa.uint8())
    elif pa.types.is_floating(values.type):
        nan, zero = (pa.scalar(number, values.type) for number in (float("nan"), 0.0))
        values = pc.if_else(pc.is_nan(values), nan, pc.add(values, zero))  # -0.0 + 0.0 is 0.0.
    if values.type in _TEXTS:
        parts = [_raw(pc.binary_length(values)), values.cast(_BYTES)]
    else:
        parts = [_raw(values)]
    return pc.binary_join_element_wise(_PRESENT, *parts, _NOTHING).fill_null(_NULL)


def _raw(values: pa.Array) -> pa.Array:
    return values.view(pa.binary(values.type.byte_width)).cast(_BYTES)


def _laid_out(names: pa.Array) -> tuple[npt.NDArray[np.uint8], npt.NDArray[np.int64]]:
    """Their bytes, and where each begins and the last ends."""
    if not len(names):
        return np.zeros(0, np.uint8), np.zeros(1, np.int64)
    _, ends, content = names.buffers()
    ends = np.frombuffer(ends, np.int64, len(names) + 1, 8 * names.offset)
    return np.frombuffer(content, np.uint8), ends


def _mixed(numbers: npt.NDArray[np.uint64]) -> npt.NDArray[np.uint64]:
    """SplitMix64's output function (Steele, Lea and Flood)."""
    numbers = numbers + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        numbers = (numbers ^ (numbers >> np.uint64(shift))) * np.uint64(factor)
    return numbers ^ (numbers >> np.uint64(31))
