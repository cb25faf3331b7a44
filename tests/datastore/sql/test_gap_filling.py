"""Filled buckets equal a plain calculation, and cost the link nothing."""

from datetime import UTC, datetime

import pyarrow as pa
import pytest

from narrows.model.errors import BadInput
from tests.support import intervals as plain
from tests.support.intervals import DAY, HOUR, MINUTE, SECOND, Buckets, assert_answer, at
from tests.support.machines import TAGS, arrivals, as_table, history

START, END = at("2026-10-24"), at("2026-10-26")
SERIES = {
    "plant-a": [("m1", START, END), (None, START + DAY, END)],
    "plant-b": [("m1", START, START + DAY), ("m2", START, END), ("gone", START, START + HOUR)],
    "cloud": [("m3", START + 30 * HOUR, START + 33 * HOUR)],
}
AT_SITE = {
    site: [row for one in series for row in history(4, site, *one)]
    for site, series in SERIES.items()
}
ROWS = [row for rows in AT_SITE.values() for row in rows]
SINCE, UNTIL = at("2026-10-24 05:07"), at("2026-10-25 20:00")
RANGE = f"time >= '{SINCE}' AND time < '{UNTIL}'"
POWER, PARTS = plain.mean("power"), plain.ordinary(max, "parts")
FILLS = {
    "count(*)": (plain.ordinary(len, "time"), plain.unfilled),
    "avg(power)": (POWER, plain.unfilled),
    "locf(avg(power))": (POWER, plain.locf()),
    "locf(max(status), INTERVAL 30 MINUTE)": (plain.ordinary(max, "status"), plain.locf(HOUR / 2)),
    "interpolate(max(parts))": (PARTS, plain.interpolate()),
    "interpolate(avg(power), INTERVAL 40 MINUTE)": (POWER, plain.interpolate(40 * MINUTE)),
}
TEN_MINUTES = "INTERVAL 10 MINUTE, time", Buckets(10 * MINUTE)


@pytest.fixture(scope="module", autouse=True)
def _written(sites):
    for site, rows in AT_SITE.items():
        for turn, batch in enumerate(arrivals(4, rows, 3)):
            sites.write(site, "machines", as_table(batch), tags=TAGS, seal=turn < 2)


def check(
    sites,
    bucket=TEN_MINUTES,
    by=("machine",),
    fills=FILLS,
    source=f"machines WHERE {RANGE}",
    rows=ROWS,
    since=SINCE,
    until=UNTIL,
):
    """Returns the groups as they are before the filling."""
    arguments, buckets = bucket
    items = ", ".join([*by, f"time_bucket_gapfill({arguments})", *fills])
    answer = sites.query(f"SELECT {items} FROM {source} GROUP BY ALL")
    measures, fillers = zip(*fills.values(), strict=True)
    terms = {"buckets": buckets, "since": since, "until": until}
    groups = plain.grouped(rows, measures, tags=TAGS, by=by, **terms)
    assert_answer(answer["rows"], plain.gap_filled(groups, fillers, **terms))
    return groups


@pytest.mark.parametrize("by", [(), ("machine",), ("_site", "machine")], ids=["all", "tag", "two"])
def test_each_group_gets_every_bucket_and_sites_ship_only_their_own(sites, by):
    groups = check(sites, by=by)
    assert 0 < sites.shipped_rows <= len(groups)


def test_by_hand(sites):
    readings = {-1: 99, 1: 10, 2: None, 4: 40, 9: 90, 11: 99}
    times = [START + minute * MINUTE for minute in readings]
    sites.write("plant-a", "few", pa.table({"time": times, "v": list(readings.values())}))
    answer = sites.query(
        """SELECT time_bucket_gapfill(INTERVAL 1 MINUTE, time) AS minute, count(*), locf(max(v)),
                  locf(max(v), INTERVAL 2 MINUTE), interpolate(max(v), INTERVAL 3 MINUTE)
           FROM few WHERE time >= '2026-10-24' AND time < '2026-10-24 00:11'
           GROUP BY minute ORDER BY minute"""
    )
    _ = None
    assert [list(column) for column in zip(*answer["rows"], strict=True)][1:] == [
        [_, 1, 1, _, 1, _, _, _, _, 1, _],
        [_, 10, 10, 10, 40, 40, 40, 40, 40, 90, 90],
        [_, 10, 10, 10, 40, 40, 40, _, _, 90, 90],
        [_, 10, pytest.approx(20), pytest.approx(30), 40, _, _, _, _, 90, _],
    ]
    types = [column["type"] for column in answer["columns"]]
    assert types == ["TIMESTAMP WITH TIME ZONE", "BIGINT", "BIGINT", "BIGINT", "DOUBLE"]


