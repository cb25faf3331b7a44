"""Files are written from known instants by zoneinfo, and must read back as those instants."""

import csv
import json
import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from narrows.formats.rows import clock_changes, text
from narrows.importer import ImportOptions, read_file
from narrows.model.errors import BadInput

ROME = ZoneInfo("Europe/Rome")
# The instant at which the clocks go back.
AUTUMNS = {
    "Europe/Rome": datetime(2024, 10, 27, 1, tzinfo=UTC),
    "America/New_York": datetime(2024, 11, 3, 6, tzinfo=UTC),
    "America/Santiago": datetime(2024, 4, 7, 3, tzinfo=UTC),
    "America/Havana": datetime(2024, 11, 3, 5, tzinfo=UTC),
    "Australia/Lord_Howe": datetime(2024, 4, 6, 15, tzinfo=UTC),
}
BY_ORDER = {"timezone": "Europe/Rome", "repeated_hour": "order"}
ORDER_FLAGS = ("--timezone", "Europe/Rome", "--repeated-hour", "order")


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 700)


def times(path, column="time", **options):
    batches = read_file(path, ImportOptions(**options))
    return [time for batch in batches for time in batch.table[column].to_pylist()]


def refusal(path, **options):
    with pytest.raises(BadInput) as caught:
        times(path, **options)
    return caught.value.detail


def around(change, minutes, hours=3):
    count = hours * 60 // minutes
    return [change + timedelta(minutes=minutes * step) for step in range(-count, count)]


def log(rows, zone=ROME, form="%Y-%m-%d %H:%M:%S"):
    lines = (f"{at.astimezone(zone):{form}},{machine},{at.timestamp()}\n" for at, machine in rows)
    return "time,machine,v\n" + "".join(lines)


def clocks(*times):
    return "time,v\n" + "".join(f"2024-10-27 {time},1\n" for time in times)


@pytest.mark.parametrize("name", AUTUMNS)
@pytest.mark.parametrize(("choice", "fold"), [("earlier", 0), ("later", 1)])
def test_fixed_choices_agree_with_zoneinfo_around_both_changes(save, name, choice, fold):
    zone = ZoneInfo(name)
    days = [datetime(2024, 1, 1, tzinfo=zone) + timedelta(days) for days in range(366)]
    days = [day for day in days if day.utcoffset() != (day + timedelta(2)).utcoffset()]
    steps = [timedelta(seconds=seconds) for seconds in range(0, 2 * 86_400, 899)]
    local = [day.replace(tzinfo=None) + step for day in days for step in steps]
    path = save("time\n" + "".join(f"{clock}\n" for clock in local))

    def instant(clock, fold):
        return clock.replace(tzinfo=zone, fold=fold).astimezone(UTC)

    real = {c for c in local if instant(c, 0).astimezone(zone).replace(tzinfo=None) == c}
    assert len(real) < len(local)
    options = {"timezone": name, "repeated_hour": choice}
    assert times(path, skipped_hour="forward", **options) == [
        instant(clock, fold if clock in real else 0) for clock in local
    ]
    assert times(path, skipped_hour="drop", **options) == [
        instant(clock, fold) for clock in local if clock in real
    ]


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("name", AUTUMNS)
@pytest.mark.parametrize("layout", ["interleaved", "by machine", "newest first"])
def test_order_finds_every_machines_instants(save, name, layout):
    chance = random.Random(name + layout)
    rows = [
        (at + timedelta(seconds=chance.randrange(50) * (minutes < 30)), f"m{minutes}")
        for minutes in (7, 10, 15, 30)
        for at in around(AUTUMNS[name], minutes)
    ]
    if layout != "by machine":
        rows.sort(key=lambda row: row[0].replace(second=0), reverse=layout == "newest first")
    found = times(
        save(log(rows, ZoneInfo(name))),
        timezone=name,
        repeated_hour="order",
        tag_columns=("machine",),
    )
    assert found == [at for at, _ in rows]


@pytest.mark.parametrize("newest_first", [False, True])
def test_order_of_hourly_rows_over_two_years(save, newest_first):
    autumns = (datetime(2023, 10, 29, 1, tzinfo=UTC), AUTUMNS["Europe/Rome"])
    rows = [(at, m) for change in autumns for at in around(change, 60) for m in "ab"]
    rows.sort(reverse=newest_first)
    path = save(log(rows))
    assert times(path, tag_columns=("machine",), **BY_ORDER) == [at for at, _ in rows]
    assert "--tag-column" in refusal(path, **BY_ORDER)


