"""How lines become a stream's columns, and which of them do not fit."""

import pytest

from narrows.model.errors import TooLarge
from narrows.model.names import MAX_COLUMNS
from narrows.model.schema import Column, StreamSchema

TAG = "dictionary<values=string, indices=int32, ordered=0>"


def stream(name="m", **types):
    columns = [
        Column(name=key, type="VARCHAR", role="tag")
        if kind == "tag"
        else Column(name=key, type=kind)
        for key, kind in types.items()
    ]
    return StreamSchema(name=name, identity="series", columns=columns)


def test_interleaved_shapes_make_one_batch_per_measurement(read_every_way):
    got = read_every_way("b,x=1 v=1 3\na w=t 2\nB,y=2,X=3 u=2i,V=4 1\nb u=5i 2")
    assert got.rows == {
        "b": [
            {"time": 3, "x": "1", "v": 1},
            {"time": 1, "x": "3", "y": "2", "u": 2, "v": 4},
            {"time": 2, "u": 5},
        ],
        "a": [{"time": 2, "w": True}],
    }
    assert got.lines == {"b": [1, 3, 4], "a": [2]}
    assert got.tags == {"b": ("x", "y"), "a": ()}
    assert got.types["b"][1:] == [("x", TAG), ("v", "double"), ("y", TAG), ("u", "int64")]


def test_stored_spellings_win(read_every_way):
    got = read_every_way("pump,hall=a flow=1 0", stored=[stream("Pump", Hall="tag", FLOW="DOUBLE")])
    assert got.rows == {"Pump": [{"time": 0, "Hall": "a", "FLOW": 1}]}


@pytest.mark.parametrize(
    ("line", "column", "words"),
    [
        ("m a=1,a=2", 7, "'a' twice"),
        ("m a=1,A=2", 7, "'A' twice"),
        ("m,a=1,a=2 v=1", 7, "'a' twice"),
        ("m,a=1 a=2", 7, "'a' twice"),
        ("m Time=1", 3, "'Time' is reserved"),
        ("m,_site=x v=1", 3, "'_site' is reserved"),
        ("m v=1,_nanos=1i", 7, "'_nanos' is reserved"),
        ("m a\x01=1", 3, "control character"),
        (f"m {'a' * 256}=1", 3, "longer than 255"),
        ("__narrows_x v=1", 1, "measurement name '__narrows_x' is reserved"),
        ('m v="text"', 3, "'v' is a string field here, but a float field on line 1"),
        ("m,V=1 w=1", 3, "'V' is a tag here, but a float field on line 1"),
        ('m hall="a"', 3, "'hall' is a string field here, but a tag in the stream"),
        ("m,note=a v=1", 3, "'note' is a tag here, but a string field in the stream"),
        ("m v=1,on=1", 7, "'on' is a float field here, but a boolean field in the stream"),
    ],
    ids=lambda case: str(case)[:24],
)
def test_a_line_that_does_not_fit_leaves_no_trace(read_every_way, line, column, words):
    stored = stream(hall="tag", note="VARCHAR", on="BOOLEAN")
    got = read_every_way(f"m v=1 0\n{line} 1\nm v=2 0", stored=[stored])
    assert got.lines == {"m": [1, 3]}
    assert got.types == {"m": [("v", "double")]}
    [error] = got.errors
    assert error[:2] == (2, column)
    assert words in error[2]


def test_a_refused_line_decides_no_type(read_every_way):
    got = read_every_way('m a=1 0\nm a="x",b="y" 0\nm b=2 0\nm b="z" 0')
    assert got.lines == {"m": [1, 3]}
    assert "on line 3" in got.errors[1][2]


@pytest.mark.parametrize(
    ("stored", "written", "arrow", "kept"),
    [
        (None, ["1i", "2.5", "3u"], "double", [1, 2.5, 3]),
        ("BIGINT", ["2.5"], "double", [2.5]),
        ("DOUBLE", ["1i", f"{2**60}i", f"{2**53 + 1}i"], "double", [1, 2**60]),
        ("DOUBLE", [f"{2**63 - 1}i", f"{2**64 - 1}u", f"{-(2**63)}i"], "double", [-(2**63)]),
        (None, [f"{2**53 + 1}i", "2.5", "1i"], "int64", [2**53 + 1, 1]),
        ("BIGINT", ["1u", f"{2**63}u"], "int64", [1]),
        (None, [f"{2**63}u", "-1i", "1i"], "uint64", [2**63, 1]),
    ],
)
def test_numbers_mix_where_nothing_is_lost(read_every_way, stored, written, arrow, kept):
    body = "".join(f"m v={value} 0\n" for value in written)
    got = read_every_way(body, stored=[stream(v=stored)] if stored else [])
    assert got.types == {"m": [("v", arrow)]}
    assert [row["v"] for row in got.rows["m"]] == kept
    assert got.refused == len(written) - len(kept)
    assert all("'v'" in error[2] for error in got.errors)


def test_a_refused_float_widens_nothing(read_every_way):
    got = read_every_way("m v=1i 0\nm v=1.5,time=1 0")
    assert got.types == {"m": [("v", "int64")]}


def test_a_full_stream_takes_no_new_column(read_every_way):
    stored = stream(**{f"c{n}": "DOUBLE" for n in range(MAX_COLUMNS - 1)})
    got = read_every_way("m a=1,b=1 0\nm c=1 0\nm d=1 0\nm c0=1,c=2 0", stored=[stored])
    assert got.lines == {"m": [2, 4]}
    assert [error[:2] for error in got.errors] == [(1, 7), (3, 3)]
    assert "'b' would take the stream past its limit of 1000 columns" in got.errors[0][2]


def test_the_widest_line(read_every_way):
    def line(width):
        return "m " + ",".join(f"c{n}=1" for n in range(width)) + "\n"

    got = read_every_way(line(MAX_COLUMNS + 1) + line(MAX_COLUMNS))
    assert got.lines == {"m": [2]}
    assert "more than 1000 tags and fields" in got.errors[0][2]


def test_the_first_hundred_errors_are_told_and_all_counted(read):
    got = read("m v=1\n" + 'm v="a"\nm v=oops\nm,v=1 w=1\n' * 700)
    assert got.refused == 2100
    assert [error[0] for error in got.errors] == list(range(2, 102))


@pytest.mark.parametrize(
    ("line", "count", "limit"),
    [
        (lambda n: "", 2_000_001, "2,000,000 lines"),
        (lambda n: f"m{n} v=1", 10_001, "10,000 measurements"),
        (lambda n: f"m f{n}=1", 100_001, "100,000 different names"),
        (lambda n: f"m{n % 101} f{n // 101}=1", 101_000, "100,000 columns"),
        (lambda n: f"m f{n % 1000}=1", 20_001, "20,000,000 cells"),
    ],
)
def test_a_sparse_body_is_too_large(read, line, count, limit):
    with pytest.raises(TooLarge, match=limit):
        read("".join(f"{line(n)}\n" for n in range(count)))
