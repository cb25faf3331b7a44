"""What single lines mean, and what is said of malformed ones."""

import pytest

from narrows.model.errors import BadInput

ARRIVAL = 1_700_000_000_123_456_000
# What Python or Arrow would take for a number, and other near misses.
NOT_VALUES = ["nan", "NaN", "inf", "-Infinity", "0x10", "0x10i", "+1", "+1i", "1_0", "١"]
NOT_VALUES += ["1.5i", "1e", ".", "-", "i", "tRue"]


@pytest.mark.parametrize(
    ("text", "value", "arrow"),
    [
        ("1", 1.0, "double"),
        ("-0.25", -0.25, "double"),
        ("1.", 1.0, "double"),
        (".5", 0.5, "double"),
        ("1.e+3", 1000.0, "double"),
        ("-1.5E-3", -0.0015, "double"),
        ("1e-999", 0.0, "double"),
        ("0.1234567890123456789012", 0.12345678901234568, "double"),
        ("007i", 7, "int64"),
        ("0" * 5000 + "7i", 7, "int64"),
        ("9223372036854775807i", 2**63 - 1, "int64"),
        ("-9223372036854775808i", -(2**63), "int64"),
        ("18446744073709551615u", 2**64 - 1, "uint64"),
        *((word, True, "bool") for word in ("t", "T", "true", "True", "TRUE")),
        *((word, False, "bool") for word in ("f", "F", "false", "False", "FALSE")),
        ('""', "", "string"),
        ('"true"', "true", "string"),
        ('"a, b=c #d"', "a, b=c #d", "string"),
        (r'"say \"hi\""', 'say "hi"', "string"),
        (r'"C:\\"', "C:\\", "string"),
        (r'"\\\" \n \,"', r"\" \n \,", "string"),
        ('"two\r\nlines"', "two\r\nlines", "string"),
        ('"温度"', "温度", "string"),
    ],
    ids=lambda case: str(case)[:24],
)
def test_field_values(read_every_way, text, value, arrow):
    got = read_every_way(f"m v={text} 0")
    assert got.rows == {"m": [{"time": 0, "v": value}]}
    assert got.types == {"m": [("v", arrow)]}


@pytest.mark.parametrize(
    ("line", "stream", "row"),
    [
        (r"a\ b\,c v=1 5", "a b,c", {"v": 1}),
        (r"a=b\=c v=1 5", r"a=b\=c", {"v": 1}),
        (r"m,a\ \,\==x\ \,\=y b\ \,\==1 5", "m", {"a ,=": "x ,=y", "b ,=": 1}),
        (r"m,path=C:\dir\\sub v=1 5", "m", {"path": r"C:\dir\\sub", "v": 1}),
        (r"m,path=a\\ b v=1 5", "m", {"path": r"a\ b", "v": 1}),
        ('"m",\'k\'="x "v"=1 5', '"m"', {"'k'": '"x', '"v"': 1}),
        ("насос,цех=1 расход=2 5", "насос", {"цех": "1", "расход": 2}),
        (" \tm,a=b   v=1   5 \t", "m", {"a": "b", "v": 1}),
        ("m v=1 5\r\n", "m", {"v": 1}),
        ("\ufeffm v=1 5", "m", {"v": 1}),
        ("m#,a=# v=1 5", "m#", {"a": "#", "v": 1}),
    ],
)
def test_names_escapes_and_white_space(read_every_way, line, stream, row):
    assert read_every_way(line).rows == {stream: [{"time": 5, **row}]}


