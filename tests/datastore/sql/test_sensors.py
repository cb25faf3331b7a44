"""The latest value and the aggregates between readings equal a plain calculation."""

import itertools
import random
import statistics
from datetime import datetime

import pyarrow as pa
import pytest

from narrows.model.errors import BadInput
from tests.datastore.sql.conftest import Sites
from tests.support import intervals as plain
from tests.support.intervals import DAY, HOUR, MINUTE, SECOND, Buckets, assert_answer, at
from tests.support.machines import TAGS, arrivals, as_table, history

START, END = at("2026-03-28"), at("2026-03-30 12:00")
# The same tags at two sites, and one machine's name on two lines, are different series.
SERIES = [
    *[("plant-a", "x", "m1"), ("plant-a", "y", "m1"), ("plant-a", None, "m2")],
    *[("plant-b", "x", "m1"), ("plant-b", "x", "m3"), ("cloud", "x", "m4")],
]
ASSETS = {"m1": ("large", 2.0), "m2": ("small", 0.5), "m4": ("large", 3.0), "m9": ("spare", 1.0)}


def overwritten(seed):
    """The writes to a `series` stream at one site after another, and the rows that they leave."""
    pick, writes, rows = random.Random(seed), [], []
    for site, series in itertools.groupby(SERIES, lambda one: one[0]):
        own = [
            row for _, line, m in series for row in history(seed, site, m, START, END, line=line)
        ]
        turns = arrivals(seed, own, 4)
        for turn, batch in enumerate(turns[:3]):
            for row in pick.sample(batch, 15):
                change = {"power": pick.uniform(0, 900), "parts": None, "status": "fault"}
                turns[pick.randint(turn + 1, 3)].append(row | change)
        merged = {}
        for row in itertools.chain(*turns):
            given = {name: value for name, value in row.items() if value is not None}
            key = row["time"], row["line"], row["machine"]
            merged[key] = merged.get(key, row) | given
        writes += [(site, batch, turn < 3) for turn, batch in enumerate(turns)]
        rows += merged.values()
    return writes, rows


WRITES, ROWS = overwritten(seed=6)


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sites")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        sites = Sites(folder)
        for site, batch, seal in WRITES:
            sites.write(site, "readings", as_table(batch), tags=TAGS, seal=seal)
        assets = [{"machine": m, "model": model, "scale": s} for m, (model, s) in ASSETS.items()]
        sites.put_table("assets", pa.Table.from_pylist(assets))
        yield sites
        sites.store.close()


def every_function(max_gap=None):
    gap = f", max_gap => INTERVAL {max_gap // MINUTE} MINUTE" if max_gap else ""
    linear, locf = (f"time_weight('{how}', time, power{gap})" for how in ("linear", "locf"))
    counter, state = f"counter_agg(time, parts{gap})", f"state_agg(time, status{gap})"
    return {
        f"average({linear})": plain.average("linear", "power", max_gap),
        f"average({locf})": plain.average("locf", "power", max_gap),
        f"integral({linear})": plain.integral("linear", "power", SECOND, max_gap),
        f"integral({locf}, 'hour')": plain.integral("locf", "power", HOUR, max_gap),
        f"delta({counter})": plain.delta("parts", max_gap),
        f"rate({counter})": plain.rate("parts", max_gap),
        f"num_resets({counter})": plain.num_resets("parts", max_gap),
        f"epoch(duration_in({state}, 'running'))": plain.seconds_in("status", "running", max_gap),
        "count(*)": plain.ordinary(len, "time"),
    }


ENERGY = {"integral(time_weight('linear', time, power))": plain.integral("linear", "power")}
HOURLY = "time_bucket(INTERVAL 1 HOUR, time)", Buckets(HOUR)


def check(sites, measures, by=(), bucket=None, source="readings", rows=ROWS, **terms):
    """Ask for `measures` by the columns `by` and a bucket, and hold the answer against `rows`."""
    keys = [*by, *(bucket[:1] if bucket else ())]
    sql = f"SELECT {', '.join([*keys, *measures])} FROM {source} GROUP BY ALL"
    terms = {"tags": TAGS, "by": by, "buckets": bucket and bucket[1]} | terms
    expected = plain.grouped(rows, list(measures.values()), **terms)
    assert_answer(sites.query(sql)["rows"], expected)
    return expected


def write(sites, stream, *readings, kind=None):
    """One series at one site. Each reading is minutes after START, and a value of `v`."""
    times = [START + minutes * MINUTE for minutes, _ in readings]
    values = pa.array([value for _, value in readings], kind)
    sites.write("plant-a", stream, pa.table({"time": times, "v": values}), seal=True)


