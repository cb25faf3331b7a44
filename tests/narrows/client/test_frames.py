"""Frames on their way to a site, and back."""

import warnings
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

from narrows.client import BadInput, IncompleteAnswer, Unavailable
from tests.support.live import eventually

NOON = datetime(2025, 1, 1, 12)
NOON_S = 1_735_732_800


def test_a_pandas_frame_comes_back_as_it_went(client, stream):
    times = pd.date_range(NOON, periods=3, freq="s", tz="Asia/Kolkata", name="when", unit="us")
    frame = pd.DataFrame(
        {
            "pump": pd.Categorical(["a", None, "水"], ["unused", "a", "水"]),
            "gear": pd.Categorical([1, 2, None]),
            "count": pd.array([2**63 - 1, None, -1], "Int64"),
            "large": pd.array([2**64 - 1, None, 0], "UInt64"),
            "on": pd.array([True, None, False], "boolean"),
            "flow": [1.5, np.nan, -np.inf],
            "note": ["", None, "007"],
            7: np.arange(3, dtype=np.int8),
        },
        times,
    )
    assert client.write(stream, frame, tags=["pump"], identity="series")["rows"] == 3
    back = client.sql(f"SELECT * EXCLUDE (_site) FROM {stream} ORDER BY time").to_pandas()
    expected = frame.rename(columns=str).astype({"pump": "str", "gear": "Int64", "7": "Int64"})
    expected = expected.tz_convert("UTC").rename_axis("time").reset_index()
    pd.testing.assert_frame_equal(back, expected, check_like=True)
    assert client.query(f"SELECT count(flow) FROM {stream}")["rows"] == [[2]]


def test_a_polars_frame_comes_back_as_it_went(client, stream):
    frame = pl.DataFrame(
        {
            "time": [NOON.replace(second=n, tzinfo=UTC) for n in range(3)],
            "pump": pl.Series(["a", None, "longer than twelve bytes"], dtype=pl.Categorical),
            "mode": pl.Series(["on", "off", None], dtype=pl.Enum(["on", "off"])),
            "flow": [float("nan"), None, 1.5],
            "count": [2**63 - 1, None, 0],
            "note": ["longer than twelve bytes", "", None],
        }
    )
    client.write(stream, frame, tags="pump")
    back = client.sql(f"SELECT * EXCLUDE (_site) FROM {stream} ORDER BY time").to_polars()
    expected = frame.cast({"pump": pl.String, "mode": pl.String})
    assert_frame_equal(back, expected, check_column_order=False)


def test_an_answer_can_be_written_as_any_arrow_source_can(client, stream, select):
    table = pa.table({"time": [NOON], "v": [float("nan")]})
    answer = client.sql("SELECT $t AS time, 'NaN'::DOUBLE AS v", {"t": NOON})
    for source in (table, table.to_batches()[0], table.to_reader(), answer):
        client.write(stream, source)
    assert select("epoch(time), v") == [[NOON_S, "NaN"]] * 4
    assert client.write(stream, table[:0]) == {"rows": 0, "duplicate": False, "position": None}
    assert client.write(stream, pd.DataFrame())["rows"] == 0


@pytest.mark.parametrize(
    ("frame", "options", "offset_s"),
    [
        (pd.DataFrame({"v": [1]}, [NOON]), {}, 0),
        (pd.DataFrame({"v": [1]}, [NOON]), {"timezone": "Europe/Berlin"}, -3600),
        (pd.DataFrame({"v": [1]}, [NOON.replace(tzinfo=UTC)]), {"timezone": "Asia/Tokyo"}, 0),
        (pd.DataFrame({"v": [1], "at": [NOON]}).set_index(["v", "at"]), {}, 0),
        (pd.DataFrame({"v": [1], "at": [NOON]}).set_index("at", drop=False), {}, 0),
        (pd.DataFrame({"v": [1], "Time": [NOON]}, [41]), {}, 0),
        (pd.DataFrame({"v": [1], "at": [NOON_S * 1000]}), {"time": "at", "precision": "ms"}, 0),
        (pl.DataFrame({"v": [1], "day": [date(2025, 1, 1)]}), {"time": "day"}, -12 * 3600),
    ],
)
def test_where_the_time_comes_from(client, stream, select, frame, options, offset_s):
    client.write(stream, frame, **options)
    assert select("* EXCLUDE (_site) REPLACE (epoch(time) AS time)") == [[NOON_S + offset_s, 1]]


def test_nanoseconds_are_kept(client, stream, select):
    client.write(stream, pd.DataFrame({"v": [1]}, pd.to_datetime([1_000_000_789])))
    assert select("epoch_us(time), _nanos") == [[1_000_000, 789]]


