"""Writing dicts, line protocol and reference tables."""

from datetime import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from narrows.client import BadInput


def test_refused_lines_are_plain_bad_input(client):
    for lines in ("x y", "x v=\ud800"):
        with pytest.raises(BadInput) as caught:
            client.write_lines(lines)
        assert type(caught.value) is BadInput


def test_a_write_returns_its_answer_under_any_printable_key(client, stream, select):
    first, again, other = (client.write(stream, [{"v": 1}], idempotency_key=key) for key in "üü水")
    assert (first["rows"], first["duplicate"]) == (1, False)
    assert again == first | {"duplicate": True}
    assert other["position"] != first["position"]
    assert select("v") == [[1], [1]]


def test_decimals_numpy_and_naive_datetimes_are_values(client, stream, select):
    row = {"time": datetime(2024, 1, 1, 12), "v": Decimal("1.25"), "n": np.int64(3)}
    client.write(stream, [row])
    client.write(stream, iter([{"time": 20240313}]), precision="s")
    assert select("epoch(time), v, n") == [[20240313, None, None], [1704110400, 1.25, 3]]


def test_infinities_are_kept_and_the_marks_of_a_gap_are_null(client, stream, select):
    values = [float("inf"), np.float32("-inf"), float("nan"), None, pd.NA, pd.NaT]
    client.write(stream, [{"n": n, "v": value} for n, value in enumerate(values)])
    assert [value for _, value in select("n, v")] == ["Infinity", "-Infinity", *[None] * 4]


def test_tags_and_identity(client, stream, select):
    rows = [{"time": 1, "pump": pump, "v": v} for v, pump in enumerate("aab")]
    client.write(stream, rows, tags="pump", identity="series")
    assert select("pump, v") == [["a", 1], ["b", 2]]


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        ([{"v": object()}], {}),
        ([{1: 1}], {}),
        ([{"v": 2**70}], {}),
        ([{"v": 10**400, "w": None}], {}),
        ([[1, None]], {}),
        ({"v": [1]}, {}),
        (pl.LazyFrame({"v": [1]}), {}),
        ([{"v": 1}], {"idempotency_key": "a\nb"}),
        ([{"v": 1}], {"idempotency_key": " a"}),
        ([{"v": 1}], {"idempotency_key": "水" * 100}),
        ([{"at": 1}], {"time": "at"}),
    ],
)
def test_what_cannot_be_sent_is_bad_input(client, stream, exists, rows, options):
    with pytest.raises(BadInput):
        client.write(stream, rows, **options)
    assert not exists()


def test_reference_tables(client):
    name, sql = "../a.b/c", 'SELECT pump, epoch(fitted) FROM "../a.b/c"'
    frame = pd.DataFrame({"fitted": [datetime(1970, 1, 1, 1)]}, pd.Index(["007"], name="pump"))
    assert client.put_table(name, frame, hand_down=True, timezone="Etc/GMT-1")["hand_down"]
    assert client.query(sql)["rows"] == [["007", 0]]
    client.put_table(name, pl.from_pandas(frame.reset_index()).clear())
    assert client.query(sql)["rows"] == []
    client.put_table(name, [{"pump": "a"}, {"pump": "b"}])
    assert [one["rows"] for one in client.tables() if one["table"] == name] == [2]
    for _ in range(2):
        client.delete_table(name)
    assert name not in [one["table"] for one in client.tables()]