def test_the_rows_have_every_hard_case():
    pairs = list(plain.neighbours(ROWS, "parts", ("_site", *TAGS)))
    on_edge = [(a, b) for a, b in pairs if (b["time"] - START) % (10 * MINUTE) == 0 * MINUTE]
    assert any(b["parts"] < a["parts"] for a, b in on_edge)
    assert any(b["time"] - a["time"] > 4 * HOUR for a, b in pairs)
    assert any(b["time"] - a["time"] == 30 * MINUTE for a, b in pairs)
    assert sum(len(batch) for _, batch, _ in WRITES) > len(ROWS)


@pytest.mark.parametrize("max_gap", [None, 30 * MINUTE], ids=["bridged", "max_gap"])
@pytest.mark.parametrize(
    ("by", "bucket"),
    [
        ((), None),
        (("machine",), None),
        ((), HOURLY),
        (("line",), ("date_trunc('day', time)", Buckets(DAY))),
        (("_site", *TAGS), ("time_bucket(INTERVAL 10 MINUTE, time)", Buckets(10 * MINUTE))),
        (
            ("machine",),
            (
                "time_bucket(INTERVAL 8 HOUR, time, 'Europe/Berlin', TIME '06:00')",
                Buckets(8 * HOUR, "Europe/Berlin", datetime(2026, 1, 1, 6)),
            ),
        ),
    ],
    ids=["all", "machine", "hour", "line-day", "series-10min", "machine-shift"],
)
def test_every_function_ships_a_row_for_each_group(sites, by, bucket, max_gap):
    expected = check(sites, every_function(max_gap), by, bucket)
    assert 0 < sites.shipped_rows <= len(expected)


@pytest.mark.parametrize("seed", range(8))
def test_a_time_range_cuts_intervals(sites, seed):
    pick = random.Random(seed)
    # Half of the ranges start and end exactly on readings.
    moments = [row["time"] if seed % 2 else START + pick.random() * 2 * DAY for row in ROWS]
    since, until = sorted(pick.sample(moments, 2))
    expected = check(
        sites,
        every_function(pick.choice([None, 20 * MINUTE, 8 * HOUR])),
        ("machine",),
        HOURLY if seed < 5 else None,
        f"readings WHERE time >= '{since}' AND time < '{until}'",
        since=since,
        until=until,
    )
    assert sites.shipped_rows <= len(expected)


@pytest.mark.parametrize(
    ("where", "since", "until"),
    [
        ("time >= '2026-03-29 03:07'", "2026-03-29 03:07", None),
        ("'2026-03-29 03:07' > time", None, "2026-03-29 03:07"),
        (
            "time BETWEEN '2026-03-29 03:07' AND '2026-03-29 09:01'",
            *("2026-03-29 03:07", "2026-03-29 09:01:00.000001"),
        ),
        (
            "time >= '2026-03-28' AND time >= TIMESTAMPTZ '2026-03-30' - INTERVAL 95 MINUTE",
            *("2026-03-29 22:25", None),
        ),
        (
            "time >= DATE '2026-03-29' AND time < '2026-03-30 02:00:00+02'",
            "2026-03-29",
            "2026-03-30",
        ),
    ],
)
def test_ways_to_write_a_range(sites, where, since, until):
    terms = {"since": since and at(since), "until": until and at(until)}
    check(sites, ENERGY, ("machine",), source=f"readings WHERE {where}", **terms)


def test_each_aggregate_has_its_own_max_gap_and_reach(sites):
    since, until = at("2026-03-28 10:00"), at("2026-03-30")
    write(sites, "reach", (-61, 0), (10, 71), (20, 81), (91, 152))
    sql = """SELECT delta(counter_agg(time, v)),
                    delta(counter_agg(time, v, max_gap => INTERVAL 2 HOUR))
             FROM reach WHERE time >= '2026-03-28 {}' AND time < '2026-03-28 {}'"""
    assert sites.query(sql.format("00:00", "00:30"))["rows"] == [pytest.approx([10, 30])]
    write(sites, "reached", (-60, 0), (10, 70), (20, 80), (90, 150))
    sql = sql.replace("reach", "reached")
    assert sites.query(sql.format("00:00", "00:30"))["rows"] == [pytest.approx([30, 30])]

    measures = every_function() | every_function(15 * MINUTE) | every_function(3 * HOUR)
    source = f"readings WHERE time >= '{since}' AND time < '{until}'"
    check(sites, measures, ("machine",), HOURLY, source, since=since, until=until)


