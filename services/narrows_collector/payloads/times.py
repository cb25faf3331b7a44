"""The times in payloads. Unlike a file's, each is read alone, so that batching changes nothing."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from narrows.formats.rows.cells import Ints, Mask, show
from narrows.formats.rows.epochs import EARLIEST_LIKELY_S, Numbers
from narrows.formats.rows.time_text import PLAIN_FORMS, Instants, form_of, read_iso
from narrows.formats.rows.zones import find_zone, utc_offsets
from narrows.model.batch import MAX_TIME_US, MIN_TIME_US
from narrows.model.errors import BadInput
from narrows.model.subscriptions import Subscription

# Any zone can move a time by up to a day.
_EARLIEST_S, _LATEST_S = MIN_TIME_US // 10**6 + 86_400, MAX_TIME_US // 10**6 - 86_400


class Times(NamedTuple):
    micros: Ints
    nanos: Ints
    valid: Mask


class TimeReader:
    def __init__(self, spec: Subscription) -> None:
        """Raises BadInput for a format or a zone that does not exist."""
        self._format, self._precision = spec.time_format, spec.precision
        self._zone = find_zone(spec.timezone) if spec.timezone else None
        try:
            self._forms = (form_of(spec.time_format),) if spec.time_format else PLAIN_FORMS
        except BadInput as error:
            raise BadInput(error.detail.replace("--time-format", "time_format")) from None

    def read(self, written: list[str], arrivals_us: Ints) -> Times:
        """A local time that the clocks repeat is the passing nearer to its arrival."""
        times = self._as_written(pc.utf8_trim_whitespace(pa.array(written, pa.string())))
        valid = times.valid & (times.seconds >= _EARLIEST_S) & (times.seconds <= _LATEST_S)
        seconds = np.where(valid, times.seconds, 0)
        if self._zone and not times.zoned.all():
            first, second = (seconds - by * ~times.zoned for by in utc_offsets(seconds, self._zone))
            arrivals = arrivals_us // 10**6
            is_second = (second > first) & (abs(second - arrivals) < abs(first - arrivals))
            seconds = np.where(is_second, second, first)
        micros, nanos = np.divmod(times.nanos, 1000)
        return Times(seconds * 10**6 + micros, nanos, valid)

    def fault(self, written: str) -> str:
        if self._format:
            return f"The time {show(written)} does not fit time_format {self._format!r}."
        if Numbers(pa.array([written.strip()])).valid[0]:
            return (
                f"The time {show(written)} does not look like a count since 1970. Give its "
                "precision or time_format, or set `time: arrival` if it is no time of day."
            )
        return (
            f"The time {show(written)} cannot be read, or may have its day or its month first. "
            "Write it as 2025-01-31T12:00:00Z, or give time_format."
        )

    def _as_written(self, text: pa.Array) -> Instants:
        times = Instants.invalid(len(text))
        if not self._format:
            if iso := read_iso(text, zoned=True):
                return iso
            times.fill(~times.valid, Numbers(text).as_epoch(self._precision))
            if not self._precision:
                times.valid[times.seconds < EARLIEST_LIKELY_S] = False
        for form in self._forms:
            times.read(text, form)
        return times