def test_order_needs_no_tag_where_machines_share_their_times(save):
    rows = [(at, machine) for at in around(AUTUMNS["Europe/Rome"], 15) for machine in "abc"]
    assert times(save(log(rows)), **BY_ORDER) == [at for at, _ in rows]


@pytest.mark.parametrize("minutes", [(-50,), (25,), (-50, 25), (1, 59)])
def test_a_machine_that_shows_no_step_is_placed_by_its_neighbours(save, minutes):
    change = AUTUMNS["Europe/Rome"]
    rows = [(at, "busy") for at in around(change, 10)]
    rows = sorted(rows + [(change + timedelta(minutes=m), "rare") for m in minutes])
    assert times(save(log(rows)), tag_columns=("machine",), **BY_ORDER) == [at for at, _ in rows]


def test_order_in_json_on_one_line(save, small_blocks):
    instants = around(AUTUMNS["Europe/Rome"], 5)
    rows = [{"time": f"{at.astimezone(ROME):%F %T}", "id": n} for at in instants for n in (1, 2)]
    found = times(save(json.dumps(rows), "a.json"), tag_columns=("id",), **BY_ORDER)
    assert found == sorted(instants * 2)


def test_order_waits_for_the_date_that_shows_which_is_the_month(save, small_blocks):
    name = "America/New_York"
    instants = [*around(AUTUMNS[name], 5), datetime(2024, 11, 20, tzinfo=UTC)]
    path = save(log([(at, "a") for at in instants], ZoneInfo(name), "%m/%d/%Y %H:%M"))
    assert times(path, timezone=name, repeated_hour="order") == instants


def test_an_order_that_tells_nothing_is_refused_or_warned_of(save, preview):
    assert "do not show which" in refusal(save(clocks("02:10", "02:20")), **BY_ORDER)
    shuffled = refusal(save(clocks("01:50", "02:30", "02:10", "02:40", "02:20")), **BY_ORDER)
    assert shuffled.startswith("Line 3")
    assert "--repeated-hour earlier or later" in shuffled
    output = preview(save(clocks("01:00", "02:00", "03:00")), *ORDER_FLAGS).output
    assert "Warning: The order does not settle 1 row" in output


def test_the_rows_kept_for_their_order_have_a_limit(save, monkeypatch):
    monkeypatch.setattr(clock_changes, "MAX_ORDERED_ROWS", 2)
    assert "limit of 2 rows" in refusal(save(clocks("02:10", "02:20", "02:00")), **BY_ORDER)


def test_refusals_name_the_flag(save):
    assert "--repeated-hour earlier|later|order" in refusal(
        save(clocks("02:30")), timezone="Europe/Rome", skipped_hour="drop"
    )
    assert "--skipped-hour forward|drop" in refusal(save("time\n2024-03-31 02:30\n"), **BY_ORDER)
    assert "--timezone" in refusal(save(clocks("02:30")), repeated_hour="later")
    assert "does not apply" in refusal(save("m v=1 1700000000\n", "a.lp"), closing_midnight=True)


def test_a_written_offset_is_never_moved_or_dropped(save):
    path = save("time\n2024-03-31 02:30\n2024-03-31T02:30Z\n2024-10-27T02:30Z\n")
    assert times(path, skipped_hour="drop", **BY_ORDER) == [
        datetime(2024, month, day, 2, 30, tzinfo=UTC) for month, day in ((3, 31), (10, 27))
    ]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("2024-12-31 00:00", "2025-01-01T00:00+01:00"),
        ("2024-12-31 24:00", "2025-01-01T00:00+01:00"),
        ("31/12/2024 12:00 AM", "2025-01-01T00:00+01:00"),
        ("2024-12-31", "2025-01-01T00:00+01:00"),
        ("2024-03-31 00:00:00", "2024-04-01T00:00+02:00"),
        ("2024-12-31T00:00:00-05:00", "2025-01-01T00:00-05:00"),
        ("2024-12-31T19:00:00-05:00", "2025-01-01T00:00Z"),
        ("2024-12-31 00:00:00.5", "2024-12-31T00:00:00.5+01:00"),
        ("1735603200", "2024-12-31T00:00Z"),
    ],
)
def test_a_closing_midnight(save, cell, expected):
    found = times(save(f"time,v\n{cell},1\n"), timezone="Europe/Rome", closing_midnight=True)
    assert found == [datetime.fromisoformat(expected)]