def test_a_range_without_a_reading_is_covered_by_those_around_it(sites):
    write(sites, "around", (0, 0.0), (60, 60.0))
    sql = """SELECT average(time_weight('linear', time, v)), count(*), max(v) FROM around
             WHERE time >= '2026-03-28 00:10' AND time < '2026-03-28 00:20'"""
    assert sites.query(sql)["rows"] == [[pytest.approx(15), 0, None]]


def test_buckets_by_hand(sites):
    write(sites, "by_hand", (30, 10), (60, 4), (210, 34), (240, 1))
    answer = sites.query(
        """SELECT hour(time_bucket(INTERVAL 1 HOUR, time)), count(*), delta(counter_agg(time, v)),
                  num_resets(counter_agg(time, v)), average(time_weight('locf', time, v))
           FROM by_hand GROUP BY 1"""
    )
    by_hour = [[1, 4.0, 1, 10.0], [1, 12.0, 0, 4.0], [0, 12.0, 0, 4.0], [1, 7.0, 1, 19.0]]
    expected = {(hour,): values for hour, values in enumerate([*by_hour, [1, None, None, None]])}
    assert_answer(answer["rows"], expected)


def test_nothing_to_pair_gives_null(sites):
    write(sites, "lonely", (0, 5), (10, None))
    sql = """SELECT integral(time_weight('locf', time, v)), delta(counter_agg(time, v)),
                    duration_in(state_agg(time, v), 5), count(*) FROM lonely"""
    assert sites.query(sql)["rows"] == [[None, None, None, 2]]
    assert sites.query(f"{sql} WHERE v > 9")["rows"] == [[None, None, None, 0]]
    assert sites.query(f"{sql} WHERE _site = 'plant-empty'")["rows"] == [[None, None, None, 0]]


def test_units(sites):
    units = {"microsecond": SECOND / 10**6, "millisecond": SECOND / 1000, "second": SECOND}
    units |= {"minute": MINUTE, "hour": HOUR, "day": DAY}
    sql = "integral(time_weight('linear', time, parts), '{}')"
    check(sites, {sql.format(n): plain.integral("linear", "parts", u) for n, u in units.items()})


def test_equal_times_are_taken_by_rising_value(sites):
    pick, rows = random.Random(1), []
    for site in ("plant-a", "plant-b"):
        own = history(2, site, "m1", START, START + DAY)
        dense = [row for row in own if None not in (row["power"], row["parts"], row["status"])]
        for row in pick.sample([row for row in dense[1:-1] if row["time"].minute], 20):
            other = {"power": pick.uniform(0, 900), "status": pick.choice(["a", "running", "z"])}
            own += [row | other | {"parts": row["parts"] + pick.randint(-3, 3)}, row]
        for turn, batch in enumerate(arrivals(2, own, 3, late=0.5)):
            sites.write(site, "ties", as_table(batch), tags=TAGS, seal=turn < 2)
        rows += own
    for column in ("power", "parts", "status"):
        measures = {sql: one for sql, one in every_function().items() if column in sql}
        check(sites, measures, ("_site",), HOURLY, "ties", rows)


def test_a_counter_settles_the_order_of_equal_times(sites):
    rows = {"time": [START, START + HOUR, START + HOUR], "n": [1, 2, 3], "kw": [5.0, 9.0, 7.0]}
    sites.write("plant-a", "tied", pa.table(rows))
    sql = "SELECT average(time_weight('linear', time, kw)), delta(counter_agg(time, n)) FROM tied"
    assert sites.query(sql)["rows"] == [[7, 2]]


@pytest.mark.parametrize(("kind", "base"), [("int64", 2**63 - 100), ("uint64", 2**64 - 100)])
def test_a_large_integer_counter_keeps_its_small_steps(sites, kind, base):
    steps = [(0, base), (30, base + 1), (90, base + 7), (100, 2), (110, 5)]
    write(sites, kind, *steps, kind=kind)
    sql = f"""SELECT delta(counter_agg(time, v)), num_resets(counter_agg(time, v)) FROM {kind}
              GROUP BY date_trunc('hour', time) ORDER BY date_trunc('hour', time)"""
    assert sites.query(sql)["rows"] == [[4, 0], [8, 1]]


