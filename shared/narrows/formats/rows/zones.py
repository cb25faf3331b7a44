"""Local clock times to UTC."""

import re
from datetime import datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from narrows.formats.rows.cells import Ints
from narrows.model.errors import BadInput

_OFFSET = re.compile(r"(?:UTC|GMT)?([-+])([01]?\d|2[0-3])(?::?([0-5]\d))?", re.IGNORECASE)
_EPOCH = datetime(1970, 1, 1)
_DAY_S = 86_400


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
    days, day_of = np.unique(local_s // _DAY_S, return_inverse=True)
    at_start = _offsets(days * _DAY_S, zone, fold=0)
    changes = (at_start != _offsets(days * _DAY_S + _DAY_S - 1, zone, fold=1))[day_of]
    before, after = at_start[day_of], at_start[day_of]
    seconds, second_of = np.unique(local_s[changes], return_inverse=True)
    before[changes] = _offsets(seconds, zone, fold=0)[second_of]
    after[changes] = _offsets(seconds, zone, fold=1)[second_of]
    return before, after


def _offsets(local_s: Ints, zone: tzinfo, *, fold: int) -> Ints:
    clocks = ((_EPOCH + timedelta(seconds=s)).replace(fold=fold) for s in local_s.tolist())
    offsets = (zone.utcoffset(clock) or timedelta() for clock in clocks)
    return np.fromiter((offset.total_seconds() for offset in offsets), np.int64, len(local_s))
