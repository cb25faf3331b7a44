"""Dates and clock times as text. Every form is a pattern with the same named groups."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from narrows.formats.rows.cells import Ints, Mask, to_mask
from narrows.formats.rows.options import DateOrder
from narrows.model.errors import BadInput

DAY_S = 86_400

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NAMES = [*_MONTHS.split(), *(name[:3] for name in _MONTHS.split())]

_YEAR = r"(?P<year>\d{4})"
_ANY_YEAR = r"(?P<year>\d{4}|\d\d)"
_MONTH = r"(?P<month>\d\d?)"
_MONTH_NAME = rf"(?P<month_name>{'|'.join(_MONTH_NAMES)})\.?"
_DAY = r"(?P<day>\d\d?)"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*"
_HALF = r"(?P<half>[ap])\.?m\.?"
_FRACTION = r"(?:[.,](?P<fraction>\d+))?"
_ZONE = (
    r"(?P<zone>z|utc|gmt|(?:utc|gmt)?(?P<sign>[-+])(?P<zone_hour>\d\d?):?(?P<zone_minute>\d\d)?)"
)
# With points, all three parts are needed: 10.30 may be a decimal hour.
_CLOCK = (
    rf"(?P<hour>\d\d?)(?::(?P<minute>\d\d)|\.(?P<point_minute>\d\d)\.(?P<point_second>\d\d))"
    rf"(?::(?P<second>\d\d))?{_FRACTION}\s*(?:{_HALF})?\s*{_ZONE}?(?: utc)?"
)
_THEN_CLOCK = rf"(?:(?:t|_|,?\s+){_CLOCK})?"
_COMPACT = (
    rf"{_YEAR}(?P<month>\d\d)(?P<day>\d\d)[t_ ]"
    rf"(?P<hour>\d\d):?(?P<minute>\d\d):?(?P<second>\d\d)?{_FRACTION}{_ZONE}?"
)

PLAIN_FORMS = (
    rf"{_YEAR}[-/.]{_MONTH}[-/.]{_DAY}{_THEN_CLOCK}",
    rf"(?:{_WEEKDAY},? )?{_DAY}\.?[-/ ]?{_MONTH_NAME}[-/ ]?{_YEAR}{_THEN_CLOCK}",
    rf"(?:{_WEEKDAY},? )?{_MONTH_NAME}[-/ ]+{_DAY},?[-/ ]{_ANY_YEAR}{_THEN_CLOCK}",
    rf"{_YEAR}[-/ ]{_MONTH_NAME}[-/ ]{_DAY}{_THEN_CLOCK}",
    rf"{_DAY}[-/ ]{_MONTH_NAME}[-/ ](?P<year>\d\d){_THEN_CLOCK}",
    _COMPACT,
)
ORDERED_FORMS: dict[DateOrder, str] = {
    "dmy": rf"{_DAY}[-/.]{_MONTH}[-/.]{_ANY_YEAR}{_THEN_CLOCK}",
    "mdy": rf"{_MONTH}[-/.]{_DAY}[-/.]{_ANY_YEAR}{_THEN_CLOCK}",
    "ymd": rf"(?P<year>\d\d)[-/.]{_MONTH}[-/.]{_DAY}{_THEN_CLOCK}",
}

_DIRECTIVES = {
    "Y": _YEAR,
    "y": r"(?P<year>\d\d)",
    "m": r"(?P<month>1[0-2]|0?[1-9])",
    "b": _MONTH_NAME,
    "B": _MONTH_NAME,
    "d": r"(?P<day>3[01]|[12]\d|0?[1-9])",
    "j": r"(?P<year_day>\d{1,3})",
    "a": _WEEKDAY,
    "A": _WEEKDAY,
    "H": r"(?P<hour>2[0-4]|[01]?\d)",
    "I": r"(?P<hour>1[0-2]|0?[1-9])",
    "p": _HALF,
    "M": r"(?P<minute>[0-5]?\d)",
    "S": r"(?P<second>60|[0-5]?\d)",
    "f": r"(?P<fraction>\d+)",
    "z": _ZONE,
    "%": "%",
}


@dataclass(frozen=True)
class Instants:
    """Times since 1970. One that is not `zoned` is what a local clock showed."""

    seconds: Ints
    nanos: Ints
    zoned: Mask
    valid: Mask
    midnight: Mask
    """Written as 00:00, or as a date alone. 24:00 is not."""

    @classmethod
    def invalid(cls, count: int) -> "Instants":
        return cls(
            np.zeros(count, np.int64),
            np.zeros(count, np.int64),
            np.zeros(count, bool),
            np.zeros(count, bool),
            np.zeros(count, bool),
        )

    @classmethod
    def from_ticks(cls, ticks: Ints, per_second: int | Ints, *, zoned: bool) -> "Instants":
        seconds, rest = np.divmod(ticks, per_second)
        nanos = np.asarray(rest * (10**9 // per_second), np.int64)
        midnight = np.zeros(len(ticks), bool) if zoned else (seconds % DAY_S == 0) & (nanos == 0)
        return cls(seconds, nanos, np.full(len(ticks), zoned), np.ones(len(ticks), bool), midnight)

    def fill(self, where: Mask, other: "Instants") -> None:
        self.seconds[where], self.nanos[where] = other.seconds, other.nanos
        self.zoned[where], self.valid[where] = other.zoned, other.valid
        self.midnight[where] = other.midnight

    def read(self, text: pa.Array, form: str) -> bool:
        """Fill the invalid places whose text has this form. Returns whether there were any."""
        missing = ~self.valid
        if not missing.any():
            return False
        parts = pc.extract_regex(text.filter(missing), f"(?i)^(?:{form})$")
        if parts.null_count == len(parts):
            return False
        missing[missing] = to_mask(parts.is_valid())
        self.fill(missing, _assemble(parts.drop_null()))
        return True


def read_iso(text: pa.Array, *, zoned: bool) -> Instants | None:
    """The quick way, for times that are all RFC 3339, and all with or all without a zone.

    It cannot tell which zoned times are written as midnight. Without `zoned` it reads none.
    """
    for zone in ("UTC", None) if zoned else (None,):
        kind = pa.timestamp("ns", zone)
        try:
            text[:1].cast(kind)  # A cast that fails on every row is slow.
            ticks = text.cast(kind).view(pa.int64()).to_numpy()
        except pa.ArrowInvalid:
            continue
        return Instants.from_ticks(ticks, 10**9, zoned=zone is not None)
    return None


def form_of(time_format: str) -> str:
    """The pattern for a strptime format. Arrow's own strptime has no fractions of a second."""
    spelled = time_format.replace("%F", "%Y-%m-%d").replace("%T", "%H:%M:%S")
    used = set(re.findall("%-?(.)", spelled))
    if unknown := used - _DIRECTIVES.keys():
        known = " ".join(f"%{letter}" for letter in _DIRECTIVES)
        raise BadInput(f"--time-format has %{min(unknown)}, which is not one of {known} %F %T.")
    if not (used & set("Yy") and ("j" in used or ("d" in used and used & set("mbB")))):
        raise BadInput("--time-format needs a year, a month and a day, as in '%d/%m/%Y %H:%M'.")
    if "I" in used and "p" not in used:
        raise BadInput("--time-format has %I without %p. Use %H for a 24-hour clock.")

    def translate(match: re.Match[str]) -> str:
        if match[1]:
            return _DIRECTIVES[match[1]]
        return r"\s+" if match[0].isspace() else re.escape(match[0])

    form = re.sub(r"%-?(.)|\s+|.", translate, spelled)
    try:
        re.compile(form)
    except re.error:
        raise BadInput("--time-format names one part twice. %m is month, %M minute.") from None
    return form