def test_a_fall_of_one_in_a_large_counter_is_a_reset(sites):
    write(sites, "fell", (0, 2**60 + 1), (1, 2**60))
    assert sites.query("SELECT num_resets(counter_agg(time, v)) FROM fell")["rows"] == [[1]]


@pytest.mark.parametrize(
    ("on", "off", "sql"), [(True, False, "true"), (3, 0, "3"), (0.5, 1.0, ".5")]
)
def test_a_state_may_have_any_type(sites, on, off, sql):
    stream = f"state_{type(on).__name__}"
    write(sites, stream, (0, on), (10, off), (15, None), (30, on), (110, on))
    answer = sites.query(f"SELECT duration_in(state_agg(time, v), {sql}) FROM {stream}")
    assert (answer["columns"][0]["type"], answer["rows"]) == ("INTERVAL", [["01:30:00"]])


@pytest.mark.parametrize("bucket", [None, HOURLY], ids=["whole", "hourly"])
def test_time_in_every_state(sites, bucket):
    measures = {
        "epoch(duration_in(state_agg(time, status), status))": plain.seconds_covered("status"),
        "count(*)": plain.ordinary(len, "time"),
    }
    expected = check(sites, measures, ("machine", "status"), bucket, state="status")
    assert sites.shipped_rows <= len(expected)


def test_energy_in_every_state(sites):
    seconds = "epoch(duration_in(state_agg(time, status), status))"
    source = "readings WHERE status IS NOT NULL AND power IS NOT NULL"
    rows = [row for row in ROWS if None not in (row["status"], row["power"])]
    measures = ENERGY | {seconds: plain.seconds_covered("status")}
    check(sites, measures, ("status",), HOURLY, source, rows, state="status")


def test_another_filter_removes_readings_before_they_are_paired(sites):
    rows = [row for row in ROWS if (row["power"] or 0) > 400 and row["machine"] != "m3"]
    source = "readings WHERE power > 400 AND machine <> 'm3'"
    check(sites, every_function(), ("machine",), HOURLY, source, rows)


def test_a_column_that_is_no_tag_parts_the_series_once_it_is_grouped_by(sites):
    rows = [row for m in ("m1", "m2") for row in history(3, "plant-b", m, START, START + DAY)]
    sites.write("plant-b", "untagged", as_table(rows), seal=True)
    apart = check(sites, ENERGY, ("machine",), source="untagged", rows=rows, tags=())
    mixed = check(sites, ENERGY, source="untagged", rows=rows, tags=())
    assert mixed[()][0] < 0.7 * sum(energy for (energy,) in apart.values())

    joined = [row | {"model": ASSETS[row["machine"]][0]} for row in rows]
    check(sites, ENERGY, source="untagged JOIN assets USING (machine)", rows=joined)


def test_ordinary_aggregates_see_each_reading_once(sites):
    since, until = at("2026-03-28 07:13"), at("2026-03-30 01:40")
    source = f"readings WHERE time >= '{since}' AND time < '{until}'"
    measures = ENERGY | {
        "count(power)": plain.ordinary(len, "power"),
        "sum(parts)": plain.ordinary(sum, "parts"),
        "avg(power)": plain.mean("power"),
        "min(time)": plain.ordinary(min, "time"),
        "max(machine)": plain.ordinary(max, "machine"),
        "last(power, time)": plain.latest("power"),
        "sum(1)": lambda rows: len(rows) or None,
        "count(*) FILTER (WHERE power IS NULL)": lambda rows: sum(r["power"] is None for r in rows),
    }
    terms = {"since": since, "until": until}
    expected = check(sites, measures, ("_site", *TAGS), HOURLY, source, **terms)
    assert sites.shipped_rows <= len(expected)

    unsplit = {
        "median(power)": plain.ordinary(statistics.median, "power"),
        "count(DISTINCT status)": lambda rows: len({row["status"] for row in rows} - {None}),
    }
    for sql, measure in unsplit.items():
        check(sites, every_function() | {sql: measure}, ("machine",), HOURLY, source, **terms)


def with_assets(rows):
    for row in rows:
        model, scale = ASSETS.get(row["machine"], (None, None))
        scaled = None if None in (scale, row["power"]) else row["power"] * scale
        yield row | {"model": model, "scaled": scaled}


