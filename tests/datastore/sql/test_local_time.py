"""Buckets with a zone and an origin follow the wall clock, as Python's zoneinfo has it."""

import itertools
from datetime import datetime

import pyarrow as pa
import pytest

from narrows.model.errors import BadInput
from tests.support import intervals as plain
from tests.support.intervals import DAY, HOUR, MINUTE, SECOND, Buckets, assert_answer, at

# The days of 2026 on which the clocks change.
CHANGES = {
    "Europe/Berlin": ["03-29", "10-25"],
    "America/New_York": ["03-08", "11-01"],
    "America/Santiago": ["04-05", "09-06"],  # At midnight.
    "Australia/Adelaide": ["04-05", "10-04"],  # Half an hour off UTC.
    "Australia/Lord_Howe": ["04-05", "10-04"],  # By half an hour.
}
ZONES = [*CHANGES, "Asia/Kathmandu"]


def readings():
    """Around each change, on every half hour and just before it. Elsewhere, days apart."""
    times = {at("2025-12-20") + number * 71 * HOUR for number in range(135)}
    for day in set(itertools.chain(*CHANGES.values())):
        for number in range(-60, 48):
            edge = at(f"2026-{day}") + number * 30 * MINUTE
            times |= {edge, edge - SECOND / 10**6}
    return [{"time": time, "v": float(n * n % 101)} for n, time in enumerate(sorted(times))]


ROWS = readings()
MEASURES = {
    "count(*)": plain.ordinary(len, "time"),
    "min(time)": plain.ordinary(min, "time"),
    "max(time)": plain.ordinary(max, "time"),
}
BETWEEN = {
    "integral(time_weight('linear', time, v, max_gap => INTERVAL 4 DAY))": plain.integral(
        "linear", "v", max_gap=4 * DAY
    )
}


@pytest.fixture(scope="module", autouse=True)
def _written(sites):
    for turn in range(2):
        sites.write("plant-b", "year", pa.Table.from_pylist(ROWS[turn::2]), seal=not turn)


def check(sites, bucket, buckets, measures=MEASURES):
    answer = sites.query(f"SELECT {bucket} AS b, {', '.join(measures)} FROM year GROUP BY b")
    expected = plain.grouped(ROWS, list(measures.values()), buckets=buckets)
    assert_answer(answer["rows"], expected)
    assert sites.shipped_rows == len(expected)


def from_a_monday(clock):
    return datetime.fromisoformat(f"2024-01-01 {clock}")


@pytest.mark.parametrize("measures", [MEASURES, MEASURES | BETWEEN], ids=["rows", "intervals"])
@pytest.mark.parametrize("zone", ZONES)
def test_shifts_from_six(sites, zone, measures):
    bucket = f"time_bucket(INTERVAL 8 HOUR, time, '{zone}', TIME '06:00')"
    check(sites, bucket, Buckets(8 * HOUR, zone, from_a_monday("06:00")), measures)


@pytest.mark.parametrize(
    ("zone", "forward", "back"),
    [
        ("Europe/Berlin", "03-28", "10-24"),
        ("America/New_York", "03-07", "10-31"),
        ("Australia/Adelaide", "10-03", "04-04"),
    ],
)
def test_only_the_two_night_shifts_have_another_length(sites, zone, forward, back):
    answer = sites.query(
        f"""SELECT timezone('{zone}', shift), hours FROM (
                SELECT time_bucket(INTERVAL 8 HOUR, time, '{zone}', TIME '06:00') AS shift,
                       round(integral(time_weight('locf', time, 1), 'hour'), 6) AS hours
                FROM year GROUP BY shift)
            WHERE year(shift) = 2026"""
    )
    assert {start[11:16] for start, _ in answer["rows"]} == {"06:00", "14:00", "22:00"}
    odd = {start[5:16]: hours for start, hours in answer["rows"] if hours != 8}
    assert odd == {f"{forward}T22:00": 7, f"{back}T22:00": 9}


@pytest.mark.parametrize(
    ("zone", "hours", "clock"),
    [
        ("Europe/Berlin", 24, "02:30"),
        ("Europe/Berlin", 2, "00:00"),
        ("Europe/Berlin", 1.5, "01:00"),
        ("Europe/Berlin", 12, "03:00"),
        ("America/New_York", 8, "01:30"),
        ("America/New_York", 8, "18:30"),
        ("America/Santiago", 24, "00:00"),
        ("America/Santiago", 24, "23:30"),
        ("Australia/Lord_Howe", 6, "02:15"),
        ("Australia/Lord_Howe", 6, "01:45"),
    ],
)
def test_an_edge_in_the_skipped_or_the_repeated_hour(sites, zone, hours, clock):
    bucket = f"time_bucket(INTERVAL {int(hours * 60)} MINUTE, time, '{zone}', TIME '{clock}')"
    buckets = Buckets(hours * HOUR, zone, from_a_monday(clock))
    check(sites, bucket, buckets)
    if hours >= 6 or clock == "00:00":
        check(sites, bucket, buckets, BETWEEN)


