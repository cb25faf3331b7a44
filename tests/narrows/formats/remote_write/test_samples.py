"""Decoding write requests, against reading each series in turn."""

import contextlib
import json
import struct
from collections import Counter

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from narrows.formats.remote_write import decode_samples
from narrows.model.errors import BadInput, TooLarge
from narrows.model.names import check_column_name, fold
from tests.support.samples import STALE, nested, series

NAMES = ["job", "Job", "JOB", "time", "Time", "value", "exported_time", "exported_job", "_site"]
NAMES += ["exported_exported_time", "__labels__", "__Name__", "__narrows_x", "größe"]
GOOD = series({"__name__": "good"}, (1, 1.0))

some_series = st.lists(
    st.tuples(
        st.sampled_from(["up", "Up", "UP", "a:b"]),
        st.dictionaries(st.sampled_from(NAMES), st.sampled_from(["", "a", "A", "水"]), max_size=5),
        st.lists(
            st.tuples(
                st.integers(-(10**13), 10**14),
                st.just(STALE) | st.floats().map(struct.Struct("<d").pack),
            ),
            max_size=3,
        ),
    ),
    max_size=12,
)


def restored(decoded):
    """Each sample's metric, labels, time and bits, from nothing but what would be stored."""
    for batch in (one.batch for one in decoded.batches):
        table = batch.table
        table.validate(full=True)
        assert (
            len({fold(check_column_name(n)) for n in table.column_names[1:]}) == len(batch.tags) + 1
        )
        table = table.set_column(0, "time", table["time"].cast(pa.int64()))
        bits = table["value"].combine_chunks().view(pa.int64()).to_pylist()
        for row, value in zip(table.to_pylist(), bits, strict=True):
            tags = {fold(name): row[name] for name in batch.tags if row[name] is not None}
            metric = tags.pop("__name__", fold(batch.stream))
            spellings = json.loads(tags.pop("__labels__", "{}"))
            labels = frozenset((spellings.get(name, name), text) for name, text in tags.items())
            content = STALE if value is None else struct.pack("<q", value)
            assert (content == STALE) == (value is None)
            yield metric, labels, row["time"] / 1000, content


@given(some_series, st.sampled_from([None, "all"]))
def test_every_sample_can_be_restored_exactly(written, stream):
    body = b"".join(series({"__name__": m, **labels}, *samples) for m, labels, samples in written)
    decoded = decode_samples(body, stream)
    assert not decoded.refusals
    assert Counter(restored(decoded)) == Counter(
        (metric, frozenset(pair for pair in labels.items() if pair[1]), *sample)
        for metric, labels, samples in written
        for sample in samples
    )
    streams = [fold(one.batch.stream) for one in decoded.batches]
    assert sorted(streams) == sorted({stream or fold(m) for m, _, samples in written if samples})


def test_ordinary_names_gain_nothing():
    body = series({"__name__": "up", "job": "a", "instance": "b"}, (1, 1.0))
    (one,) = decode_samples(body).batches
    assert one.batch.table.column_names == ["time", "instance", "job", "value"]


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (series({"job": "a"}, (1, 1.0)), "no label __name__"),
        (series({}, (1, 1.0)), "no label __name__"),
        (series({"__name__": "a\nb"}, (1, 1.0)), "control character"),
        (series({"__name__": "__narrows"}, (1, 1.0)), "reserved"),
        (series({"__name__": "m", "x" * 300: "a"}, (1, 1.0)), "longer than 255"),
        (series({"__name__": "m", "": "a"}, (1, 1.0)), "is empty"),
        (series([("__name__", "m"), ("a", "1"), ("a", "2")], (1, 1.0)), "'a' twice"),
        (series([("__name__", "m"), ("__name__", "n")], (1, 1.0)), "'__name__' twice"),
        (series({"__name__": "m", "a": b"\xff"}, (1, 1.0)), "not UTF-8"),
        (series({"__name__": "m"} | {f"l{n}": "a" for n in range(999)}, (1, 1.0)), "over 997"),
        (series({"__name__": "good"}, (2**62, 1.0)), "years 1 to 9999"),
        (series({"__name__": "good"}, more=nested(4, b"\x08\x01")), "Native histograms"),
        (nested(1, b"\x0a\x7f"), "not valid protobuf"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_series_costs_only_itself(bad, reason):
    decoded = decode_samples(GOOD + bad + GOOD)
    (refusal,) = decoded.refusals
    assert reason in refusal.reason
    assert refusal.series.tolist() == [1]
    assert [one.lines.tolist() for one in decoded.batches] == [[0, 2]]


def test_exemplars_and_metadata_are_counted_and_make_no_stream():
    body = series({"__name__": "m"}, more=nested(3, b"")) + nested(3, b"\x08\x01") * 2
    decoded = decode_samples(body)
    assert (decoded.request.exemplars, decoded.request.metadata) == (1, 2)
    assert (decoded.batches, decoded.refusals) == ([], [])
    assert decode_samples(b"").batches == []


@pytest.mark.parametrize("body", [b"up 1\n", GOOD[:-1], nested(4, b"") + nested(5, b"\x0a\x00")])
def test_what_is_no_request_is_never_taken_for_an_empty_one(body):
    with pytest.raises(BadInput, match="not a WriteRequest"):
        decode_samples(body)


def test_a_small_body_cannot_ask_for_much_work():
    wide = {"__name__": "m"} | {f"l{n}": "a" for n in range(900)}
    for body, what in [
        (nested(1, b"") * 200_001, "series"),
        (nested(1, nested(2, b"") * 1_000_001), "samples"),
        (nested(1, nested(1, b"") * 2_000_001), "labels"),
        (series(wide, more=nested(2, b"") * 23_000), "cells"),
        (series({"__name__": "m", "a": "x" * 2**20}, more=nested(2, b"") * 300), "each sample"),
        (b"".join(series({"__name__": f"m{n}"}, (1, 1.0)) for n in range(10_001)), "metrics"),
    ]:
        with pytest.raises(TooLarge, match=f"{what}.*max_samples_per_send"):
            decode_samples(body)


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, 999), st.integers(0, 255)), min_size=1, max_size=4))
def test_damage_is_only_ever_bad_input(changes):
    body = bytearray(GOOD + series({"__name__": "Up", "a": "b", "time": "c"}, (5, 2.0), (6, STALE)))
    for place, byte in changes:
        body[place % len(body)] = byte
    with contextlib.suppress(BadInput):
        for one in decode_samples(bytes(body)).batches:
            one.batch.table.validate(full=True)