@pytest.mark.parametrize(
    ("frame", "options", "words"),
    [
        (pd.DataFrame({"at": [NOON], "v": [1]}), {}, "as in time='at'"),
        (pd.DataFrame({"v": [1]}), {"time": "at"}, "no column 'at'"),
        (pd.DataFrame({"at": [NOON], "time": [1]}), {"time": "at"}, "there is a 'time' too"),
        (pd.DataFrame({"time": [1]}, [NOON]), {}, "index and a column"),
        (pd.DataFrame({"v": [1]}, ["a"]), {}, "has no name"),
        (pd.DataFrame({"v": [1, "a"]}), {}, "column 'v' cannot be written"),
        (pd.DataFrame({"v": [2**70]}), {}, "column 'v' cannot be written"),
        (pd.DataFrame([[1, 2]], columns=["v", "v"]), {}, "'v'"),
        (pd.DataFrame({"v": [1]}, pd.DatetimeIndex([None])), {}, "time"),
        (pd.DataFrame({"v": [1]}, pd.period_range(NOON, periods=1, name="time")), {}, "period"),
        (pd.DataFrame({"v": [1]}, [NOON]), {"timezone": "Mars/Base"}, "Check the zone"),
        (pl.DataFrame({"time": [datetime(2024, 10, 27, 2, 30)]}), {"timezone": "CET"}, "ambiguous"),
        (pl.DataFrame({"v": [[1]]}), {}, "Flatten"),
        (pl.Series([1]), {}, "to_frame"),
    ],
)
def test_a_frame_that_would_be_misread_is_refused(client, stream, exists, frame, options, words):
    with pytest.raises(BadInput, match=words):
        client.write(stream, frame, **options)
    assert not exists()


def noise(rows):
    return pa.table({"n": np.arange(rows), "v": np.random.default_rng(0).random(rows)})


def test_a_frame_past_the_sites_limit_goes_in_parts_and_only_once(client, stream, select):
    words = pd.Categorical(np.random.default_rng(0).random(100_000).astype(str))
    frame = noise(100_000).to_pandas().assign(word=words)
    first, again = (client.write(stream, frame, idempotency_key="k" * 256) for _ in range(2))
    assert (first["rows"], first["duplicate"]) == (100_000, False)
    assert again == first | {"duplicate": True}
    assert select("count(*), count(DISTINCT n), count(DISTINCT word)") == [[100_000] * 3]
    with pytest.raises(BadInput, match="used for a different body"):
        client.write(stream, frame[1:], idempotency_key="k" * 256)
    with pytest.raises(BadInput, match="larger than the limit"):
        client.write(stream, pa.table({"word": ["".join(words)]}))


@pytest.mark.parametrize("fault", [ValueError, OSError])
def test_a_reader_is_sent_as_it_is_read_and_a_fault_says_how_far(
    client, stream, select, monkeypatch, fault
):
    monkeypatch.setattr("narrows.client._client.PART_BYTES", 16_000)
    table = noise(3000)

    def batches():
        yield from table.to_batches(100)
        assert select("count(*)") == [[2000]]
        raise fault("the file ends early")

    with pytest.raises((BadInput, ValueError), match="the file ends early") as caught:
        client.write(stream, pa.RecordBatchReader.from_batches(table.schema, batches()))
    assert "The first 2000 rows are stored" in caught.value.__notes__[0]
    assert "idempotency_key" in caught.value.__notes__[1]
    assert select("count(*), max(n)") == [[2000, 1999]]


def test_sums_and_intervals_get_everyday_types_unless_that_changes_them(client):
    answer = client.sql(
        """SELECT sum(n) AS total, sum(n + 4611686018427387904) AS huge,
                  if(k, INTERVAL '-1 day 1 microsecond', NULL) AS span
           FROM (VALUES (true, 1), (true, 2), (false, NULL)) t(k, n) GROUP BY k ORDER BY k"""
    )
    span = timedelta(days=-1, microseconds=1)
    expected = [
        dict.fromkeys(answer.columns),
        {"total": 3, "huge": Decimal(2**63 + 3), "span": span},
    ]
    assert answer.to_dicts() == answer.to_polars().to_dicts() == expected
    assert list(map(str, answer.to_pandas().dtypes)) == ["Int64", "object", "timedelta64[us]"]
    assert answer.to_arrow()["total"].type == pa.decimal128(38, 0)
    assert len(client.sql("SELECT INTERVAL 1 DAY AS span WHERE false").to_polars()) == 0
    with pytest.raises(BadInput, match="have months"):
        client.sql("SELECT INTERVAL 1 MONTH AS span").to_polars()
    for convert in ("to_polars", "to_dicts"):
        with pytest.raises(BadInput, match="two columns named 'a'"):
            getattr(client.sql("SELECT 1 AS a, 2 AS a"), convert)()