@pytest.mark.parametrize(
    ("line", "column", "words"),
    [
        (",a=b v=1", 1, "no measurement"),
        ("m", 2, "no fields"),
        ("m,a=b ", 6, "no fields"),
        ("m,a v=1", 3, "tag 'a' has no value"),
        ("m,a= v=1", 5, "tag 'a' is empty"),
        ("m,=b v=1", 3, "tag has no name"),
        ("m,a=b=c v=1", 6, "tag 'a' has '='"),
        ("m,city=San Jose v=1", 12, "field 'Jose' has no value"),
        ("m v=1,", 7, "field has no name"),
        ("m v=", 5, "field 'v' is empty"),
        ("m v=1,w=,x=2", 9, "field 'w' is empty"),
        ("温度 é=x", 6, "field 'é' is not a finite number"),
        *((f"m v={word}", 5, "field 'v' is not a finite number") for word in NOT_VALUES),
        ("m v=1e999", 5, "too large"),
        ("m v=9223372036854775808i", 5, "out of range for a BIGINT"),
        ("m v=-1u", 5, "out of range for a UBIGINT"),
        ("m v=18446744073709551616u", 5, "out of range for a UBIGINT"),
        ('m v="open', 5, "field 'v' has no closing quote"),
        ('m v="', 5, "field 'v' has no closing quote"),
        (r'm v="open\"', 5, "field 'v' has no closing quote"),
        ('m v="a"b', 8, "field 'v' has text after"),
        ("m v=1 w=2", 7, "timestamp 'w=2' is not an integer"),
        ("m v=1 1.5", 7, "timestamp '1.5' is not an integer"),
        ("m v=1 0x10", 7, "timestamp '0x10' is not an integer"),
        ("m v=1 9223372036854775808", 7, "out of range"),
        ("m v=1 5 6", 9, "after the timestamp"),
        (b"m,a=\xff v=1", 5, "not UTF-8"),
        (b'm v="\xc3"', 5, "field 'v' is not UTF-8"),
    ],
)
def test_a_malformed_line_is_named_and_its_neighbours_kept(read_every_way, line, column, words):
    line = line.encode() if isinstance(line, str) else line
    got = read_every_way(b'ok s="a" 1\n' + line + b'\nok s="b" 2\n')
    assert got.rows == {"ok": [{"time": 1, "s": "a"}, {"time": 2, "s": "b"}]}
    assert got.refused == 1
    [error] = got.errors
    assert error[:2] == (2, column)
    assert words in error[2]


def test_comments_blank_lines_and_strings_count_as_lines(read_every_way):
    body = '# m v=1\n\n\r\n  \n  # x\nm s="a\nm v=2 2\n# b" 1\nm v=3 3\nbad'
    got = read_every_way(body, block_bytes=20)
    assert got.rows == {"m": [{"time": 1, "s": "a\nm v=2 2\n# b"}, {"time": 3, "v": 3}]}
    assert got.lines == {"m": [6, 9]}
    assert [error[0] for error in got.errors] == [10]


@pytest.mark.parametrize("body", ["", "\n", "# nothing\n\n"])
def test_a_body_without_points(read_every_way, body):
    got = read_every_way(body)
    assert (got.rows, got.refused) == ({}, 0)


@pytest.mark.parametrize(
    ("precision", "unit_ns"),
    {"n": 1, "ns": 1, "u": 1e3, "us": 1e3, "ms": 1e6, "s": 1e9, "m": 6e10, "h": 3.6e12}.items(),
)
def test_precision(read_every_way, precision, unit_ns):
    got = read_every_way("m v=1 1234\nm v=1 -1234\nm v=1", precision=precision)
    times = [row["time"] for row in got.rows["m"]]
    assert times == [1234 * int(unit_ns), -1234 * int(unit_ns), ARRIVAL]


def test_auto_precision_gives_each_line_the_unit_of_its_magnitude(read_every_way):
    units_ns = {0: 10**9, 5 * 10**9 - 1: 10**9, 5 * 10**9: 10**6, 5 * 10**12 - 1: 10**6}
    units_ns |= {5 * 10**12: 10**3, 5 * 10**15 - 1: 10**3, 5 * 10**15: 1, 2**63 - 1: 1}
    units_ns |= {-stamp: unit_ns for stamp, unit_ns in units_ns.items()}
    for stamps, refused in ((units_ns, 0), ([*units_ns, -(2**63)], 1)):
        got = read_every_way("".join(f"m v=1 {stamp}\n" for stamp in stamps), precision="auto")
        assert [row["time"] for row in got.rows["m"]] == [s * u for s, u in units_ns.items()]
        assert got.refused == refused


def test_an_unknown_precision_is_refused(read):
    with pytest.raises(BadInput, match="no precision 'd'"):
        read("m v=1", precision="d")


def test_times_end_with_the_years_1_and_9999(read_every_way):
    stamps = [-62_135_596_801, -62_135_596_800, 253_402_300_799, 253_402_300_800, 2**62]
    got = read_every_way("".join(f"m v=1 {stamp}\n" for stamp in stamps), precision="s")
    assert got.lines == {"m": [2, 3]}
    assert all("out of range for the precision s" in error[2] for error in got.errors)


def test_only_a_measurement_with_nanoseconds_has_their_column(read_every_way):
    got = read_every_way("a v=1 1000\na v=1\nb v=1 -1\nb v=1 1000")
    assert got.types == {"a": [("v", "double")], "b": [("_nanos", "int16"), ("v", "double")]}
    assert [row["time"] for row in got.rows["b"]] == [-1, 1000]
