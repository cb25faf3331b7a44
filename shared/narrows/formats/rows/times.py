"""A column of times: how it is written, decided from all of its values."""

import re
from dataclasses import replace
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from narrows.formats.rows.cells import Ints, Mask, Spot, Values, to_mask
from narrows.formats.rows.epochs import (
    EARLIEST_LIKELY_S,
    NUMBER,
    PER_SECOND,
    UNIT_NAMES,
    Numbers,
    ticks_per_second,
)
from narrows.formats.rows.options import DateOrder, ReadOptions
from narrows.formats.rows.time_text import (
    DAY_S,
    ORDERED_FORMS,
    PLAIN_FORMS,
    Instants,
    form_of,
    read_iso,
)
from narrows.formats.rows.zones import find_zone, utc_offsets
from narrows.model.batch import MAX_TIME_US, MIN_TIME_US
from narrows.model.errors import BadInput

SPREADSHEET = "excel"

_ORDER_NAMES = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
# The years 2000 to 2050.
_SPREADSHEET_DAYS = range(36_526, 54_789)
_DIGITS_OF_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])([0-5]\d){0,3}")


class TimeReader:
    """Call `survey` with every chunk, then `decide`, then `read`."""

    def __init__(self, options: ReadOptions) -> None:
        if options.precision not in (None, *PER_SECOND):
            raise BadInput(f"The precision {options.precision!r} is not s, ms, us or ns.")
        self._options = options
        self._zone = find_zone(options.timezone) if options.timezone else None
        named = options.time_format not in (None, SPREADSHEET)
        self._forms = (form_of(options.time_format or ""),) if named else PLAIN_FORMS
        given = [options.date_order] if options.date_order else list(ORDERED_FORMS)
        self._orders: list[DateOrder] = [] if named else given
        self._ruled_out: dict[DateOrder, Spot] = {}
        self._ambiguous: Spot | None = None
        self._ways: dict[str, None] = {}
        self._units: dict[int, Spot] = {}
        self._has_local = False
        self._last: tuple[pa.Array, Instants] | None = None

    def survey(self, values: Values, *, untyped: bool = False) -> None:
        times = self._parse(values, check_numbers=untyped or self._options.is_file)
        self._has_local |= not times.zoned.all()
        self._last = (values.array, times)

    def decide(self) -> str:
        """Refuse what is still ambiguous, or say how the times are read."""
        if self._ambiguous and len(self._orders) > 1:
            remedy = self._options.remedy(
                file="Give " + " or ".join(f"--date-order {o}" for o in self._orders) + ".",
                body="Write dates as 2024-01-31.",
            )
            ways = " or ".join(_ORDER_NAMES[order] for order in self._orders)
            raise self._ambiguous.refuse(f"may be {ways}, and no other date settles it. {remedy}")
        ways = ", ".join(self._describe(way) for way in self._ways)
        if not self._has_local:
            return ways + ("; --timezone is not needed" if self._zone else "")
        if self._zone:
            return f"{ways}, in the zone {self._options.timezone}"
        return f"{ways}; no zone is given, so UTC (see --timezone)"

    def read(self, values: Values) -> tuple[Ints, Ints]:
        """Microseconds since 1970 in UTC, and the nanoseconds that remain."""
        times = self._closed(self.as_written(values))
        seconds = times.seconds
        _check_years(values, seconds)
        if self._zone and not times.zoned.all():
            before, after = (offsets * ~times.zoned for offsets in utc_offsets(seconds, self._zone))
            unclear = (before < after) & (self._options.skipped_hour != "forward")
            unclear |= (before > after) & (self._options.repeated_hour not in ("earlier", "later"))
            if unclear.any():
                at = int(unclear.argmax())
                raise self._clock_change(values.spot(at), int(before[at]), int(after[at]))
            is_later = self._options.repeated_hour == "later"
            seconds = seconds - (np.minimum(before, after) if is_later else before)
            _check_years(values, seconds)
        micros, nanos = np.divmod(times.nanos, 1000)
        return seconds * 10**6 + micros, nanos

    def as_written(self, values: Values) -> Instants:
        # A date column and a clock column are joined anew for each call.
        if not (self._last and self._last[0].equals(values.array)):
            self._last = (values.array, self._parse(values, check_numbers=False))
        return self._last[1]

    def readings(self, values: Values) -> dict[DateOrder | None, Instants]:
        """A surveyed chunk's times before any zone, in each order that `date_order` may yet be."""
        others = self._orders[1:]
        readings = dict.fromkeys([self.date_order, *others], self.as_written(values))
        for order in others if "ordered" in self._ways else ():
            readings[order] = TimeReader(replace(self._options, date_order=order)).as_written(
                values
            )
        return {order: self._closed(times) for order, times in readings.items()}

    @property
    def date_order(self) -> DateOrder | None:
        return next(iter(self._orders), None)

    def _closed(self, times: Instants) -> Instants:
        if not self._options.closing_midnight:
            return times
        return replace(times, seconds=times.seconds + DAY_S * times.midnight)

    def _describe(self, way: str) -> str:
        if way != "ordered":
            return way
        name = f"dates {_ORDER_NAMES[self._orders[0]]}"
        proof = max(self._ruled_out.values(), key=lambda spot: spot.line, default=None)
        return f"{name} (settled by {proof})" if proof and len(self._orders) == 1 else name

    def _parse(self, values: Values, *, check_numbers: bool) -> Instants:
        array, kind = values.array, values.array.type
        if array.null_count:
            remedy = self._options.remedy(file=", or leave it out with --skip-line", body="")
            missing = values.first(to_mask(array.is_null()))
            raise missing.refuse(f"is not a time. Give every row a time{remedy}.")
        if pa.types.is_temporal(kind):
            self._ways["typed times"] = None
            return read_typed(array)
        if pa.types.is_boolean(kind):
            raise self._unreadable(values.spot(0))
        if self._forms is not PLAIN_FORMS:
            return self._parse_text(values.holding(array.cast(pa.string())))
        if not pa.types.is_string(kind):
            return self._parse_numbers(values, check_numbers)
        if times := read_iso(array, zoned=not self._options.closing_midnight):
            self._ways["ISO 8601"] = None
            return times
        numeric = to_mask(pc.match_substring_regex(array, NUMBER))
        times = Instants.invalid(len(array))
        if not numeric.all():
            times.fill(~numeric, self._parse_text(values.where(~numeric)))
        if numeric.any():
            if check_numbers and not numeric.all() and not self._options.precision:
                raise self._unreadable(values.first(numeric))
            times.fill(numeric, self._parse_numbers(values.where(numeric), check_numbers))
        return times

    def _parse_text(self, values: Values) -> Instants:
        text = pc.utf8_trim_whitespace(values.array)
        plain = Instants.invalid(len(text))
        for form in self._forms:
            if plain.read(text, form):
                given = self._options.time_format
                self._ways[f"format {given!r}" if given else "written dates"] = None
        if plain.valid.all():
            return plain
        if not self._orders:
            raise self._unreadable(values.first(~plain.valid))

        readings: dict[DateOrder, Instants] = {}
        for order in self._orders:
            times = Instants.invalid(len(text))
            times.fill(np.ones(len(text), bool), plain)
            times.read(text, ORDERED_FORMS[order])
            if times.valid.all():
                readings[order] = times
            else:
                self._ruled_out[order] = values.first(~times.valid)
        if not readings:
            raise self._no_order()
        self._orders = list(readings)
        self._ways["ordered"] = None
        first, *others = readings.values()
        for other in others:
            if not self._ambiguous and (differs := first.seconds != other.seconds).any():
                self._ambiguous = values.first(differs)
        return first

    def _parse_numbers(self, values: Values, check: bool) -> Instants:
        numbers = Numbers(values.array)
        if not numbers.valid.all():
            raise self._unreadable(values.first(~numbers.valid))
        if self._options.time_format == SPREADSHEET:
            self._ways["spreadsheet days"] = None
            times = numbers.as_spreadsheet_days()
            if not times.valid.all():
                raise self._unreadable(values.first(~times.valid))
            return times
        times = numbers.as_epoch(self._options.precision)
        # A body's typed numbers are trusted unless they all fall before 1990.
        if check or (not self._options.is_file and (times.seconds < EARLIEST_LIKELY_S).all()):
            self._check_epochs(values, numbers, times)
        return times

    def _check_epochs(self, values: Values, numbers: Numbers, times: Instants) -> None:
        """Refuse numbers that are more likely something other than time since 1970."""
        options, first = self._options, values.spot(0)
        if re.fullmatch(r"\d[.,]?\d{0,5}E\+\d+", str(first.value)):
            raise first.refuse("was rounded by a spreadsheet. Save the column with all its digits.")
        units = np.broadcast_to(
            ticks_per_second(numbers.whole, options.precision), len(times.valid)
        )
        for unit in np.unique(units).tolist():
            self._units.setdefault(unit, values.first(units == unit))
            self._ways[f"{UNIT_NAMES[unit]} since 1970"] = None
        if options.precision:
            return
        ends = [int(numbers.whole.min()), int(numbers.whole.max())]
        if all(end in _SPREADSHEET_DAYS for end in ends):
            suspect, flag = "a spreadsheet's count of days", f"--time-format {SPREADSHEET}"
        elif all(_DIGITS_OF_DATE.fullmatch(str(end)) for end in ends):
            digits = "%Y%m%d%H%M%S"[: len(str(ends[0])) - 2]
            suspect, flag = "the digits of a date", f"--time-format {digits}"
        elif options.is_file and (early := times.seconds < EARLIEST_LIKELY_S).any():
            first = values.first(early)
            suspect, flag = "a counter or elapsed time", "--time with another column"
        elif options.is_file and len(self._units) > 1:
            usual, first, *_ = sorted(self._units.values(), key=lambda spot: spot.line)
            suspect, flag = f"another unit than {usual}", "--skip-line"
        else:
            return
        remedy = options.remedy(
            file=f"Give {flag}, or --precision if it does count from 1970.",
            body="Write times as 2024-01-31T12:00:00Z, or give precision= if it counts from 1970.",
        )
        raise first.refuse(f"looks like {suspect}. {remedy}")

    def _no_order(self) -> BadInput:
        order, last = max(self._ruled_out.items(), key=lambda item: item[1].line)
        rival = self._ruled_out.get("mdy" if order == "dmy" else "dmy")
        if rival and rival.line < last.line and re.match(r"\d\d?[-/.]\d", str(last.value)):
            return last.refuse(
                f"is not a date {_ORDER_NAMES[order]}, as {rival} is. Correct one of them."
            )
        return self._unreadable(last)

    def _unreadable(self, spot: Spot) -> BadInput:
        if self._options.time_format:
            return spot.refuse(f"does not fit --time-format {self._options.time_format!r}.")
        remedy = self._options.remedy(
            file=f"Give --time-format or --time, or leave it out with --skip-line {spot.line}.",
            body="Write it as 2024-01-31T12:00:00Z, or as a number since 1970.",
        )
        return spot.refuse(f"is not a time. {remedy}")

    def _clock_change(self, spot: Spot, before_s: int, after_s: int) -> BadInput:
        options = self._options
        if before_s < after_s:
            event, hour, choices = "never happened", "skipped", ["forward", "drop"]
        else:
            event, hour, choices = "happened twice", "repeated", ["earlier", "later", "order"]
        # The last choice is for the rows' own time alone, so this is another column.
        if choices[-1] in (options.skipped_hour, options.repeated_hour):
            choices.pop()
        flag = options.remedy(file=f"--{hour}-hour ", body=f"{hour}_hour=") + "|".join(choices)
        hours, minutes = divmod(abs(standard := min(before_s, after_s)) // 60, 60)
        fixed = f"{'-' if standard < 0 else '+'}{hours:02}:{minutes:02}"
        zone = options.remedy(file=f"--timezone {fixed}", body=f"timezone={quote(fixed, ':')}")
        return spot.refuse(
            f"{event} in {options.timezone}, where the clocks changed then. If this clock "
            f"ignores daylight saving, give {zone}. Otherwise give {flag}."
        )


def read_typed(array: pa.Array) -> Instants:
    """Arrow timestamps or dates, none of them NULL."""
    kind = array.type
    if pa.types.is_date32(kind):
        days = array.view(pa.int32()).to_numpy().astype(np.int64)
        return Instants.from_ticks(days * DAY_S, 1, zoned=False)
    unit, zone = (kind.unit, kind.tz) if pa.types.is_timestamp(kind) else ("ms", None)
    return Instants.from_ticks(
        array.view(pa.int64()).to_numpy(), PER_SECOND[unit], zoned=bool(zone)
    )


def _check_years(values: Values, seconds: Ints) -> None:
    outside: Mask = (seconds < MIN_TIME_US // 10**6) | (seconds > MAX_TIME_US // 10**6)
    if outside.any():
        raise values.first(outside).refuse(
            "is outside the years 1 to 9999. Check the value and its precision."
        )
