import random
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from narrows.algorithms.topk.messages import ByHash, ByObject, ByThreshold, Everything, Whole
from narrows.algorithms.topk.node import RankedList
from narrows.formats.topk import decode_replies, decode_requests, encode_replies, encode_requests
from narrows.formats.wire import Allowance
from narrows.formats.wire.framing import Reader
from narrows.formats.wire.rice import pack_rice, read_rice
from narrows.model.errors import NarrowsError
from narrows.model.topk import Opening

ROWS = pa.table({"k0": [f"key-{n}" for n in range(100)], "s0": range(1000, 0, -10)})
LOOKUP = ByHash(10, np.arange(10) % 2 == 0, np.array([5, 2**32 - 1]), np.arange(7) < 3)
REQUESTS = [ByThreshold(10, 700.0), ByObject(ROWS.select([0])[:3]), LOOKUP, Everything()]


def replies():
    for algorithm, fitting in (
        ("certified", REQUESTS[::2]),
        ("tput", [*REQUESTS[:2], Everything()]),
    ):
        node = RankedList(ROWS, Opening(k=2, algorithm=algorithm), 10**6)
        yield from (node.answer([request]) for request in fitting)


@given(st.lists(st.integers(0, 2**32 - 1) | st.integers(0, 9), max_size=40))
def test_rice_gives_back_its_numbers(numbers):
    reader = Reader(pack_rice(np.array(numbers, np.int64)), Allowance(100))
    assert (read_rice(reader).tolist(), len(reader.rest)) == (numbers, 0)


def test_rice_is_laid_out_as_the_format_says():
    # Two low bits each of 5, 2 and 9, and then 1, 0 and 2 in unary: 10 01 10, 01 1 001.
    assert pack_rice(np.array([5, 2, 9])) == bytes([3, 2, 2, 0b10011001, 0b1001])


def test_damage_is_refused_or_read_and_never_crashes():
    draw, refused = random.Random(1), 0
    messages = [(decode_requests, encode_requests([request])) for request in REQUESTS]
    messages += [(decode_replies, encode_replies(some)) for some in replies()]
    for decode, message in messages:
        assert len(decode(message, Allowance())) == 1
        for end in range(len(message)):
            with pytest.raises(NarrowsError):
                decode(message[:end], Allowance())
        for _ in range(200):
            damaged = bytearray(message)
            damaged[draw.randrange(len(message))] = draw.randrange(256)
            refused += 1
            with suppress(NarrowsError):
                decode(bytes(damaged), Allowance(2**20))
                refused -= 1
    assert refused > 300


def test_the_tables_of_a_message_share_one_allowance():
    message = encode_replies([Whole(pa.table({"key": np.arange(500), "score": np.ones(500)}))] * 2)
    assert [len(one.rows) for one in decode_replies(message, Allowance(2000))] == [500, 500]
    with pytest.raises(NarrowsError, match="more than 1999 cells"):
        decode_replies(message, Allowance(1999))
