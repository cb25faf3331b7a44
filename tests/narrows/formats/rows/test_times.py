from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from narrows.formats.rows.zones import utc_offsets
from tests.narrows.formats.rows.bodies import decode, ns, place, refusal, times_ns


def read(*cells, **options):
    return times_ns(decode("time,v\n" + "".join(f'"{c}",1\n' for c in cells), **options).table)


zones = st.integers(-1439, 1439).map(lambda minutes: timezone(timedelta(minutes=minutes)))


@given(
    st.lists(
        st.datetimes(datetime(2, 1, 1), datetime(9998, 1, 1), timezones=zones | st.none()),
        min_size=1,
        max_size=5,
    )
)
def test_rfc_3339_in_any_year_and_zone(moments):
    assert read(*(moment.isoformat() for moment in moments)) == list(map(ns, moments))


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%Y-%m-%d %H:%M",
        "%Y-%m-%dt%H:%M:%Sz",
        "%Y-%m-%d %H:%M:%S,%f",
        "%Y-%m-%d %H:%M:%S +0000 UTC",
        "%Y/%m/%d %H:%M:%S",
        "%Y%m%dT%H%M%SZ",
        "%d.%m.%Y %H.%M.%S",
        "%m/%d/%Y %I:%M:%S %p",
        "%d-%b-%y %H:%M",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%B %d, %Y",
    ],
)
def test_written_forms_agree_with_strptime(form):
    moments = [
        datetime(2023, 12, 25) + timedelta(hours=at * 61, microseconds=at) for at in range(150)
    ]
    cells = [moment.strftime(form) for moment in moments]
    assert read(*cells) == [ns(datetime.strptime(cell, form)) for cell in cells]


@pytest.mark.parametrize(
    ("cell", "precision", "expected"),
    [
        ("1970-01-01T00:00:01.000000007Z", None, 10**9 + 7),
        ("1969-12-31T23:59:59.999999999Z", None, -1),
        ("9999-12-31T23:59:59.999999999Z", None, ns(datetime.max) + 999),
        ("2016-12-31T23:59:60Z", None, ns(datetime(2017, 1, 1))),
        ("2016-12-31 24:00", None, ns(datetime(2017, 1, 1))),
        ("4999999999", None, 4_999_999_999 * 10**9),
        ("5000000000", None, 5 * 10**15),
        ("5000000000000", None, 5 * 10**15),
        ("1700000000123456789", None, 1_700_000_000_123_456_789),
        ("1.7e9", None, 17 * 10**17),
        ("45000", "ms", 45 * 10**9),
    ],
)
def test_edges(cell, precision, expected):
    assert read(cell, precision=precision) == [expected]


@given(st.decimals(-(10**9), 10**10, places=9))
def test_an_epoch_with_a_fraction_is_exact(seconds):
    assert read(f"{seconds:f}", precision="s") == [int(seconds * Decimal(10**9))]


@pytest.mark.parametrize(
    ("cells", "line", "cause"),
    [
        (["2024-02-29", "2023-02-29"], 3, "not a time"),
        (["2024-01-01 25:00"], 2, "not a time"),
        (["2024-01-01 10:00 CET"], 2, "not a time"),
        (["01/01/2024", "01/02/2024"], 3, "day first or month first"),
        (["13/01/2024", "01/13/2024"], 3, "on line 2"),
        (["0001-01-01T00:00:00+01:00"], 2, "years 1 to 9999"),
        (["99999999999999999999"], 2, "not a time"),
        (["45364.5"], 2, "spreadsheet"),
        (["1.71E+12"], 2, "rounded"),
        (["20240313100000"], 2, "digits of a date"),
    ],
)
def test_what_cannot_be_a_time_or_could_be_two(cells, line, cause):
    error = refusal("time,v\n" + "".join(f"{cell},1\n" for cell in cells))
    assert place(error) == (line, "time")
    assert cause in error.detail


def test_an_unknown_precision_is_refused():
    assert "ms" in refusal("time\n1", precision="weeks").detail


@pytest.mark.parametrize("name", ["Europe/Rome", "Australia/Lord_Howe", "America/Santiago"])
@pytest.mark.parametrize("year", [2004, 2050])
def test_offsets_agree_with_walking_through_a_year_in_utc(name, year):
    zone, seen = ZoneInfo(name), {}
    for step in range(366 * 48):
        local = (datetime(year, 1, 1, tzinfo=UTC) + timedelta(minutes=30 * step)).astimezone(zone)
        offset = int(local.utcoffset().total_seconds())
        seen.setdefault(int(local.timestamp()) + offset, []).append(offset)
    end = max(seen)
    clocks = np.arange(min(seen), end, 1800)
    before, after = utc_offsets(clocks, zone)
    found = {int(c): [int(b)] for c, b, a in zip(clocks, before, after, strict=True) if a == b}
    assert found == {c: offsets for c, offsets in seen.items() if len(offsets) == 1 and c < end}


@pytest.mark.parametrize("time", ["20240313", '"20240313"', "20240313100000", "45364.5"])
def test_json_refuses_the_numbers_that_csv_does(time):
    body = f'{{"time":{time}}}'
    assert "looks like" in refusal(body, "application/json").detail
    assert len(decode(body, "application/json", precision="us").table) == 1


@pytest.mark.parametrize("seconds", [0, 12, 1901010100])
def test_other_json_numbers_count_from_1970(seconds):
    assert times_ns(decode(f'{{"time":{seconds}}}', "application/json").table) == [seconds * 10**9]