def test_a_date_in_another_column_is_no_closing_midnight(tmp_path):
    day = datetime(2024, 5, 1)
    pq.write_table(
        pa.table({"time": [day], "fitted": [day.date()]}), path := tmp_path / "a.parquet"
    )
    assert times(path, closing_midnight=True) == [datetime(2024, 5, 2, tzinfo=UTC)]
    assert times(path, "fitted", closing_midnight=True) == [datetime(2024, 5, 1, tzinfo=UTC)]


@pytest.mark.parametrize("block_bytes", [60, 1 << 20])
def test_only_a_closing_midnight_is_warned_of(save, preview, monkeypatch, block_bytes):
    monkeypatch.setattr(text, "BLOCK_BYTES", block_bytes)
    hours = [datetime(2024, 5, 1, tzinfo=UTC) + timedelta(hours=4 * n) for n in range(19)]

    def said(rows, *flags):
        return preview(save(log(rows, UTC)), *flags).output

    closing = [(at - timedelta(days=at.hour == 0), machine) for at in hours[1:] for machine in "ab"]
    assert "own date 3 times, as '2024-05-01 00:00:00' on line 12" in said(closing)
    assert "Warning" not in said(closing, "--closing-midnight")
    assert "Moved to the next day: 6 rows" in said(closing, "--closing-midnight")
    for usual in (hours, hours[::-1], hours[:6] * 2):
        assert "--closing-midnight" not in said([(at, "a") for at in usual])


def test_a_log_imported_as_it_grows_through_both_changes(save, stream):
    spring = [("2024-03-31 01:30", 0), ("2024-03-31 02:30", -1), ("2024-03-31 03:30", 1)]
    rows = [(at, machine) for at in around(AUTUMNS["Europe/Rome"], 20, 2) for machine in "ab"]
    header, *autumn = log(rows).splitlines(keepends=True)
    lines = [header, *(f"{clock},a,{v}\n" for clock, v in spring), *autumn]
    flags = ("--tag-column", "machine", "--timezone", "Europe/Rome")
    stream.load(save("".join(lines[:2])), *flags)
    flags += ("--repeated-hour", "order", "--skipped-hour", "drop")
    for end in (3, 13, 17, 20, len(lines)):
        output = stream.load(save("".join(lines[:end])), *flags)
        assert "Dropped: 1 row ('2024-03-31 02:30' on line 3)" in output
        assert "no effect" not in output
    assert "6 earlier and 6 later" in output
    assert [row for row in stream.select("epoch(time), v") if row[1] > 1] == [
        [at.timestamp()] * 2 for at, _ in rows
    ]
    path = save("".join(lines))
    assert "Nothing new" in stream.load(path, *flags)
    assert "new --repeated-hour has no effect" in stream.load(path, *flags, "--repeated-hour=later")
    assert "another --skipped-hour" in stream.attempt(path, *flags, "--skipped-hour=forward").output
    assert len(stream.values()) == len(rows) + 2


def test_the_steel_plants_year_is_evenly_spaced(public_data):
    (path,) = (public_data / "sensors" / "steel-plant").iterdir()
    start = datetime(2018, 1, 1, tzinfo=ZoneInfo("Asia/Seoul"))
    assert times(path, timezone="Asia/Seoul", closing_midnight=True) == [
        start + timedelta(minutes=15 * step) for step in range(1, 35_041)
    ]


def test_the_air_quality_file_in_rome(public_data):
    (path,) = (public_data / "sensors" / "air-quality").iterdir()
    assert refusal(path, timezone="Europe/Rome").startswith("Line 418")
    with path.open() as file:
        rows = [row for row in list(csv.reader(file, delimiter=";"))[1:] if row[0]]
    local = [datetime.strptime(row[0] + row[1], "%d/%m/%Y%H.%M.%S") for row in rows]
    skipped = (datetime(2004, 3, 28, 2), datetime(2005, 3, 27, 2))
    assert times(path, timezone="Europe/Rome", skipped_hour="drop", repeated_hour="later") == [
        at.replace(tzinfo=ROME, fold=1).astimezone(UTC) for at in local if at not in skipped
    ]