@pytest.mark.parametrize(
    ("time", "start"),
    [
        ("2026-03-29 03:29:59+02", "2026-03-28T01:30:00Z"),
        ("2026-03-29 03:30:00+02", "2026-03-29T01:30:00Z"),
        ("2026-10-25 02:45:00+02", "2026-10-24T00:30:00Z"),
        ("2026-10-25 02:29:59+01", "2026-10-24T00:30:00Z"),
        ("2026-10-25 02:30:00+01", "2026-10-25T01:30:00Z"),
        ("1969-07-01 02:00:00+01", "1969-06-30T01:30:00Z"),
    ],
)
def test_edges_by_hand(sites, time, start):
    sql = f"SELECT time_bucket(INTERVAL 1 DAY, TIMESTAMPTZ '{time}', 'Europe/Berlin', TIME '02:30')"
    assert sites.query(sql)["rows"] == [[start]]
    assert Buckets(DAY, "Europe/Berlin", from_a_monday("02:30")).holding(at(time))[0] == at(start)


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Australia/Adelaide"])
@pytest.mark.parametrize(
    ("width", "span"), [("1 DAY", DAY), ("1 WEEK", 7 * DAY), ("1 MONTH", 1), ("1 YEAR", 12)]
)
def test_days_weeks_and_months(sites, zone, width, span):
    bucket, both = f"time_bucket(INTERVAL {width}, time, '{zone}'", MEASURES | BETWEEN
    check(sites, f"{bucket}, TIME '06:00')", Buckets(span, zone, from_a_monday("06:00")), both)
    check(sites, f"{bucket})", Buckets(span, zone, from_a_monday("00:00")), both)


@pytest.mark.parametrize(
    ("width", "span", "origin", "wall"),
    [
        ("8 HOUR", 8 * HOUR, "origin => '06:00'", "2024-01-01 06:00"),
        ("8 HOUR", 8 * HOUR, "origin => TIME '22:00'", "2024-01-01 06:00"),
        ("7 HOUR", 7 * HOUR, "TIMESTAMP '2026-07-01 05:00'", "2026-07-01 05:00"),
        ("2 WEEK", 14 * DAY, "origin => '2030-01-03 06:00'", "2030-01-03 06:00"),
        ("3 MONTH", 3, "TIMESTAMP '2025-02-15 06:00'", "2025-02-15 06:00"),
    ],
)
def test_ways_to_give_the_origin(sites, width, span, origin, wall):
    buckets = Buckets(span, "Europe/Berlin", datetime.fromisoformat(wall))
    bucket = f"time_bucket(INTERVAL {width}, time, 'Europe/Berlin', {origin})"
    check(sites, bucket, buckets, MEASURES | BETWEEN)


@pytest.mark.parametrize("minutes", [15, 60])
@pytest.mark.parametrize("zone", ["Europe/Berlin", "Australia/Adelaide", "Asia/Kathmandu"])
def test_short_buckets_keep_their_width(sites, zone, minutes):
    bucket = f"time_bucket(INTERVAL {minutes} MINUTE, time, '{zone}', TIME '06:10')"
    check(sites, bucket, Buckets(minutes * MINUTE, zone, from_a_monday("06:10")))


@pytest.mark.parametrize(("zone", "minutes"), [("Europe/Berlin", 45), ("Australia/Lord_Howe", 60)])
def test_so_do_those_that_do_not_divide_the_jump(sites, zone, minutes):
    bucket = f"time_bucket(INTERVAL {minutes} MINUTE, time, '{zone}', TIME '06:00')"
    rows = sites.query(f"SELECT time, {bucket} FROM year")["rows"]
    width, first = minutes * MINUTE, at(rows[0][1])
    for time, start in rows:
        assert at(start) <= at(time) < at(start) + width
        assert not (at(start) - first) % width


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("INTERVAL 8 HOUR, time, 'Europe/Berlim', TIME '06:00'", "Europe/Berlim"),
        ("INTERVAL 8 HOUR, time, 'Europe/Berlin', origin => 'dawn'", "dawn"),
        ("INTERVAL 0 HOUR, time, 'Europe/Berlin', TIME '06:00'", "(?i)width|period"),
    ],
)
def test_a_refusal_names_its_cause(sites, arguments, cause):
    with pytest.raises(BadInput, match=cause):
        sites.query(f"SELECT time_bucket({arguments}), count(*) FROM year GROUP BY 1")
