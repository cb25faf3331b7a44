"""Times written as numbers."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from narrows.formats.rows.cells import Ints, text_bytes, to_mask
from narrows.formats.rows.time_text import Instants, billionths

PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
UNIT_NAMES = {1: "seconds", 10**3: "milliseconds", 10**6: "microseconds", 10**9: "nanoseconds"}
# 1990. A file's numbers that land before it are more likely elapsed time or a counter.
EARLIEST_LIKELY_S = 631_152_000
NUMBER = r"^(?P<sign>[-+]?)(?P<whole>\d+)(?:[.,](?P<part>\d*))?(?:[eE]\+?(?P<power>-?\d\d?))?$"

_MAGNITUDES = np.array([5 * 10**9, 5 * 10**12, 5 * 10**15])
_SPREADSHEET_DAYS_TO_1970 = 25_569


def ticks_per_second(ticks: Ints, precision: str | None) -> int | Ints:
    """Without a precision, each number has the coarsest unit that puts it before the year 2128."""
    if precision:
        return PER_SECOND[precision]
    return np.asarray(1000 ** np.searchsorted(_MAGNITUDES, np.abs(ticks), side="right"))


class Numbers:
    """Decimal numbers, split into a whole part and billionths so that no float rounds them."""

    def __init__(self, array: pa.Array) -> None:
        count = len(array)
        self.billionths = np.zeros(count, np.int64)
        self.valid = np.ones(count, bool)
        if pa.types.is_signed_integer(array.type):
            self.whole: Ints = array.cast(pa.int64()).to_numpy()
            return
        text = array.cast(pa.string())
        if bytes(text_bytes(text)).isdigit():
            try:
                self.whole = text.cast(pa.int64()).to_numpy()
                return
            except pa.ArrowInvalid:
                pass
        self.whole = np.zeros(count, np.int64)
        self._split(text)

    def _split(self, text: pa.Array) -> None:
        parts = pc.extract_regex(text, NUMBER)
        sign, whole, part, power = (field.fill_null("") for field in parts.flatten())
        digits = pc.binary_join_element_wise(whole, part, "")
        shift = pc.ascii_lpad(power, 1, "0").cast(pa.int64()).to_numpy()
        point = pc.binary_length(whole).to_numpy() + shift
        self.valid = to_mask(parts.is_valid()) & (point <= 19)
        for position in np.unique(point[self.valid]).tolist():
            rows = self.valid & (point == position)
            # Zeros in front give every number a whole part, however small it is.
            zeros = "0" * max(0, 1 - position)
            at = position + len(zeros)
            padded = pc.ascii_rpad(
                pc.binary_join_element_wise(zeros, digits.filter(rows), ""), at, "0"
            )
            unsigned = pc.utf8_slice_codeunits(padded, 0, at).cast(pa.uint64()).to_numpy()
            self.whole[rows] = unsigned.astype(np.int64)
            self.billionths[rows] = billionths(pc.utf8_slice_codeunits(padded, at, at + 9))
        self.valid &= self.whole >= 0
        signs = np.where(to_mask(pc.equal(sign, "-")), -1, 1)
        self.whole *= signs
        self.billionths *= signs

    def as_epoch(self, precision: str | None) -> Instants:
        per_second = ticks_per_second(self.whole, precision)
        times = Instants.from_ticks(self.whole, per_second, zoned=True)
        part = np.sign(self.billionths) * (np.abs(self.billionths) // per_second)
        carry, nanos = np.divmod(times.nanos + part, 10**9)
        return replace(times, seconds=times.seconds + carry, nanos=nanos, valid=self.valid)

    def as_spreadsheet_days(self) -> Instants:
        """To the millisecond, which is as fine as spreadsheets keep time."""
        # Before March 1900 spreadsheets count a leap day that never was.
        valid = self.valid & (self.whole > 60) & (self.whole < 3_000_000)
        days = np.where(valid, self.whole, 0) - _SPREADSHEET_DAYS_TO_1970
        millis = days * 86_400_000 + (self.billionths * 864 + 5000) // 10_000
        return replace(Instants.from_ticks(millis, 1000, zoned=False), valid=valid)
