import doctest
import random

import pytest

from narrows.formats.line_protocol import parse_lines, parse_separate, separate, sole_measurement

GOOD = [
    b"pump,hall=a flow=1.5",
    b"pump,hall=b flow=2.5,on=t 7\n",
    b'PUMP,hall=a note="a, b=c" 1001\r\n',
    b"  fan\\ 1 rpm=9i",
]
ODD = [b"", b"\n", b"# a remark", b'pump note="open', b'closed" 5', b"pump flow=x", b"pump\\"]


def rows_by_line(batches):
    return {
        line: (one.batch.stream.lower(), {k: v for k, v in row.items() if v})
        for one in batches
        for line, row in zip(one.lines.tolist(), one.batch.table.to_pylist(), strict=True)
    }


@pytest.mark.parametrize("seed", range(40))
def test_each_row_is_what_its_body_gives_alone(seed):
    rng, options = random.Random(seed), {"precision": "ns", "known": lambda _: None}
    odd = rng.sample(ODD, rng.randrange(4))
    bodies = rng.choices(rng.sample(GOOD, rng.randint(1, 4)), k=rng.choice([1, 5, 200])) + odd
    rng.shuffle(bodies)
    arrivals = [10**18 + 1000 * number for number in range(len(bodies))]
    alone = {
        line: row
        for line, (body, at) in enumerate(zip(bodies, arrivals, strict=True), 1)
        for row in rows_by_line(parse_lines(body, arrival_ns=at, **options).batches).values()
    }
    together = rows_by_line(parse_separate(bodies, arrivals, **options))
    assert together == alone or (not together and ODD[3] in odd)
    for line, (stream, _) in together.items():
        assert sole_measurement(bodies[line - 1]).lower() == stream


def test_no_string_runs_from_one_body_into_another():
    bodies = [b'mine note="', b"theirs secret=1", b'" 5']
    assert parse_separate(bodies, [1, 2, 3], precision="ns", known=lambda _: None) == []


@pytest.mark.parametrize("body", [b"a x=1\nb x=1", b"\xef\xbb\xbfa x=1", b"a x=1" + b"0" * 4096])
def test_other_bodies_are_not_taken(body):
    assert sole_measurement(body) is None


def test_the_docstring_example():
    assert doctest.testmod(separate) == (0, 3)