@pytest.mark.parametrize(
    ("arguments", "where", "until"),
    [
        ("", f"time BETWEEN '{SINCE}' AND '{UNTIL}'", UNTIL + SECOND / 10**6),
        ("", f"time > '{SINCE}' AND time <= '{UNTIL}'", UNTIL + SECOND / 10**6),
        ("", f"'{UNTIL}' > time AND time >= '2026-01-01' AND '{SINCE}' <= time", UNTIL),
        ("", f"time >= '{SINCE}' AND time < DATE '2026-10-27' + INTERVAL 1 HOUR", END + 25 * HOUR),
        (f", start => '{SINCE}', finish => '{UNTIL}'", "true", UNTIL),
        (f", finish => TIMESTAMPTZ '{UNTIL}'", f"time >= '{SINCE}'", UNTIL),
    ],
    ids=["between", "inclusive", "mirrored", "computed", "named", "mixed"],
)
def test_ways_to_give_the_range(sites, arguments, where, until):
    bucket = TEN_MINUTES[0] + arguments, TEN_MINUTES[1]
    check(sites, bucket, source=f"machines WHERE {where}", until=until)


def test_without_an_end_the_range_reaches_now(sites):
    before = datetime.now(UTC)
    sites.write("plant-a", "lately", pa.table({"time": [before - 3 * HOUR], "v": [7]}))
    rows = sites.query(
        """SELECT time_bucket_gapfill(INTERVAL 1 HOUR, time) AS hour, locf(max(v)) FROM lately
           WHERE time >= now() - INTERVAL 5 HOUR GROUP BY hour ORDER BY hour"""
    )["rows"]
    assert (len(rows), rows[0][1], rows[-1][1]) == (6, None, 7)
    assert before - HOUR < at(rows[-1][0]) <= datetime.now(UTC)


@pytest.mark.parametrize(
    ("arguments", "width", "hour"),
    [
        ("INTERVAL 1 HOUR, time, 'Europe/Berlin'", HOUR, 0),
        ("INTERVAL 2 HOUR, time, 'Europe/Berlin'", 2 * HOUR, 0),
        ("INTERVAL 8 HOUR, time, 'Europe/Berlin', TIME '06:00'", 8 * HOUR, 6),
        ("INTERVAL 1 DAY, time, 'Europe/Berlin', origin => '06:00'", DAY, 6),
        ("INTERVAL 1 MONTH, time, 'Europe/Berlin'", 1, 0),
    ],
    ids=["hours", "two-hours", "shifts", "days", "months"],
)
def test_local_buckets_over_both_clock_changes(sites, arguments, width, hour):
    times = ["03-27", "03-28 23:30", "03-29 07:00", "04-02", "10-22", "10-25 00:30", "10-27"]
    rows = [{"time": at(f"2026-{time}"), "power": float(n * n)} for n, time in enumerate(times)]
    stream = f"seasons_{sum(map(ord, arguments))}"
    sites.write("plant-a", stream, pa.Table.from_pylist(rows))
    bucket = arguments, Buckets(width, "Europe/Berlin", datetime(2026, 1, 1, hour))
    fills = {
        "locf(avg(power))": (POWER, plain.locf()),
        "interpolate(avg(power))": (POWER, plain.interpolate()),
    }
    since, until = at("2026-03-26"), at("2026-11-02")
    source = f"{stream} WHERE time >= '{since}' AND time < '{until}'"
    check(sites, bucket, (), fills, source, rows, since, until)


def test_the_aggregates_between_readings_are_filled_too(sites):
    weighted = "average(time_weight('linear', time, power, max_gap => INTERVAL 25 MINUTE))"
    measure = plain.average("linear", "power", 25 * MINUTE)
    fills = {weighted: (measure, plain.unfilled), f"locf({weighted})": (measure, plain.locf())}
    groups = check(sites, fills=fills | {"count(*)": FILLS["count(*)"]})
    assert sites.shipped_rows <= len(groups)


