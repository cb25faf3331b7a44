import random
import tracemalloc
import zlib
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from narrows.formats.parts import join_parts, split_parts
from narrows.formats.wire import Allowance, decode_table, encode_table
from narrows.formats.wire.framing import blob, varint
from narrows.model.errors import NarrowsError
from narrows_loadgen.plant import FIELDS, Plant

WORDS = pa.dictionary(pa.int32(), pa.string())
CHOICES = {
    pa.null(): [None],
    pa.int8(): [-128, 5],
    pa.uint8(): [255, 0],
    pa.int16(): [0, 999],
    pa.uint32(): [2**32 - 1, 7],
    pa.int64(): [-(2**63), 2**63 - 1, 0],
    pa.uint64(): [2**64 - 1, 0],
    pa.float32(): [0.5, -1e30],
    pa.bool_(): [True, False],
    pa.string(): ["", "a", "炉\0"],
    pa.large_string(): ["", "b"],
    WORDS: ["", "x", "y"],
    pa.dictionary(pa.uint8(), pa.string()): ["an", "enum"],
    pa.timestamp("us", "UTC"): [-62_135_596_800_000_000, 0, 1],
    pa.timestamp("ms"): [0, 1000],
    pa.timestamp("us", "Asia/Tokyo"): [5, 7],
    pa.date32(): [0, 20_000],
    pa.time64("us"): [0, 86_399_999_999],
    pa.month_day_nano_interval(): [(1, 2, 3000), (0, -1, 0)],
    pa.decimal128(38, 0): [Decimal(10**37), Decimal(-1), Decimal(2**63), Decimal(-(2**64))],
    pa.decimal128(9, 2): [Decimal("-0.01"), Decimal("12.50")],
    pa.binary(): [b"\xff", b""],
    pa.list_(pa.int32()): [[], [1, None]],
    pa.struct({"arg": pa.string(), "val": pa.float64()}): [{"arg": "a", "val": 1}, {"val": 2}],
    pa.struct({"a": pa.struct({"b": pa.binary()})}): [{"a": {"b": b"x"}}, {"a": {}}, {}],
}


def every_type(rows, nulls):
    pick = random.Random(rows)

    def chunk(kind):
        values = [
            None if pick.random() < nulls else pick.choice(CHOICES[kind]) for _ in range(rows)
        ]
        return pa.array(values, kind)

    return pa.table({str(k): pa.chunked_array([chunk(k), chunk(k)])[1:] for k in CHOICES})


def bits(table):
    """Arrow holds NaN unequal to itself, and -0.0 equal to 0.0."""
    floats = [pa.types.is_floating(kind) for kind in table.schema.types]
    return [
        column.combine_chunks().view(f"int{column.type.bit_width}") if is_float else column
        for column, is_float in zip(table.columns, floats, strict=True)
    ]


def assert_comes_back(table):
    payload = encode_table(table)
    decoded = decode_table(payload)
    assert decoded.schema == table.schema
    assert bits(decoded) == bits(table)
    assert encode_table(decoded) == payload
    return payload


@pytest.mark.parametrize("rows", [0, 1, 20, 1500])
@pytest.mark.parametrize("nulls", [0, 0.3, 1])
def test_every_type_comes_back_as_it_went(rows, nulls):
    table = every_type(rows, nulls)
    payload = encode_table(table)
    decoded = decode_table(payload)
    assert decoded.schema == table.schema
    assert decoded.to_pylist() == table.to_pylist()
    assert encode_table(decoded) == payload


