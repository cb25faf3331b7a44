"""Arrays of 32-bit or 64-bit floats, bit for bit.

Most readings are short decimals, and their sums miss one by a few units in the last place. Both
are sent as scaled integers, with a correction to the bits that is zero or small. Any other value
just has a large correction, so NaNs, infinities and -0.0 need no case of their own.
"""

from enum import IntEnum

import numpy as np
import pyarrow as pa

from narrows.formats.wire import pco
from narrows.formats.wire.framing import Reader, varint
from narrows.formats.wire.integers import Integers, pack_integers, read_below, read_integers

# Every one of these is exact as a double.
_POWERS = np.array([float(10**digits) for digits in range(23)])
_SAMPLE = 128
# A correction is dearer than its bits, since it has to stand out among zeros.
_CORRECTION_BITS = 4
_MIN_SAVED_BITS = 6
_MIN_USES_OF_A_LEVEL = 4


class _Method(IntEnum):
    PLAIN = 0
    PCO = 1
    DECIMAL = 2
    SINGLE = 3
    LEVELS = 4


def pack_floats(numbers: np.ndarray) -> bytes:
    if not len(numbers):
        return b""
    with np.errstate(all="ignore"):
        if (digits := _decimal_places(numbers)) is not None:
            scaled, corrections = _split(numbers, _POWERS[digits])
            head = bytes([_Method.DECIMAL, digits])
            return head + pack_integers(scaled) + pack_integers(corrections)
        singles = numbers.astype(np.float32)
    if numbers.itemsize == 8 and not np.isnan(singles).any() and (singles == numbers).all():
        direct = bytes([_Method.SINGLE]) + pack_floats(singles)
    elif len(numbers) < pco.PCO_FROM:
        direct = bytes([_Method.PLAIN]) + numbers.tobytes()
    else:
        direct = bytes([_Method.PCO]) + pco.pack_pco(numbers)
    return min(direct, _levels(numbers) or direct, key=len)


def read_floats(reader: Reader, count: int, kind: np.dtype, in_levels: bool = False) -> np.ndarray:
    if not count:
        return np.zeros(0, kind)
    match _Method(reader.byte()):
        case _Method.PLAIN:
            return np.frombuffer(reader.take(count * kind.itemsize), kind)
        case _Method.PCO:
            return pco.read_pco(reader, count, kind)
        case _Method.DECIMAL:
            power = _POWERS[reader.byte()]
            near = _bits((read_integers(reader, count) / power).astype(kind))
            return np.asarray(near + read_integers(reader, count).astype(near.dtype)).view(kind)
        case _Method.SINGLE if kind.itemsize == 8:
            with np.errstate(invalid="ignore"):
                return read_floats(reader, count, np.dtype(np.float32), in_levels).astype(kind)
        case _Method.LEVELS if not in_levels:
            levels = read_floats(reader, reader.varint(count), kind, in_levels=True)
            return levels[read_below(reader, count, len(levels))]
    raise ValueError("its arrays nest too deeply")


def _bits(numbers: np.ndarray) -> np.ndarray:
    return numbers.view(f"i{numbers.itemsize}")


def _split(numbers: np.ndarray, power: np.ndarray) -> tuple[Integers, Integers]:
    """The nearest multiples of 1 / `power`, and what their bits lack."""
    nearest = np.rint(numbers.astype(np.float64, copy=False) * power)
    nearest[~(np.abs(nearest) < 2.0**62)] = 0
    scaled = nearest.astype(np.int64)
    corrections = _bits(numbers) - _bits((scaled / power).astype(numbers.dtype, copy=False))
    return scaled, corrections.astype(np.int64, copy=False)


def _decimal_places(numbers: np.ndarray) -> int | None:
    """The scale at which a sample takes the fewest bits, if it looks decimal at all."""
    # An irrational stride, so that no period in the rows biases the sample.
    spread = np.arange(_SAMPLE) * (5**0.5 - 1) / 2 % 1
    sample = numbers[(spread * len(numbers)).astype(int)] if len(numbers) > _SAMPLE else numbers
    sample = sample[np.isfinite(sample) & (sample != 0)]
    if not len(sample):
        return 0 if len(numbers) <= _SAMPLE or not numbers.any() else None
    scaled, corrections = (
        np.log2(1 + np.abs(part.astype(np.float64))) for part in _split(sample, _POWERS[:, None])
    )
    costs = scaled + corrections + _CORRECTION_BITS * (corrections > 0)
    digits, precision = int(costs.sum(axis=1).argmin()), np.finfo(numbers.dtype).nmant
    fits = (corrections[digits] < precision / 4) & (costs[digits] < precision - _MIN_SAVED_BITS)
    return digits if 2 * np.count_nonzero(fits) >= len(sample) else None


def _levels(numbers: np.ndarray) -> bytes | None:
    """Each value's rank, if there are few: a converter's steps, times some odd factor."""
    encoded = pa.array(_bits(numbers)).dictionary_encode()
    levels = np.asarray(encoded.dictionary).view(numbers.dtype)
    if len(levels) * _MIN_USES_OF_A_LEVEL > len(numbers):
        return None
    order = np.argsort(levels, kind="stable")
    ranks = np.argsort(order)[np.asarray(encoded.indices)]
    head = bytes([_Method.LEVELS]) + varint(len(levels))
    return head + pack_floats(levels[order]) + pack_integers(ranks)