def test_with_an_aggregate_that_ships_rows_and_a_reference_table(sites):
    models = {"m1": "large", "m2": "small", "m3": "large"}
    sites.put_table("models", pa.table({"machine": list(models), "model": list(models.values())}))
    rows = [row | {"model": models[row["machine"]]} for row in ROWS if row["machine"] in models]
    source = f"machines JOIN models USING (machine) WHERE {RANGE}"
    check(sites, by=("model",), source=source, rows=rows)

    check(sites, fills={"locf(quantile_disc(parts, 1))": (PARTS, plain.locf())})


def test_having_comes_before_the_filling_and_expressions_after_it(sites):
    answer = sites.query(
        f"""WITH chart AS (
                SELECT machine, time_bucket_gapfill(INTERVAL 10 MINUTE, time) AS bucket,
                       coalesce(count(*), 0) AS n, 2 * locf(avg(power)) AS twice
                FROM machines WHERE {RANGE} GROUP BY machine, bucket HAVING count(*) > 1)
            FROM chart WHERE machine IS NOT NULL"""
    )
    terms = {"buckets": TEN_MINUTES[1], "since": SINCE, "until": UNTIL}
    groups = plain.grouped(ROWS, [len, POWER], by=("machine",), **terms)
    kept = {key: values for key, values in groups.items() if values[0] > 1 and key[0]}
    filled = plain.gap_filled(kept, [plain.unfilled, plain.locf()], **terms)
    expected = {key: [n or 0, power and 2 * power] for key, (n, power) in filled.items()}
    assert_answer(answer["rows"], expected)


def test_order_and_limit_apply_to_the_filled_rows(sites):
    answer = sites.query(
        """SELECT time_bucket_gapfill(INTERVAL 1 DAY, time) AS day, count(*) FROM machines
           WHERE time >= '2026-10-24' AND time < '2026-10-30' GROUP BY 1 ORDER BY 1 DESC LIMIT 2"""
    )
    assert answer["rows"] == [["2026-10-29T00:00:00Z", None], ["2026-10-28T00:00:00Z", None]]


@pytest.mark.parametrize("where", [f"{RANGE} AND power > 1e9", f"{RANGE} AND time < '2026-01-01'"])
def test_no_group_has_a_row(sites, where):
    sql = (
        f"SELECT machine, time_bucket_gapfill('1 hour', time), count(*) FROM machines WHERE {where}"
    )
    assert sites.query(f"{sql} GROUP BY ALL")["rows"] == []


def test_the_limit_counts_buckets_times_groups(sites):
    sql = """SELECT count(*) FROM (
                 SELECT machine, time_bucket_gapfill(INTERVAL 1 SECOND, time), count(*)
                 FROM machines WHERE time >= '2026-10-24' AND time < '{}' GROUP BY ALL)"""
    assert len({row["machine"] for row in ROWS}) == 5
    assert sites.query(sql.format(START + 200_000 * SECOND))["rows"] == [[1_000_000]]
    with pytest.raises(BadInput, match="1,000,000"):
        sites.query(sql.format(START + 200_001 * SECOND))


@pytest.mark.parametrize(
    ("arguments", "where", "cause"),
    [
        ("INTERVAL 1 MINUTE, time", "true", "start"),
        ("INTERVAL 1 MINUTE, time", "time < '2026-10-25'", "start"),
        ("INTERVAL 1 MINUTE, time", f"{RANGE} OR power > 0", "start"),
        ("INTERVAL 1 MICROSECOND, time", "time BETWEEN '0001-01-01' AND '9999-01-01'", "1,000,000"),
        (
            "INTERVAL 1 SECOND, time, 'Asia/Tokyo'",
            f"time >= '1970-01-01' AND time < '{END}'",
            "1,000,000",
        ),
        ("INTERVAL 1 DAY, time, finish => 'infinity'", f"time >= '{SINCE}'", "1,000,000|finite"),
        ("INTERVAL 0 MINUTE, time", RANGE, "(?i)width|period"),
        ("INTERVAL '-1 minute', time", RANGE, "(?i)width|period"),
    ],
)
def test_a_range_without_bounds_is_refused(sites, arguments, where, cause):
    sql = (
        f"SELECT time_bucket_gapfill({arguments}), count(*) FROM machines WHERE {where} GROUP BY 1"
    )
    with pytest.raises(BadInput, match=cause):
        sites.query(sql)


@pytest.mark.parametrize("fill", ["locf", "interpolate"])
def test_filling_needs_time_bucket_gapfill(sites, fill):
    sql = f"SELECT time_bucket('1 hour', time), {fill}(avg(power)) FROM machines GROUP BY 1"
    with pytest.raises(BadInput, match="time_bucket_gapfill"):
        sites.query(sql)
