import hashlib
import struct

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from narrows.algorithms.keys import digest_of, hashes_of, names_of
from narrows.algorithms.topk import levels


def mixed(number):
    number = (number + 0x9E3779B97F4A7C15) % 2**64
    number = (number ^ number >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    number = (number ^ number >> 27) * 0x94D049BB133111EB % 2**64
    return number ^ number >> 31


def as_specified(text, number):
    first = b"\0" if text is None else b"\1" + struct.pack("<i", len(text.encode())) + text.encode()
    return first + (b"\0" if number is None else b"\1" + struct.pack("<q", number))


def test_names_hashes_and_digests_are_as_the_format_says():
    keys = [("pump", 7), (None, -1), ("", None), ("é" * 200_000, 0), *(("x", n) for n in range(9))]
    table = pa.table([[a for a, _ in keys], [b for _, b in keys]], ["k0", "k1"])
    names, expected = names_of(table), [as_specified(*key) for key in keys]
    assert names.to_pylist() == expected
    assert digest_of(names[1:]) == hashlib.blake2b(b"".join(expected[1:]), digest_size=16).digest()
    factors = [mixed(9 << 32 | place) for place in range(max(map(len, expected)))]
    sums = (sum(map(int.__mul__, factors, name)) % 2**64 for name in expected)
    assert hashes_of(names, 9, 32).tolist() == [mixed(s) >> 32 for s in sums]


def test_what_sql_groups_together_has_one_name():
    other_nan = struct.unpack("<d", struct.pack("<Q", 0xFFF8000000000001))[0]
    names = names_of(pa.table({"k": [0.0, -0.0, float("nan"), other_nan, None]})).to_pylist()
    assert (names[0], names[2], len(set(names))) == (names[1], names[3], 3)


def test_columns_do_not_run_into_each_other():
    table = pa.table({"a": ["ab", "a", "", None], "b": ["", "b", "ab", "ab"]})
    assert len(set(names_of(table).to_pylist())) == 4


def test_keys_in_sequence_collide_no_more_than_by_chance():
    for keys in (np.arange(200_000), [f"10.0.{n >> 8}.{n & 255}" for n in range(200_000)]):
        hashes = hashes_of(names_of(pa.table({"k": keys})), 1, 32)
        assert len(hashes) - len(np.unique(hashes)) < 15  # 4.7 are expected.


@given(st.lists(st.floats(1e-300, 1e300), max_size=20))
def test_a_level_bounds_its_score_within_a_tenth(scores):
    low, high = levels.bounds_of(levels.levels_of(np.array(scores)))
    assert ((low <= scores) & (scores < high) & (high < 1.1 * low)).all()


@given(st.lists(st.integers(1, 30) | st.integers(1, levels.MAX_WHOLE_SCORE - 1), max_size=20))
def test_a_level_and_a_remainder_give_back_a_whole_score(scores):
    scores = np.array(scores, np.int64)
    found = levels.levels_of(scores.astype(float))
    assert (levels.with_remainders(found, levels.pack_remainders(scores, found)) == scores).all()
