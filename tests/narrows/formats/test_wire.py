import random
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from narrows.formats.parts import join_parts, split_parts
from narrows.formats.wire import decode_table, encode_table
from narrows.model.errors import NarrowsError
from narrows_loadgen.plant import FIELDS, Plant

CHOICES = {
    pa.int8(): [-128, 5],
    pa.int16(): [0, 999],
    pa.int64(): [-(2**63), 2**63 - 1, 0],
    pa.uint64(): [2**64 - 1, 0],
    pa.float32(): [0.5, -1e30],
    pa.bool_(): [True, False],
    pa.string(): ["", "a", "炉\0"],
    pa.dictionary(pa.int32(), pa.string()): ["", "x", "y"],
    pa.timestamp("us", "UTC"): [-62_135_596_800_000_000, 0, 1],
    pa.date32(): [0, 20_000],
    pa.decimal128(38, 0): [Decimal(10**37), Decimal(-1)],
    pa.binary(): [b"\xff", b""],
    pa.struct({"arg": pa.string(), "val": pa.float64()}): [{"arg": "a", "val": 1}, {"val": 2}],
}


@pytest.mark.parametrize("rows", [0, 1, 3000])
@pytest.mark.parametrize("nulls", [0, 0.3, 1])
def test_every_type_comes_back_as_it_went(rows, nulls):
    pick = random.Random(rows)

    def chunk(kind):
        values = [
            None if pick.random() < nulls else pick.choice(CHOICES[kind]) for _ in range(rows)
        ]
        return pa.array(values, kind)

    table = pa.table({str(k): pa.chunked_array([chunk(k), chunk(k)])[1:] for k in CHOICES})
    decoded = decode_table(encode_table(table))
    assert decoded.schema == table.schema
    assert decoded.to_pylist() == table.to_pylist()


@pytest.mark.parametrize("seed", range(5))
def test_floats_keep_every_bit(seed):
    pick = np.random.default_rng(seed)
    floats = pick.normal(50, 1, 5000).round(2)
    odd = np.append(pick.integers(0, 2**64, 50, np.uint64).view(float), [-0.0, np.nan, np.inf])
    floats[pick.choice(5000, len(odd), replace=False)] = odd
    decoded = decode_table(encode_table(pa.table({"v": floats})))
    assert decoded["v"].to_numpy().tobytes() == floats.tobytes()


def test_the_plant_workload_takes_well_under_a_byte_a_value():
    table = Plant(10).advance(300).sort_by("machine")
    assert len(encode_table(table)) < 0.75 * len(table) * len(FIELDS)


def test_damage_gives_an_error_or_a_valid_table():
    payload, pick, refused = encode_table(Plant(3).advance(100)), random.Random(0), 0
    for _ in range(300):
        damaged = bytearray(payload[: pick.choice([len(payload), pick.randrange(1, len(payload))])])
        damaged[pick.randrange(len(damaged))] = pick.randrange(256)
        try:
            decode_table(bytes(damaged), max_cells=10_000).validate(full=True)
        except NarrowsError:
            refused += 1
    assert refused > 100


def test_parts():
    message = b"".join(join_parts([b"ab", b"", b"c"]))
    assert split_parts(message) == [b"ab", b"", b"c"]
    with pytest.raises(NarrowsError):
        split_parts(message[:-1])
