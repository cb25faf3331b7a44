import contextlib
import random
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from narrows.model.errors import BadInput, TooLarge
from tests.narrows.formats.rows.bodies import (
    decode,
    ipc,
    parquet,
    place,
    refusal,
    schema,
    times_ns,
    typed,
)

# It must outlive every buffer that it gave out.
METERED = pa.proxy_memory_pool(pa.default_memory_pool())
WRITERS = {
    "stream": lambda table: ipc(table, compression="zstd"),
    "file": lambda table: ipc(table, pa.ipc.new_file, "lz4"),
    "parquet": parquet,
}


@pytest.fixture(params=WRITERS)
def write(request):
    return lambda **columns: WRITERS[request.param](pa.table(columns))


@pytest.mark.parametrize(
    ("array", "kind", "values"),
    [
        (pa.array([-1, None], pa.int8()), "BIGINT", [-1, None]),
        (pa.array([2**32 - 1], pa.uint32()), "BIGINT", [2**32 - 1]),
        (pa.array([1], pa.uint64()), "UBIGINT", [1]),
        (pa.array([0.5], pa.float32()), "DOUBLE", [0.5]),
        (pa.array([Decimal("12.10"), None]), "DOUBLE", [12.1, None]),
        (pa.array([Decimal(2**64 - 1)]), "UBIGINT", [2**64 - 1]),
        (pa.array(["7", None, "7"]).dictionary_encode(), "VARCHAR", ["7", None, "7"]),
        (pa.array([""], pa.large_string()), "VARCHAR", [""]),
        (pa.array(["x" * 20, None], pa.string_view()), "VARCHAR", ["x" * 20, None]),
        (pa.array([None, date(1, 1, 1)]), "TIMESTAMPTZ", [None, datetime(1, 1, 1, tzinfo=UTC)]),
        (pa.array([None], pa.float64()), "DOUBLE", [None]),
    ],
)
def test_types_map_where_nothing_is_lost(write, array, kind, values):
    batch = decode(*write(v=array, untyped=pa.nulls(len(array))))
    assert batch.table.column_names == ["time", "v"]
    assert typed(batch, "v") == (kind, values)


def test_nanoseconds_are_kept(write):
    stamps = pa.array([-1, 1001], pa.timestamp("ns", "Asia/Tokyo"))
    assert times_ns(decode(*write(time=stamps)).table) == [-1, 1001]
    micros = pa.array([1, 2], pa.timestamp("us"))
    assert times_ns(decode(*write(time=micros, _nanos=[0, 999])).table) == [1000, 2999]
    assert decode(*write(time=micros, _nanos=[0, 0])).table.column_names == ["time"]


@pytest.mark.parametrize(
    ("columns", "row", "column"),
    [
        ({"v": [[1]]}, None, "v"),
        ({"v": [b"x"]}, None, "v"),
        ({"v": [Decimal("0.5"), Decimal("0.12345678901234567891")]}, 2, "v"),
        ({"v": pa.array([0, 1], pa.timestamp("ns"))}, 2, "v"),
        ({"time": [1, None]}, 2, "time"),
        ({"time": [1.5, float("nan")]}, 2, "time"),
        ({"time": pa.array([2**62], pa.timestamp("ms"))}, 1, "time"),
        ({"time": [1, 2], "_nanos": [1, 1000]}, 2, "_nanos"),
        ({"_nanos": [1]}, None, "_nanos"),
        ({"v": [1], "V": [1]}, None, "V"),
        ({"x": [1, 2**53 + 1]}, 2, "x"),
    ],
)
def test_a_fault_is_named(write, columns, row, column):
    assert place(refusal(*write(**columns), known=schema(x="DOUBLE"))) == (row, column)


def test_text_that_is_not_utf8_is_refused():
    body, kind = ipc(pa.table({"v": ["hello"]}))
    assert "valid" in refusal(body.replace(b"hello", b"hell\xff"), kind).detail


def test_damage_never_gets_past_bad_input(write):
    body, kind = write(time=[1, 2], s=pa.array(["a", "b"]).dictionary_encode(), x=[0.5, None])
    for size in range(1, len(body) - 8, 41):
        with contextlib.suppress(BadInput):  # A stream may end after any whole message.
            assert len(decode(body[:size], kind).table) == 0
    chance = random.Random(1)
    for _ in range(300):
        damaged = bytearray(body)
        damaged[chance.randrange(len(body))] = chance.randrange(256)
        with contextlib.suppress(BadInput):
            decode(bytes(damaged), kind, max_bytes=1 << 20).table.validate(full=True)


def long_texts():
    return pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int8()), 4000), ["x" * 10_000])


@pytest.mark.parametrize(
    "make",
    [
        lambda: ipc(pa.table({"v": ["x" * 40_000_000]}), compression="zstd"),
        lambda: ipc(pa.table({"v": ["x" * 40_000_000]}), pa.ipc.new_file, "zstd"),
        lambda: ipc(pa.table({"v": pa.nulls(5_000_000)})),
        lambda: ipc(pa.table({"v": long_texts()})),
        lambda: parquet(pa.table({"v": pa.repeat(0, 5_000_000)})),
        lambda: parquet(pa.table({"v": long_texts()}), store_schema=False),
        lambda: parquet(
            pa.table({"v": pa.repeat("x" * 10_000, 4000)}),
            use_dictionary=False,
            column_encoding="DELTA_BYTE_ARRAY",
        ),
    ],
)
def test_a_body_that_expands_is_refused_before_the_memory_is_spent(make):
    body, kind = make()
    usual = pa.default_memory_pool()
    pa.set_memory_pool(METERED)
    try:
        assert isinstance(refusal(body, kind, max_bytes=1 << 20), TooLarge)
    finally:
        pa.set_memory_pool(usual)
    assert METERED.max_memory() < 20_000_000
