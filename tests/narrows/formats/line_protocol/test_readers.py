"""The three readers against each other, against what was written, and on other people's files."""

import doctest
import random
import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from narrows.formats.line_protocol import parse, plain
from narrows_loadgen.plant import TAGS, Plant, line_protocol

# A name that ends in a backslash cannot be written.
TEXT = st.text('ab ,="\\#é温', min_size=1, max_size=5).map(lambda text: f"x{text}x")
VALUES = {
    "f": (st.floats(allow_nan=False, allow_infinity=False), repr),
    "i": (st.integers(-(2**63), 2**63 - 1), "{}i".format),
    "u": (st.integers(0, 2**64 - 1), "{}u".format),
    "b": (st.booleans(), str),
    "s": (st.text('a ,="\\\n\r#é', max_size=6), lambda s: '"' + escape(s, '"\\') + '"'),
}


def escape(text, signs=", ="):
    return "".join(f"\\{char}" if char in signs else char for char in text)


@st.composite
def points(draw):
    """A line, its measurement and its row. A name's first letter fixes its type."""
    measurement = draw(st.sampled_from(["m", "n", "a b,c=d"]))
    tags = draw(st.dictionaries(TEXT.map("t{}".format), TEXT, max_size=2))
    names = st.tuples(st.sampled_from(list(VALUES)), st.just("") | TEXT).map("".join)
    keys = draw(st.lists(names, min_size=1, max_size=4, unique=True))
    fields = {key: draw(VALUES[key[0]][0]) for key in keys}
    time = draw(st.integers(-(2**63), 2**63 - 1))
    series = [escape(measurement, ", "), *(f"{escape(k)}={escape(v)}" for k, v in tags.items())]
    cells = [f"{escape(key)}={VALUES[key[0]][1](value)}" for key, value in fields.items()]
    line = f"{','.join(series)} {','.join(cells)} {time}"
    return line, measurement, {"time": time, **tags, **fields}


@settings(max_examples=150)
@given(written=st.lists(points(), max_size=8), newline=st.sampled_from(["\n", "\r\n"]))
def test_what_is_written_is_read(read_every_way, written, newline):
    expected = {}
    for _, measurement, row in written:
        expected.setdefault(measurement, []).append(row)
    got = read_every_way(newline.join(line for line, _, _ in written))
    assert (got.rows, got.errors) == (expected, [])


LINES = [
    b"m,t=a,u=b v=1.5,w=2i 1000",
    b"m v=1,b=true",
    b'm,t=a\\ b s="x",n=3u 7',
    b'n s="a, b=\\"c\\\\",v=-1e3,z="" -7',
    b'm s="a",z="b"',
]
DAMAGE = [*(bytes([byte]) for byte in b' ,="\\\n\r\t#iuxe+-.0V\xff\0'), b"", b"", b"9" * 19]


@pytest.mark.parametrize("seed", range(8))
def test_the_readers_agree_on_damaged_bodies(read_every_way, seed):
    rng = random.Random(seed)
    kept = refused = 0
    for _ in range(120):
        lines = rng.choices(rng.sample(LINES, rng.choice([1, 1, 5])), k=rng.randint(1, 5))
        body = bytearray(rng.choice([b"\n", b"\r\n"]).join([*lines, b""]))
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(body))
            body[at : at + rng.randint(0, 1)] = rng.choice(DAMAGE)
        got = read_every_way(bytes(body), block_bytes=40)
        kept += sum(map(len, got.lines.values()))
        refused += got.refused
    assert min(kept, refused) > 50


@pytest.fixture
def plain_lines(monkeypatch):
    """The offsets of the lines that reach the plain reader."""
    seen, point = [], plain.PlainReader._point
    monkeypatch.setattr(
        plain.PlainReader, "_point", lambda *args: seen.append(args[1]) or point(*args)
    )
    return seen


def test_the_plant_workload_is_read_as_a_grid(read, plain_lines, monkeypatch):
    table = Plant(200).advance(60)
    monkeypatch.delattr(parse, "read_mixed")
    got = read(line_protocol("plant", table))
    expected = table.set_column(0, "time", table["time"].cast("int64")).to_pylist()
    assert got.rows == {"plant": [row | {"time": row["time"] * 1000} for row in expected]}
    assert got.tags == {"plant": TAGS}
    assert plain_lines == []


def test_only_the_bad_lines_of_a_mixed_body_take_the_slow_path(read, plain_lines):
    good = b"\r\n".join([*LINES, b"# note", b"", "é,t=温 v=1".encode(), b""]) * 50
    bad = [b"m v=1.2.3", b"m w=99999999999999999999i", b'm s="open', b"m,t v=1", b"m b=no"]
    got = read(good + b"".join(line + b"\r\n" + good for line in bad))
    assert got.refused == len(plain_lines) == len(bad)
    assert sum(map(len, got.lines.values())) == 6 * 50 * 6


def test_bay_area_weather(read_every_way, public_data):
    body = (public_data / "line-protocol/bay-area-weather.lp").read_bytes()
    got = read_every_way(body, block_bytes=50_000)
    rows = got.rows["weather"]
    assert got.lines == {"weather": list(range(2, 3290))}
    assert Counter(row["location"] for row in rows)["San Francisco"] == 1096
    assert [row["precip"] for row in rows if "precip" in row] == list(
        map(float, re.findall(rb"precip=([^, ]+)", body))
    )
    assert [row["time"] for row in rows] == [
        int(line.split()[-1]) for line in body.splitlines()[1:]
    ]


def test_telegraf_metrics(read_every_way, public_data):
    body = (public_data / "line-protocol/metrics.lp").read_bytes()
    got = read_every_way(body, block_bytes=50_000)
    assert (len(got.rows), got.refused) == (8, 0)
    lines = body.decode().splitlines()
    assert sorted(n for numbers in got.lines.values() for n in numbers) == list(range(1, 1001))
    for stream, rows in got.rows.items():
        for number, row in zip(got.lines[stream], rows, strict=True):
            line = lines[number - 1]
            cells = dict(re.findall(r'(\w+)=("[^"]*"|[^, ]+)', line))
            assert line.startswith(f"{stream},") and line.endswith(f" {row.pop('time')}")
            assert row.keys() == cells.keys()
            for name, value in row.items():
                text = cells[name].removesuffix("i") if type(value) is int else cells[name]
                assert value == type(value)(text.strip('"'))


def test_the_docstring_example():
    assert doctest.testmod(parse) == (0, 4)