def shaped(pick, shape, rows):
    """64-bit patterns, in each shape for which the encoder has a method."""
    walk = pick.integers(-9, 10, rows).cumsum() + pick.integers(-(10**6), 10**6)
    decimals = walk / 10.0 ** pick.integers(0, 12)
    return {
        "noise": pick.integers(-(2**63), 2**63, rows),
        "walk": walk * pick.integers(1, 2**40),
        "scattered": pick.integers(0, 2 ** pick.integers(1, 63), rows) - pick.integers(0, 2**62),
        "runs": np.sort(pick.integers(0, rows // 5 + 1, rows)),
        "long runs": np.arange(rows) // 100 % 3,
        "decimals": decimals,
        "sums": decimals + 0.1 + 0.2,
        "singles": decimals.astype(np.float32).astype(float),
        "levels": walk % 17 * np.pi,
    }[shape].view(np.int64)


SHAPES = ["noise", "walk", "scattered", "runs", "long runs"]
SHAPES += ["decimals", "sums", "singles", "levels"]
EDGES = st.one_of(
    st.integers(-(2**63), 2**63 - 1),
    st.floats().map(lambda number: int(np.float64(number).view(np.int64))),
    # -0.0, then NaNs that signal as doubles or as singles.
    st.sampled_from([-(2**63), 2**63 - 1, 0x7FF0_0000_0000_0001, -0xF_FFFF_FFFF_FFFF, 0x7F80_0001]),
)


@settings(max_examples=400)
@given(
    shape=st.sampled_from(SHAPES),
    rows=st.sampled_from([1, 2, 3, 40, 511, 512, 2000]),
    seed=st.integers(0, 2**32),
    odd=st.lists(EDGES, max_size=6),
    nulls=st.sampled_from([0, 0, 0.02, 0.9]),
)
def test_numbers_keep_every_bit(shape, rows, seed, odd, nulls):
    pick = np.random.default_rng(seed)
    patterns = shaped(pick, shape, rows)
    with np.errstate(all="ignore"):
        narrow = patterns.view(float).astype(np.float32).view(np.int32)
    places, odd = pick.integers(0, rows, len(odd)), np.array(odd, np.int64)
    patterns[places], narrow[places] = odd, odd.astype(np.int32)
    mask = pick.random(rows) < nulls
    wide, narrow = pa.array(patterns, mask=mask), pa.array(narrow, mask=mask)
    columns = {kind: wide.view(kind) for kind in ("int64", "uint64", "double")}
    assert_comes_back(pa.table(columns | {"single": narrow.view("float")}))


@given(st.lists(st.none() | st.text(max_size=300), max_size=30), st.integers(1, 40))
def test_text_comes_back(words, copies):
    assert_comes_back(pa.table({"炉": pa.array(words * copies, pa.string())}))


def test_equal_rows_give_equal_bytes_whatever_their_dictionary():
    def column(indices, words):
        return pa.DictionaryArray.from_arrays(pa.array(indices, pa.int32()), words)

    ways = [
        column([0, 1, None, 0], ["a", "b"]),
        column([2, 1, None, 3], ["unused", "b", "a", "a"]),
        column([1, 2, 0, 1], [None, "a", "b"]),
        pa.chunked_array([column([0, 1, 0], ["b", "a"])[1:], column([None, 0], ["a"])]),
    ]
    (payload,) = {encode_table(pa.table({"k": way})) for way in ways}
    assert decode_table(payload)["k"].to_pylist() == ["a", "b", None, "a"]


@pytest.mark.parametrize("machines, seconds, most", [(10, 300, 0.6), (200, 300, 0.56)])
@pytest.mark.parametrize("order", ["machine", "time"])
def test_the_plant_workload_is_small_in_either_order(machines, seconds, most, order):
    table = Plant(machines).advance(seconds).sort_by(order)
    assert len(assert_comes_back(table)) < most * len(table) * len(FIELDS)


def test_a_few_exceptions_cost_only_their_own_bytes():
    readings = Plant(1).advance(5000)["temperature"].to_numpy().copy()
    plain = len(encode_table(pa.table({"v": readings})))
    readings[::500] = [np.nan, np.inf, -0.0, np.pi, 1e300] * 2
    assert len(assert_comes_back(pa.table({"v": readings}))) < plain + 10 * 30


def dashboard(rows):
    sql = """SELECT machine, time_bucket(INTERVAL 1 MINUTE, time), sum(temperature), count(*),
        sum(cycles), max(vibration) FROM rows GROUP BY ALL ORDER BY 2, 1"""
    with duckdb.connect() as database:
        database.register("rows", rows)
        return database.sql(sql).to_arrow_table()


def deflated(payload, history):
    link = zlib.compressobj(wbits=-zlib.MAX_WBITS, zdict=history)
    return len(link.compress(payload) + link.flush())


def test_small_results_are_small_and_the_link_finds_what_has_not_changed():
    rows = Plant(400).advance(60)
    assert len(assert_comes_back(pa.table({"c0": [12_000], "c1": [71.25]}))) < 30
    # The last ten machines have yet to report the minute's last second.
    before, after = (assert_comes_back(dashboard(part)) for part in (rows[:-10], rows))
    assert len(after) < 9 * 400
    assert deflated(after, before) < len(after) / 8


def test_the_link_finds_readings_again_after_their_window_has_slid():
    rows = Plant(1).advance(310).select(["time", "temperature", "vibration"])
    before, after = encode_table(rows[:300]), encode_table(rows[10:])
    assert deflated(after, before) < len(after) / 8


@pytest.mark.parametrize(
    "table",
    [Plant(3).advance(300), dashboard(Plant(5).advance(200)), every_type(8, 0.3)],
    ids=["partition", "aggregates", "every type"],
)
def test_damage_gives_an_error_or_a_valid_table(table):
    payload, pick, refused = encode_table(table), random.Random(0), 0
    for _ in range(400):
        damaged = bytearray(payload)
        for _ in range(pick.randint(1, 3)):
            damaged[pick.randrange(len(damaged))] = pick.randrange(256)
        try:
            decode_table(bytes(damaged), Allowance(100_000)).validate(full=True)
        except NarrowsError:
            refused += 1
    assert refused > 50
    for wrong in [payload + b"\0", *(payload[: pick.randrange(len(payload))] for _ in range(50))]:
        with pytest.raises(NarrowsError):
            decode_table(wrong)


def test_the_limit_on_cells_is_exact():
    payload = encode_table(Plant(2).advance(5))
    assert decode_table(payload, Allowance(120)).shape == (10, 12)
    with pytest.raises(NarrowsError, match="more than 119 cells"):
        decode_table(payload, Allowance(119))


def one_column(kind, rows, content):
    return b"\x01\x01\x01v" + bytes([kind]) + varint(rows) + b"\0" + content


def arrow_stream(values, **options):
    sink, table = pa.BufferOutputStream(), pa.table({"": values})
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table)
    return blob(sink.getvalue().to_pybytes())


BOMBS = {
    "constant": lambda: one_column(5, 2**40, b"\0\0\0"),
    "all NULL": lambda: one_column(5, 2**40, varint(2**40)),
    "zstd": lambda: one_column(12, 1, b"\0\x01\0\0" + varint(2**41 + 1) + b"\0"),
    "one long word": lambda: encode_table(pa.table({"v": ["x" * 20_000] * 900})),
    "fields": lambda: b"\x01" + varint(2**40),
    "compressed Arrow": lambda: one_column(0, 1, arrow_stream([bytes(2**24)], compression="zstd")),
    "list of NULLs": lambda: one_column(
        0, 1, arrow_stream(pa.ListArray.from_arrays([0, 10**6], pa.nulls(10**6)))
    ),
}


@pytest.mark.parametrize("name", BOMBS)
def test_a_short_payload_cannot_ask_for_much_memory(name):
    payload = BOMBS[name]()
    tracemalloc.start()
    try:
        with pytest.raises(NarrowsError, match=r"more than|larger inside"):
            decode_table(payload, Allowance(1000))
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_the_example_in_the_specification():
    table = pa.table({"k": ["a", "b", "a"], "v": [20.5, None, 20.7]})
    example = (
        "01 02 016b0c 01760b 03 00  00 02 0002 046162 01000200  01 01000200 0201 019a039e03 0000"
    )
    assert encode_table(table) == bytes.fromhex(example)


def test_parts():
    message = b"".join(join_parts([b"ab", b"", b"c"]))
    assert split_parts(message) == [b"ab", b"", b"c"]
    with pytest.raises(NarrowsError):
        split_parts(message[:-1])
