"""Real files, imported at a plant and asked about at its parent, against the csv module."""

import csv
import gzip
import itertools
from datetime import UTC, datetime

import pytest

from tests.support import intervals as plain
from tests.support.intervals import DAY, HOUR, MINUTE, SECOND, Buckets, assert_answer, at
from tests.support.live import run


@pytest.fixture(scope="module")
def sites(public_data, shared_fleet):
    cloud = shared_fleet.start("cloud", replication="ship-only", wait=False)
    plant = shared_fleet.start("plant", parent=cloud, wait=False, partition_rows=5000)
    shared_fleet.wait()
    return cloud, plant


@pytest.fixture
def files(public_data):
    return lambda pattern: sorted((public_data / "sensors").glob(pattern))


@pytest.fixture
def load(sites):
    def load(stream, *arguments):
        done = run("import", "--stream", stream, *arguments, url=sites[1].url)
        assert done.exit_code == 0, done.output

    return load


@pytest.fixture
def ask(sites):
    return lambda sql: sites[0].client.query(sql)["rows"]


def records(path, separator=",", above=0):
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return list(
        csv.DictReader(content.decode("utf-8-sig").splitlines()[above:], delimiter=separator)
    )


def number(cell):
    value = None if cell in (None, "", "NAN") else float(cell.replace(",", "."))
    return None if value == -200 else value


def check(ask, stream, rows, measures, bucket=None, by=(), **terms):
    keys = [*by, *(bucket[:1] if bucket else ())]
    grouping = f"GROUP BY {', '.join(keys)}" if keys else ""
    answer = ask(f"SELECT {', '.join([*keys, *measures])} FROM {stream} {grouping}")
    expected = plain.grouped(
        rows, list(measures.values()), by=by, buckets=bucket and bucket[1], **terms
    )
    assert_answer(answer, expected)
    return expected


def weighted(column, hours=None):
    """Every way to weigh `column` by time, with a `max_gap` of so many hours."""
    gap = hours and hours * HOUR
    arguments = f'time, "{column}"' + (f", max_gap => INTERVAL {hours} HOUR" if hours else "")
    measures = {f'last("{column}", time)': plain.latest(column)}
    for how in ("linear", "locf"):
        weight = f"time_weight('{how}', {arguments})"
        measures[f"average({weight})"] = plain.average(how, column, gap)
        measures[f"integral({weight}, 'hour')"] = plain.integral(how, column, HOUR, gap)
    return measures


def shifts(zone):
    sql = f"time_bucket(INTERVAL 8 HOUR, time, '{zone}', TIME '06:00')"
    return sql, Buckets(8 * HOUR, zone, datetime(2000, 1, 1, 6))


def test_the_rain_counters_of_weather_stations_reset(files, load, ask):
    paths, rows = files("promice-toa5/*"), []
    counters = ("Rain_amount_L", "Rain_amount_U", "RECORD")
    for path in paths:
        for record in records(path, above=1)[2:]:
            row = {name: number(record.get(name)) for name in (*counters, "Asp_temp_U")}
            rows.append(row | {"time": at(record["TIMESTAMP"]), "station": path.name.split(".")[0]})
    # Two loggers write their position as text, and the third as a number.
    position = [f"--text={name}" for name in ("TimeGPS", "Latitude", "Longitude", "GeoUnit")]
    load("weather", *paths, "--tag-file", "station", *position)

    measures = {}
    for name in counters:
        measures[f"num_resets(counter_agg(time, {name}))"] = plain.num_resets(name)
        measures[f"delta(counter_agg(time, {name}))"] = plain.delta(name)
        measures[f"rate(counter_agg(time, {name}))"] = plain.rate(name)
    whole = check(ask, "weather", rows, measures, tags=("station",))
    assert whole[()][::3] == [3, 1, 0]
    daily = "time_bucket(INTERVAL 1 DAY, time)", Buckets(DAY)
    check(ask, "weather", rows, measures | weighted("Asp_temp_U", hours=1), daily, ("station",))

    latest = {f"last({name}, time)": plain.latest(name) for name in counters}
    assert len(check(ask, "weather", rows, latest, by=("station",))) == 3