@pytest.mark.parametrize(
    ("source", "models"),
    [
        ("readings JOIN assets USING (machine)", {"large", "small"}),
        ("assets a JOIN readings r ON a.machine = r.machine WHERE a.scale > 1", {"large"}),
        ("readings LEFT JOIN assets USING (machine)", {"large", "small", None}),
    ],
)
def test_a_join_to_a_reference_table(sites, source, models):
    rows = [row for row in with_assets(ROWS) if row["model"] in models]
    check(sites, every_function(30 * MINUTE), ("model",), HOURLY, source, rows)
    by_key = plain.grouped(ROWS, list(ENERGY.values()), by=("machine",), buckets=HOURLY[1])
    assert sites.shipped_rows <= len(by_key)


def test_a_table_scales_the_result_and_not_the_readings(sites):
    source, energy = "readings JOIN assets USING (machine)", "integral(time_weight('linear', time"
    with pytest.raises(BadInput, match="Apply anything else to the result"):
        sites.query(f"SELECT {energy}, power * scale)) FROM {source}")
    answer = sites.query(
        f"""SELECT model, sum(e) FROM (SELECT model, {energy}, power)) * scale AS e FROM {source}
            GROUP BY model, scale) GROUP BY model"""
    )
    rows = [row for row in with_assets(ROWS) if row["model"]]
    scaled = [plain.integral("linear", "scaled")]
    assert_answer(answer["rows"], plain.grouped(rows, scaled, tags=TAGS, by=("model",)))


def test_through_a_subquery_that_filters_and_computes(sites):
    since = at("2026-03-29 03:07")
    rows = [
        row | {"watts": row["power"] and row["power"] * 1000} for row in ROWS if row["line"] == "x"
    ]
    source = f"""(SELECT time, machine, power * 1000 AS watts FROM readings
                  WHERE line = 'x' AND time >= '{since}') AS w"""
    measures = {"average(time_weight('linear', time, watts))": plain.average("linear", "watts")}
    expected = check(sites, measures, ("machine",), HOURLY, source, rows, since=since)
    assert sites.shipped_rows <= len(expected)


def test_an_outer_query_reads_the_structs(sites):
    answer = sites.query(
        """WITH hours AS (
               SELECT machine, time_bucket(INTERVAL 1 HOUR, time) AS hour,
                      time_weight('linear', time, power) AS w, counter_agg(time, parts) AS c
               FROM readings GROUP BY machine, hour)
           SELECT machine, hour, average(w), integral(w, 'hour'), delta(c), rate(c), num_resets(c)
           FROM hours"""
    )
    measures = [plain.average("linear", "power"), plain.integral("linear", "power", HOUR)]
    measures += [plain.delta("parts"), plain.rate("parts"), plain.num_resets("parts")]
    expected = plain.grouped(ROWS, measures, tags=TAGS, by=("machine",), buckets=HOURLY[1])
    assert_answer(answer["rows"], expected)
    assert sites.shipped_rows <= len(expected)


def test_the_parts_add_up_to_the_whole(sites):
    answer = sites.query(
        """SELECT sum(integral(w)), sum(delta(c)), sum(num_resets(c)) FROM (
               SELECT time_weight('linear', time, power) AS w, counter_agg(time, parts) AS c
               FROM readings GROUP BY time_bucket(INTERVAL 7 MINUTE, time))"""
    )
    measures = [*ENERGY.values(), plain.delta("parts"), plain.num_resets("parts")]
    assert_answer(answer["rows"], plain.grouped(ROWS, measures, tags=TAGS))


@pytest.mark.parametrize(
    ("key", "buckets", "name"),
    [
        ("time::DATE", Buckets(DAY), datetime.date),
        ("hour(date_trunc('hour', time))", Buckets(HOUR), lambda start: start.hour),
        (
            "time_bucket('2 hours', time) + INTERVAL 2 HOUR",
            Buckets(2 * HOUR),
            lambda s: s + 2 * HOUR,
        ),
        (
            "time_bucket(INTERVAL 1 DAY, time, 'Asia/Kolkata')",
            *(Buckets(DAY, "Asia/Kolkata"), lambda start: start),
        ),
        (
            "time_bucket(INTERVAL 1 HOUR, time, INTERVAL 20 MINUTE)",
            *(Buckets(HOUR, origin=datetime(2026, 1, 1, 0, 20)), lambda start: start),
        ),
    ],
    ids=["date", "hour-of-day", "end", "zone", "offset"],
)
def test_other_ways_to_write_a_bucket(sites, key, buckets, name):
    parts, expected = plain.grouped(ROWS, list(ENERGY.values()), tags=TAGS, buckets=buckets), {}
    for (start,), (energy,) in parts.items():
        expected[name(start),] = [expected.get((name(start),), [0.0])[0] + energy]
    sql = f"SELECT {key} AS k, {', '.join(ENERGY)} FROM readings GROUP BY k"
    assert_answer(sites.query(sql)["rows"], expected)