def looks_like(text: str) -> Literal["datetime", "date", "clock"] | None:
    """What one value seems to be, for finding headers and time columns."""
    if not 4 <= len(text) <= 64 or not (text[-1].isdigit() or ":" in text):
        return "datetime" if len(text) <= 64 and _compiled(_COMPACT).fullmatch(text) else None
    if (match := _compiled(_CLOCK).fullmatch(text)) and int(match["hour"]) <= 24:
        return "clock"
    for form in (*PLAIN_FORMS, ORDERED_FORMS["dmy"]):
        if match := _compiled(form).fullmatch(text):
            return "datetime" if match["hour"] else "date"
    return None


@cache
def _compiled(form: str) -> re.Pattern[str]:
    return re.compile(form, re.IGNORECASE)


def _assemble(parts: pa.StructArray) -> Instants:
    groups = dict(zip(parts.type.names, parts.flatten(), strict=True))
    nothing = pa.repeat("", len(parts))

    def length(name: str) -> Ints:
        return np.asarray(pc.binary_length(groups.get(name, nothing)).to_numpy())

    def number(*names: str) -> Ints:
        total = np.zeros(len(parts), np.int64)
        for name in filter(groups.__contains__, names):
            total += pc.ascii_lpad(groups[name], 1, "0").cast(pa.int64()).to_numpy()
        return total

    def equals(name: str, text: str) -> Mask:
        return to_mask(pc.equal(pc.ascii_lower(groups.get(name, nothing)), text))

    year = number("year")
    year += np.where(length("year") == 2, np.where(year < 69, 2000, 1900), 0)
    month, day, months = number("month"), number("day", "year_day"), 1
    if "month_name" in groups:
        named = pc.index_in(pc.utf8_lower(groups["month_name"]), pa.array(_MONTH_NAMES))
        month = np.where(to_mask(named.is_valid()), named.fill_null(0).to_numpy() % 12 + 1, 0)
    if "year_day" in groups:
        month, day, months = np.ones_like(year), number("year_day"), 12
    start = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days, end = (m.astype("datetime64[D]").astype(np.int64) for m in (start, start + months))
    valid = (month >= 1) & (month <= 12) & (day >= 1) & (day <= end - days)

    hour, minute = number("hour"), number("minute", "point_minute")
    second = number("second", "point_second")
    has_half = length("half") > 0
    valid &= ~has_half | (hour <= 12)
    hour = np.where(has_half, hour % 12 + 12 * equals("half", "p"), hour)
    clock = hour * 3600 + minute * 60 + second
    # 24:00 and a leap second both run over into what follows them.
    valid &= (clock <= DAY_S) & (minute < 60) & (second < 60 + (minute == 59))
    second_parts = (length("second") > 0).astype(int) + (length("point_second") > 0)
    valid &= (second_parts == 1) | ((second_parts == 0) & (length("fraction") == 0))

    offset = number("zone_hour") * 3600 + number("zone_minute") * 60
    valid &= (offset < DAY_S) & (number("zone_minute") < 60)
    offset = np.where(equals("sign", "-"), -offset, offset)
    seconds = (days + day - 1) * DAY_S + clock - offset
    nanos = billionths(groups.get("fraction", nothing))
    return Instants(seconds, nanos, length("zone") > 0, valid, (clock == 0) & (nanos == 0))


def billionths(digits: pa.Array) -> Ints:
    """The digits after a decimal point, as a count of billionths."""
    nine = pc.utf8_slice_codeunits(pc.ascii_rpad(digits, 9, "0"), 0, 9)
    return np.asarray(nine.cast(pa.int64()).to_numpy())