def test_any_answer_can_be_shown(client):
    answer = client.sql(
        "SELECT 'infinity'::TIMESTAMPTZ AS t, NULL AS n, chr(27) || repeat('x', 999) AS s, "
        "[1] AS l FROM range(1000)"
    )
    assert repr(answer).splitlines()[-1] == "1,000 rows, 4 columns; only the first are shown"
    assert "\x1b" not in repr(answer) and len(answer._repr_html_()) < 3000
    assert "\n0:01:30\n" in repr(client.sql("SELECT INTERVAL 90 SECONDS"))
    assert repr(client.sql("SELECT 1 AS a WHERE false")) == "a\n0 rows, 1 column"


def test_a_partial_or_approximate_answer_cannot_go_unnoticed(fleet):
    cloud = fleet.start("cloud")
    plant = fleet.start("<b>plant", parent=cloud)
    for site in (cloud, plant):
        site.client.write("m", noise(1000))
    with warnings.catch_warnings(action="error"):
        whole = cloud.client.sql("SELECT count(*) AS n FROM m", allow_partial=True)
    assert (whole.to_dicts(), whole.caveats, whole.exact) == ([{"n": 2000}], [], True)
    assert whole.stats.link_bytes == whole.stats.link_bytes_by_site["<b>plant"] > 0

    with pytest.warns(IncompleteAnswer, match="Approximate: from a sketch"):
        rough = cloud.client.sql("SELECT approx_count_distinct(v) FROM m", max_error=0.1)
    assert (rough.exact, rough.sources[0]["source"]) == (False, "sketch")

    plant.kill()
    eventually(lambda: not cloud.client.sites()[0]["connected"])
    with pytest.raises(Unavailable, match="allow_partial"):
        cloud.client.sql("FROM m")
    with warnings.catch_warnings(record=True, action="default") as told:
        for _ in range(2):
            partial = cloud.client.sql("FROM m", allow_partial=True)
    assert [(one.category, one.filename) for one in told] == [(IncompleteAnswer, __file__)] * 2
    assert (partial.missing_sites, partial.complete_until) == (("<b>plant",), {"<b>plant": None})
    assert repr(partial).startswith("Partial: <b>plant is out of reach")
    assert "Partial: &lt;b&gt;plant" in partial._repr_html_()
    assert partial.to_pandas().attrs["caveats"] == partial.caveats


@pytest.mark.parametrize("time", ["2025-01-01 13:00:00", date(2025, 1, 2)], ids=["text", "date"])
@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
def test_a_zone_applies_to_text_and_dates_too(client, stream, library, time):
    client.write(stream, library.DataFrame({"time": [time], "v": [1]}), timezone="Europe/Berlin")
    hours = 0 if isinstance(time, str) else 11
    assert client.query(f"SELECT epoch(time) FROM {stream}")["rows"] == [[NOON_S + hours * 3600]]


@pytest.mark.parametrize(
    ("frame", "options", "remedy"),
    [
        ({"time": ["01.02.2025 08:00"]}, {"timezone": "Europe/Berlin"}, "one of times"),
        ({"ts": ["01.02.2025 08:00", "01.02.2025 09:00"]}, {}, "time='ts'"),
        ({"time": [date(2025, 1, 1), NOON]}, {}, "mixes"),
        ({"time": [NOON, 5]}, {}, "mixes"),
        ({"time": [NOON], "_site": ["a"]}, {}, "Drop that column"),
    ],
)
def test_times_that_would_be_stored_wrongly_are_refused(client, stream, frame, options, remedy):
    with pytest.raises(BadInput, match=remedy):
        client.write(stream, pd.DataFrame(frame), **options)


def test_times_as_objects_keep_their_nanoseconds_and_numpys_nat_is_null(client, stream):
    times = pd.Series([pd.Timestamp(NOON_S * 10**9 + nanos) for nanos in (1, 2)], dtype=object)
    client.write(stream, pd.DataFrame({"time": times, "v": 1}), identity="series")
    client.write(stream, [{"time": NOON, "v": np.datetime64("NaT", "ns")}])
    found = client.query(f"SELECT _nanos, v FROM {stream} ORDER BY 1")["rows"]
    assert found == [[0, None], [1, 1], [2, 1]]


def test_a_reader_that_fails_raises_its_own_error_with_the_key(client, stream):
    batch = pa.record_batch({"v": [1]})

    def batches():
        yield batch
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt, match="idempotency_key='mine'"):
        reader = pa.RecordBatchReader.from_batches(batch.schema, batches())
        client.write(stream, reader, idempotency_key="mine")
