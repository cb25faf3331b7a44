"""The native formats through a real site. tests/narrows/formats/rows has their details."""

import pyarrow as pa
import pytest

from tests.narrows.formats.rows.bodies import CSV, JSON, NDJSON, ipc, parquet

TABLE = pa.table({"time": pa.array([1001], pa.timestamp("ns")), "pump": [7], "v": [2**63 - 1]})
ROW = '{"time": "1970-01-01T00:00:00.000001001Z", "pump": 7, "v": 9223372036854775807}'


def post(stream, body, content_type):
    url = f"{stream.site.url}/v1/streams/{stream.name}/rows?tags=pump"
    return stream.site.http.post(url, content=body, headers={"content-type": content_type})


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        ("time;pump;v\r\n0,000001001;7;9223372036854775807", CSV),
        (f"[{ROW}]", JSON),
        (ROW, NDJSON),
        ipc(TABLE),
        parquet(TABLE),
    ],
    ids=["csv", "json", "ndjson", "arrow", "parquet"],
)
def test_every_format_stores_the_same_row(stream, body, content_type):
    assert post(stream, body, content_type).json()["rows"] == 1
    assert stream.select("epoch_us(time), _nanos, pump, v") == [[1, 1, "7", 2**63 - 1]]


def test_a_malformed_body_is_named_and_stores_nothing(stream):
    post(stream, "pump,v\na,1\n", CSV).raise_for_status()
    problem = post(stream, "pump,v\na,2\na,high\n", CSV).json()
    assert (problem["status"], problem["line"], problem["column"]) == (400, 3, "v")
    assert stream.values() == [1]
