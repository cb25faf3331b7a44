"""Local clock times to UTC."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from narrows.formats.rows.cells import Ints
from narrows.model.batch import MAX_TIME_US, MIN_TIME_US
from narrows.model.errors import BadInput

_OFFSET = re.compile(r"(?:UTC|GMT)?([-+])([01]?\d|2[0-3])(?::?([0-5]\d))?", re.IGNORECASE)
_EPOCH = datetime(1970, 1, 1)
_SPANS_S = (86_400, 900, 1)


def find_zone(name: str) -> tzinfo:
    if match := _OFFSET.fullmatch(name):
        offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
        return timezone(-offset if match[1] == "-" else offset)
    try:
        return ZoneInfo("UTC" if name.upper() in ("UTC", "Z") else name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise BadInput(
            f"{name!r} is not a time zone. Give a name such as Europe/Rome, or an offset such "
            "as +01:00."
        ) from None


def utc_offsets(local_s: Ints, zone: tzinfo) -> tuple[Ints, Ints]:
    """Each time's offset by the rule before a clock change, and by the rule after it.

    The two differ only for a time that the change skips or repeats. Arrow's own conversion is
    not used because it knows no daylight saving after 2037.
    """
    return _offsets_by_span(local_s, zone, _SPANS_S)


def repeats_s(local_s: Ints, zone: tzinfo) -> Ints:
    """How long the hour is in which each time is repeated. Negative where it is skipped."""
    before, after = utc_offsets(local_s.clip(MIN_TIME_US // 10**6, MAX_TIME_US // 10**6), zone)
    return before - after


def _offsets_by_span(local_s: Ints, zone: tzinfo, spans_s: Sequence[int]) -> tuple[Ints, Ints]:
    """Asks the zone about both ends of each span, and looks closer only where they differ."""
    span_s, *finer_s = spans_s
    spans, span_of = np.unique(local_s // span_s, return_inverse=True)
    at_start, at_end = (
        np.stack([_offsets(spans * span_s + at, zone, fold=fold) for fold in (0, 1)])
        for at in (0, span_s - 1)
    )
    before, after = at_start[:, span_of]
    if (changes := (at_start != at_end).any(axis=0)[span_of]).any():
        before[changes], after[changes] = _offsets_by_span(local_s[changes], zone, finer_s)
    return before, after


def _offsets(local_s: Ints, zone: tzinfo, *, fold: int) -> Ints:
    clocks = ((_EPOCH + timedelta(seconds=s)).replace(fold=fold) for s in local_s.tolist())
    offsets = (zone.utcoffset(clock) or timedelta() for clock in clocks)
    return np.fromiter((offset.total_seconds() for offset in offsets), np.int64, len(local_s))