def test_the_steel_plants_midnights_close_their_days(files, load, ask):
    (path,), rows = files("steel-plant/*"), []
    for record in records(path):
        wall = datetime.strptime(record["date"], "%d/%m/%Y %H:%M")
        wall += DAY if record["date"].endswith("00:00") else 0 * DAY
        usage = {"Usage_kWh": number(record["Usage_kWh"]), "Load_Type": record["Load_Type"]}
        rows.append(usage | {"time": (wall - 9 * HOUR).replace(tzinfo=UTC)})
    assert {b["time"] - a["time"] for a, b in itertools.pairwise(rows)} == {15 * MINUTE}
    load("steel", path, "--timezone", "Asia/Seoul", "--closing-midnight")

    check(ask, "steel", rows, weighted("Usage_kWh") | {"count(*)": len}, shifts("Asia/Seoul"))
    in_state = "epoch(duration_in(state_agg(time, Load_Type), Load_Type))"
    monthly = "time_bucket(INTERVAL 1 MONTH, time, 'Asia/Seoul')"
    months = monthly, Buckets(1, "Asia/Seoul", datetime(2018, 1, 1))
    measures = {in_state: plain.seconds_covered("Load_Type")}
    spent = check(ask, "steel", rows, measures, months, ("Load_Type",), state="Load_Type")
    assert sum(seconds or 0 for (seconds,) in spent.values()) == (365 * DAY - 15 * MINUTE) / SECOND


def test_the_air_quality_file_has_hours_that_rome_skips(files, load, ask, sites):
    (path,), rows, skipped = files("air-quality/*"), [], []
    for record in records(path, ";"):
        if record["Date"]:
            wall = datetime.strptime(record["Date"] + record["Time"], "%d/%m/%Y%H.%M.%S")
            time = plain.instant(wall, "Europe/Rome")
            if time == plain.instant(wall + HOUR, "Europe/Rome"):
                skipped.append(wall)
            else:
                rows.append({"time": time, "CO(GT)": number(record["CO(GT)"])})
    assert skipped == [datetime(2004, 3, 28, 2), datetime(2005, 3, 27, 2)]
    flags = [path, "--timezone=Europe/Rome", "--null=-200", "--repeated-hour=later"]
    assert "--skipped-hour" in run("import", *flags, url=sites[1].url).output
    load("air", *flags, "--skipped-hour=drop")

    measures = weighted("CO(GT)", hours=3) | {"count(*)": len}
    by_shift = check(ask, "air", rows, measures, shifts("Europe/Rome"))
    assert by_shift[at("2004-03-27 22:00+01:00"),][-1] == 7

    answer = ask(
        """SELECT time_bucket_gapfill(INTERVAL 1 HOUR, time, 'Europe/Rome'),
                  locf(avg("CO(GT)"), INTERVAL 6 HOUR), interpolate(avg("CO(GT)"), INTERVAL 2 DAY)
           FROM air WHERE time >= '2004-10-10' AND time < '2004-11-05' GROUP BY 1"""
    )
    terms = {"buckets": Buckets(HOUR), "since": at("2004-10-10"), "until": at("2004-11-05")}
    hourly = plain.grouped(rows, [plain.mean("CO(GT)")] * 2, **terms)
    assert (at("2004-10-31 00:00"),) not in hourly
    fills = [plain.locf(6 * HOUR), plain.interpolate(2 * DAY)]
    assert_answer(answer, plain.gap_filled(hourly, fills, **terms))


def test_a_pumps_seconds_in_anomaly(files, load, ask):
    paths, rows = files("skab/valve2/*"), []
    for path in paths:
        for record in records(path, ";"):
            row = {name: number(record[name]) for name in ("anomaly", "Volume Flow RateRMS")}
            rows.append(row | {"time": at(record["datetime"]), "run": path.stem})
    load("pump", *paths, "--tag-file", "run")

    measures = weighted("Volume Flow RateRMS") | {
        "epoch(duration_in(state_agg(time, anomaly), 1))": plain.seconds_in("anomaly", 1),
        "first(anomaly, time)": plain.latest("anomaly", min),
    }
    minutes = "time_bucket(INTERVAL 1 MINUTE, time)", Buckets(MINUTE)
    check(ask, "pump", rows, measures, minutes, ("run",))


def test_two_transformers_in_a_range_that_cuts_their_hours(files, load, ask):
    paths, since, until = files("ett/*"), at("2017-02-10 00:20"), at("2017-06-01 07:45")
    rows = [
        {"time": at(record["date"]), "station": path.name, "OT": number(record["OT"])}
        for path in paths
        for record in records(path)
    ]
    load("ett", *paths, "--tag-file", "station")

    measures = {sql: one for sql, one in weighted("OT").items() if not sql.startswith("last")}
    weeks = "date_trunc('week', time)", Buckets(7 * DAY)
    source = f"ett WHERE time >= '{since}' AND time < '{until}'"
    check(ask, source, rows, measures, weeks, tags=("station",), since=since, until=until)
