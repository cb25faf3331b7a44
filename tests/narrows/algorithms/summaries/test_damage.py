"""Summaries that are wrong behind a checksum that is right, as a faulty site would send them."""

import struct
import zlib

import orjson
import pyarrow as pa
import pytest

from narrows.algorithms.summaries.aggregator import DamagedSummary, create, deserialise

ROWS = pa.table(
    {
        "time": pa.array(range(3000), pa.timestamp("s", "UTC")),
        "value": range(3000),
        "item": [f"a/{n}" for n in range(3000)],
    }
)


def at(offset, new):
    return lambda content: content[:offset] + new + content[offset + len(new) :]


def swap(old, new):
    return lambda content: content.replace(old, new, 1)


def overstated(content):
    return at(content.index(b"\x28\xb5\x2f\xfd") - 8, struct.pack("<q", 2**50))(content)


@pytest.mark.parametrize(
    ("kind", "settings", "columns", "damage"),
    [
        ("quantiles", {}, ["value"], at(18, b"\0")),
        ("quantiles", {}, ["value"], at(24, b"\xff\xff\xff\x7f")),
        ("distinct", {"bits": 8}, ["item"], at(50, b"\xff")),
        ("distinct", {"bits": 8}, ["item"], at(3, b"\x07")),
        ("heavy-hitters", {"bits": 13}, ["item"], at(19, b"\x19\x19")),
        ("heavy-hitters", {"bits": 13}, ["item"], swap(b"a/1", b"\xff/1")),
        ("sample", {}, ["item"], overstated),
        ("sample", {}, ["item"], swap(b"item", b"\xfftem")),
        ("sample", {}, ["item"], swap(b"priority", b"minority")),
        ("statistics", {}, ["time", "value"], swap(b"increase", b"decrease")),
        ("tree", {"dimensions": ["path"]}, ["item"], swap(b"code0", b"code9")),
    ],
)
def test_it_is_refused_as_damaged(kind, settings, columns, damage):
    (summary := create(kind, **settings)).add(ROWS.select(columns))
    header = orjson.dumps([kind, summary.settings])

    def sealed(content):
        return struct.pack("<IH", zlib.crc32(header + content), len(header)) + header + content

    assert deserialise(sealed(summary.content())).settings == summary.settings
    with pytest.raises(DamagedSummary):
        deserialise(sealed(damage(summary.content())))


@pytest.mark.parametrize("bits", [7, 8, 12, 16])
def test_a_count_of_distinct_values_is_read_back_in_each_of_its_forms(bits):
    summary = create("distinct", bits=bits)
    for count in (0, 1, 7, 8, 9, 25, 300, 5000, 60_000):
        summary.add(pa.table({"n": pa.array(range(count), pa.int64())}))
        assert deserialise(summary.serialise()).count() == summary.count()