def test_having_order_and_limit(sites):
    (energy,) = ENERGY
    answer = sites.query(
        f"""SELECT machine FROM readings GROUP BY machine
            HAVING num_resets(counter_agg(time, parts)) > 0 AND machine <> 'm1'
            ORDER BY {energy} DESC LIMIT 2"""
    )
    totals = plain.grouped(ROWS, [ENERGY[energy]], tags=TAGS, by=("machine",))
    ranked = sorted(totals.keys() - {("m1",)}, key=totals.get, reverse=True)
    assert answer["rows"] == [list(key) for key in ranked[:2]]


@pytest.mark.parametrize("since", [None, "2026-03-30 11:30"])
@pytest.mark.parametrize("by", [("machine",), ("_site", *TAGS), ()], ids=["tag", "series", "all"])
def test_last_skips_nulls_and_follows_overwrites(sites, by, since):
    measures = {f"last({name}, time)": plain.latest(name) for name in ("power", "parts", "status")}
    measures["max(time)"] = plain.ordinary(max, "time")
    source = f"readings WHERE time >= '{since}'" if since else "readings"
    expected = check(sites, measures, by, source=source, since=since and at(since))
    assert sites.shipped_rows <= len(expected)


def test_first_and_last_in_buckets(sites):
    measures = {
        "first(power, time)": plain.latest("power", min),
        "last(status, time)": plain.latest("status"),
    }
    expected = check(sites, measures, ("_site", *TAGS), HOURLY)
    assert sites.shipped_rows <= len(expected)


def test_a_wrong_clock_is_refused_with_the_limit_until_it_is_left_out(sites):
    write(sites, "clock", (-56 * 365 * 1440, 1), (0, 1), (30, 4))
    sql = f"SELECT delta(counter_agg(time, v{{}})) FROM clock {{}} GROUP BY {HOURLY[0]} ORDER BY 1"
    with pytest.raises(BadInput, match=r"100,000.*max_gap"):
        sites.query(sql.format("", ""))
    assert sites.query(sql.format(", max_gap => INTERVAL 1 DAY", ""))["rows"] == [[3], [None]]
    assert sites.query(sql.format("", "WHERE time >= '2026-01-01'"))["rows"] == [[3]]


def test_an_interval_may_cross_as_many_buckets_as_the_limit(sites):
    write(sites, "longest", (0, 0), (100_000 - 0.5, 7))
    write(sites, "too_long", (0, 0), (100_002, 7))
    sql = """SELECT count(*), sum(d) FROM (SELECT delta(counter_agg(time, v)) AS d FROM {}
             GROUP BY time_bucket(INTERVAL 1 MINUTE, time))"""
    assert sites.query(sql.format("longest"))["rows"] == [[100_000, pytest.approx(7)]]
    with pytest.raises(BadInput, match="100,000"):
        sites.query(sql.format("too_long"))


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("SELECT average(time_weight('cubic', time, power)) FROM readings", "linear.*locf"),
        ("SELECT average(time_weight(time, power)) FROM readings", "time_weight"),
        ("SELECT integral(time_weight('locf', time, power), 'week') FROM readings", "hour"),
        ("SELECT state_agg(time, status) FROM readings", "duration_in"),
        ("SELECT delta(counter_agg(time, parts, max_gap => 'soon')) FROM readings", "max_gap|soon"),
        ("SELECT delta(counter_agg(time, parts, gap => INTERVAL 1 DAY)) FROM readings", "max_gap"),
        ("SELECT delta(counter_agg(time, status)) FROM readings", "status|VARCHAR|running|idle"),
        ("SELECT delta(counter_agg(time, parts)) FROM readings GROUP BY hour(time)", "time_bucket"),
        (
            "SELECT delta(counter_agg(time, a.parts)) FROM readings a JOIN readings USING (time)",
            "one stream",
        ),
        (
            "SELECT delta(counter_agg(time, parts)) FROM (FROM readings UNION ALL FROM readings)",
            "one stream",
        ),
        ("SELECT delta(counter_agg(time, parts)) FROM (FROM readings LIMIT 9)", "one stream"),
    ],
)
def test_a_refusal_names_its_cause(sites, sql, cause):
    with pytest.raises(BadInput, match=cause) as refusal:
        sites.query(sql)
    assert "__narrows" not in refusal.value.detail
