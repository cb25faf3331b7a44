import json
import math

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from narrows.formats.rows import text
from narrows.model.errors import TooLarge
from tests.narrows.formats.rows.bodies import (
    ARRIVAL_NS,
    JSON,
    NDJSON,
    decode,
    fields,
    place,
    refusal,
    schema,
    times_ns,
    typed,
)

objects = st.fixed_dictionaries(
    {"time": st.integers(10**18, 2 * 10**18)},
    optional={
        "n": st.integers(-(2**63), 2**63 - 1),
        "u": st.integers(0, 2**64 - 1),
        "x": st.floats(allow_nan=False) | st.integers(-1000, 1000),
        's"{': st.text('{}[]":,\\\né😀'),
        "b": st.booleans(),
    },
)
LAYOUTS = [
    json.dumps,
    lambda rows: json.dumps(rows, indent=1, ensure_ascii=False),
    lambda rows: "\r\n\r\n".join(map(json.dumps, rows)),
    lambda rows: "".join(json.dumps(row, indent=1) for row in rows),
]


@given(
    st.lists(objects, min_size=1, max_size=8),
    st.sampled_from(LAYOUTS),
    st.sampled_from([7, 1 << 20]),
)
def test_what_the_json_module_writes_is_read_back(rows, layout, block_bytes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK_BYTES", block_bytes)
        table = decode(layout(rows), JSON).table
    assert times_ns(table) == [row["time"] for row in rows]
    names = {name for row in rows for name in row} - {"time"}
    assert fields(table) == {name: [row.get(name) for row in rows] for name in names}


def test_one_object_and_none():
    batch = decode('{"at": "2024-01-01T00:00:00Z", "n": "7", "gone": null, "x": NaN}', JSON)
    assert times_ns(batch.table) == [ARRIVAL_NS]
    assert batch.table.column_names == ["time", "at", "n", "x"]
    assert [typed(batch, name)[0] for name in ("at", "n")] == ["VARCHAR", "VARCHAR"]
    assert math.isnan(batch.table["x"][0].as_py())
    assert len(decode(" [ ] ", JSON).table) == 0


def test_times_and_tags_keep_their_digits():
    body = '[{"Time": 1700000000.123456789, "id": 1.50}, {"Time": "1970-01-01", "id": 7}]'
    batch = decode(body, JSON, tags=["id"])
    assert times_ns(batch.table) == [1_700_000_000_123_456_789, 0]
    assert (batch.tags, fields(batch.table)) == (("id",), {"id": ["1.50", "7"]})


@pytest.mark.parametrize("block_bytes", [5, 1 << 20])
@pytest.mark.parametrize(
    ("body", "line", "column", "cause"),
    [
        ('{"a":1}\n\n{"a":\n{"a":2}\n', 3, 6, "expecting value"),
        ('{"a":1}\n{"a":2', 2, 7, "expecting"),
        ('[{"a":1},\n {"a":2} {"a":3}]', 2, 10, "expecting"),
        ('[{"a":1}', 1, 9, "expecting"),
        ('[{"a":1}] x', 1, 10, "follows the array"),
        ('{"a":1}\n7\n', 2, 1, "not an object"),
        ('{"a":1}\n{"a":1e999}', 2, 6, "too large"),
        ('{"a":1}\n{"a":"1"}', 2, "a", "on line 1"),
        ('{"a":1.5}\n{"a":true}', 2, "a", "on line 1"),
        ('{"a":0.5}\n{"a":9007199254740993}', 2, "a", "lose digits"),
        ('{"a":1}\n{"a":18446744073709551617}', 2, "a", "lose digits"),
        ('{"a":1}\n{"a":{"b":1}}', 2, "a", "Flatten"),
        ('{"a":1}\n{"a":1,"a":2}', 2, "a", "twice"),
        ('{"a":1}\n{"A":1}', None, "A", "only in case"),
        ('{"time":1}\n{"a":1}', 2, "time", "Give every row a time"),
        ('{"time":true}', 1, "time", "not a time"),
        ('{"a":"\\ud800"}', 1, "a", "surrogate"),
        ('{"\\ud800":1}', None, "\\ud800", "surrogate"),
    ],
)
def test_a_fault_is_named_wherever_blocks_end(monkeypatch, block_bytes, body, line, column, cause):
    monkeypatch.setattr(text, "BLOCK_BYTES", block_bytes)
    error = refusal(body, NDJSON)
    assert place(error) == (line, column)
    assert cause in orjson.loads(orjson.dumps(error.problem()))["detail"]


@pytest.mark.parametrize(
    "body", ["[1]", '[[{"a":1}]]', '[{"a":1},null,{"a":1}]', "null", "[" * 5000]
)
def test_rows_must_be_objects(body):
    assert refusal(body, JSON).facts["line"] == 1


def test_a_string_in_a_column_of_numbers_is_named():
    assert place(refusal('\n{"a":"7"}', JSON, known=schema(a="DOUBLE"))) == (2, "a")


def test_sparse_objects_count_as_the_table_they_make():
    body = json.dumps([{f"c{at}": 1} for at in range(500)])
    assert isinstance(refusal(body, JSON, max_bytes=10 * len(body)), TooLarge)
