"""From payloads to tables."""

import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from narrows.model.schema import Column, StreamSchema
from narrows.model.subscriptions import Subscription
from narrows.model.topics import Pattern
from narrows_collector import overwrites
from narrows_collector.payloads.formats import Payloads
from narrows_collector.payloads.json_rows import JsonRows
from narrows_collector.payloads.lines import Lines
from narrows_collector.payloads.messages import Message
from narrows_collector.payloads.objects import objects_in
from narrows_collector.payloads.values import Values

ARRIVAL_US = 1_761_442_260 * 10**6  # 2025-10-26T01:31:00Z
NOON_US = 1_738_324_800 * 10**6  # 2025-01-31T12:00:00Z


def spec_of(**options):
    stream = None if options.get("format") == "lines" else "s"
    return Subscription(stream=stream, mqtt={"url": "mqtt://b", "topics": "t"}, **options)


def messages_of(payloads, tags=(), **more):
    return [
        Message(
            "t",
            p.encode() if isinstance(p, str) else p,
            dict(tags),
            (ARRIVAL_US + n) * 1000,
            **more,
        )
        for n, p in enumerate(payloads)
    ]


def rows_of(decoded):
    rows = []
    for each in decoded.tables:
        table = each.batch.table
        assert len(each.origins) == len(table) > 0
        table = table.set_column(0, "time", table["time"].cast("int64"))
        rows += [{k: v for k, v in row.items() if v is not None} for row in table.to_pylist()]
    return rows


def read(*payloads, stored=(), topic_tags=(), **options):
    """Rows, and the reasons of dead letters."""
    columns = tuple(Column(name=name, type=kind) for name, kind in dict(stored).items())
    schema = StreamSchema(name="s", identity="series", columns=columns)
    decoded = Payloads(spec_of(**options)).decode(
        messages_of(payloads, topic_tags), lambda _: schema
    )
    return rows_of(decoded), [letter.reason for letter in decoded.letters]


def fields(rows):
    return [{k: v for k, v in row.items() if k != "time"} for row in rows]


@pytest.mark.parametrize(
    ("payload", "rows"),
    [
        (
            '{"a": {"b": 1, "c": {"d": "ü"}}, "e": [1, {}]}',
            [{"a_b": 1, "a_c_d": "ü", "e": "[1,{}]"}],
        ),
        ('[{"ts": 1738324800, "a": 1}, {"ts": 1738324801, "a": 2}]', [{"a": 1}, {"a": 2}]),
        ('{"ts": 1738324800, "a": 1}\r\n{"ts": 1738324801, "a": 2}\r\n', [{"a": 1}, {"a": 2}]),
        ('\ufeff{"a": Infinity, "b": null}\0', [{"a": math.inf}]),
        ('{"a": 18446744073709551615}', [{"a": 2**64 - 1}]),
        ('{"_site": "x", "_SITE_": "y"}', [{"_site__": "x", "_SITE_": "y"}]),
        ("[]", []),
        ("{}", []),
    ],
)
def test_json_as_devices_write_it(payload, rows):
    found, reasons = read(payload)
    assert (fields(found), reasons) == (rows, [])


@pytest.mark.parametrize(
    ("payload", "words"),
    [
        ('{"a": 1,}', "not valid JSON"),
        ("21.5", "format: value"),
        (b'{"a": "\xe9"}', "not UTF-8"),
        ('{"b": "\\ud800"}', "not UTF-8"),
        ("[" * 5000 + "]" * 5000, "too deep"),
        ('{"a": "high"}', "that column holds a number"),
        ('{"a": 1, "A": 2}', "twice"),
        ('{"a": {"b": 1}, "a_b": 2}', "Two values"),
        ('{"a": 9007199254740993}', "lose digits"),
        ('{"b": 123456789012345678901234}', "lose digits"),
        ('{"a": 1e400}', "too large a number"),
        ('{"\\n": 1}', "empty"),
        ('{"a": 1, "time": "01/02/2025 10:00"}', "time_format"),
        ('{"a": 1, "ts": 86012}', "time: arrival"),
        ('{"a": 1, "time": true}', "cannot be read"),
        (json.dumps({f"k{n}": 1 for n in range(1001)}), "more than 1000"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_json_payload_costs_only_itself(payload, words):
    rows, reasons = read('{"a": 1}', payload, '{"A": 1.5}')
    assert fields(rows) == [{"a": 1}, {"a": 1.5}]
    assert reasons
    assert all(words in reason for reason in reasons), reasons


def test_the_stream_decides_a_columns_kind_and_else_a_number_does():
    payloads = '{"a": "n/a"}', '{"a": 2}'
    assert fields(read(*payloads)[0]) == [{"a": 2}]
    assert fields(read(*payloads, stored={"A": "VARCHAR"})[0]) == [{"a": "n/a"}, {"a": "2"}]


def test_a_row_that_its_batch_overwrites_is_kept_as_a_dead_letter():
    def lost(*payloads, **options):
        spec = spec_of(**options)
        (rows,) = Payloads(spec).decode(messages_of(payloads), lambda _: None).tables
        kept = [json.loads(each.content)["row"] for each in overwrites.letters_for(spec, rows)]
        return fields(kept)

    payloads = [f'{{"ts": 1738324800, "machine": "{name}", "v": NaN}}' for name in "abb"]
    assert lost(*payloads) == [{"machine": "a", "v": "nan"}]
    assert lost('[{"v": 1}, {"w": 1}, {"v": 2}]') == [{"v": 1}]
    assert lost("s v=1\ns v=2\ns v=3", format="lines") == [{"v": 1}, {"v": 2}]
    assert lost(*payloads, tags="machine") == lost(*payloads, identity="append") == []


def test_a_long_key_is_not_copied_for_each_value_below_it():
    payload = json.dumps({"k" * 1000: {f"{n}": n for n in range(100)}}).encode()
    (flat,) = objects_in(payload)
    assert sum(map(len, flat)) < len(payload)
    assert "longer than" in read(payload)[1][0]


def test_keys_that_are_ids_stop_at_the_limit_of_columns():
    rows, reasons = read(*(f'{{"k{n}": 1}}' for n in range(1010)))
    assert (len(rows), len(reasons)) == (1000, 10)


def test_tags_are_text_and_the_topics_come_first():
    payload = '{"Unit": 7, "line": "other", "v": 1}'
    rows, _ = read(payload, tags="unit", topic_tags={"line": "a"})
    assert fields(rows) == [{"line": "a", "Unit": "7", "v": 1}]


@pytest.mark.parametrize(
    ("written", "options", "expected"),
    [
        ('"2025-01-31T13:00:00+01:00"', {}, NOON_US),
        ('" 31 jan 2025 12:00 PM"', {}, NOON_US),
        ('"2025/01/31 13:00"', {"timezone": "Europe/Rome"}, NOON_US),
        ('"31.01.2025 12:00"', {"time_format": "%d.%m.%Y %H:%M"}, NOON_US),
        ("20250131120000", {"time_format": "%Y%m%d%H%M%S"}, NOON_US),
        ("1738324800.25", {}, NOON_US + 250_000),
        ('"1738324800,25"', {}, NOON_US + 250_000),
        ("1738324800000", {}, NOON_US),
        ("1.7383248e12", {}, NOON_US),
        ("5", {"precision": "MS"}, 5000),
        # The clocks went back at 03:00, and it arrived just after the second 02:30.
        ('"2025-10-26 02:30:00"', {"timezone": "Europe/Rome"}, ARRIVAL_US - 60 * 10**6),
    ],
)
def test_times_as_people_write_them(written, options, expected):
    payload = f'{{"Timestamp": {written}, "v": 1}}'
    assert read(payload, **options) == ([{"time": expected, "v": 1}], [])
    assert read(payload, '{"time": "never"}', **options)[0] == [{"time": expected, "v": 1}]


@pytest.mark.parametrize("written", ["1738324800000000123", "1738324800.000000123"])
def test_nanoseconds_are_kept(written):
    assert read(f'{{"time": {written}, "v": 1}}')[0] == [{"time": NOON_US, "_nanos": 123, "v": 1}]


def test_choosing_the_key_of_the_time():
    payload = '{"time": 12, "meta": {"at": 1738324800}}'
    assert read(payload, time="Meta_At")[0] == [{"time": NOON_US, "time_": 12}]
    assert read(payload, time="arrival")[0][0]["time"] == ARRIVAL_US
    assert "has no 'at'" in read(payload, time="at")[1][0]


@pytest.mark.parametrize(
    ("payload", "decimal", "row"),
    [
        (" -21.5\r\n", None, {"value": -21.5}),
        ("21,5", None, {"value": 21.5}),
        ("0,125", None, {"value": 0.125}),
        ("1.234,5", None, {"value": 1234.5}),
        ("1,234.5", None, {"value": 1234.5}),
        ("1\u00a0234,5", None, {"value": 1234.5}),
        ("1,234", ",", {"value": 1.234}),
        ("1,234", ".", {"value": 1234}),
        ("1.234", None, {"value": 1.234}),
        ("1E3\0", None, {"value": 1000}),
        ("007", None, {"value": 7, "text": "007"}),
        ("9007199254740993", None, {"value": 2.0**53, "text": "9007199254740993"}),
        ("9,007,199,254,740,993", None, {"value": 2.0**53, "text": "9,007,199,254,740,993"}),
        ("12E45678", None, {"value": math.inf, "text": "12E45678"}),
        ("1e-400", None, {"value": 0, "text": "1e-400"}),
        ("00e1", None, {"value": 0, "text": "00e1"}),
        ("0.0", None, {"value": 0}),
        ("False", None, {"value": 0}),
        ("192.168.100.200", None, {"text": "192.168.100.200"}),
        ("1_000", None, {"text": "1_000"}),
        ("<b>off</b>", None, {"text": "<b>off</b>"}),
    ],
)
def test_bare_values(payload, decimal, row):
    assert read(payload, format="value", decimal=decimal) == ([{"time": ARRIVAL_US} | row], [])


def test_an_ambiguous_number_is_not_guessed():
    assert "Set `decimal`" in read("1,234", format="value")[1][0]


def test_a_quote_left_open_does_not_run_on_into_the_next_payload():
    rows, reasons = read('s a="open', 's,t=x a=", 1', 's a="two\nlines"', "s b=1", format="lines")
    assert fields(rows) == [{"a": "two\nlines"}, {"b": 1}]
    assert len(reasons) == 2


def test_every_refused_line_is_kept_and_each_line_has_its_own_messages_time_and_tags():
    payloads = [f"# note\r\ns v={n}\r\n\r\ns v=high{n}" for n in range(300)]
    messages = [m._replace(tags={"n": str(n)}) for n, m in enumerate(messages_of(payloads))]
    decoded = Payloads(spec_of(format="lines")).decode(messages, lambda _: None)
    assert rows_of(decoded) == [{"time": ARRIVAL_US + n, "n": str(n), "v": n} for n in range(300)]
    kept = [json.loads(letter.content)["payload"] for letter in decoded.letters]
    assert kept == [f"s v=high{n}" for n in range(300)]


@pytest.mark.parametrize(
    ("form", "timed", "untimed"),
    [("json", '{"time": 1738324800, "v": 1}', '{"v": 2}'), ("lines", "s v=1 1", "s v=2")],
)
def test_of_a_repeat_only_rows_with_their_own_times_count(form, timed, untimed):
    messages = messages_of([timed, untimed, "bad"], is_repeat=True)
    decoded = Payloads(spec_of(format=form)).decode(messages, lambda _: None)
    assert ([row["v"] for row in rows_of(decoded)], decoded.letters) == ([1], [])


def test_a_payload_that_breaks_its_reader_blocks_no_other(monkeypatch):
    monkeypatch.setattr(Values, "_value", lambda _, text: (1 / int(text), None))
    rows, reasons = read("1", "0", "2", format="value")
    assert ([row["value"] for row in rows], len(reasons)) == ([1, 0.5], 1)


_KEYS = st.sampled_from(["time", "TS", "a", "A", "a_a", "_nanos", "line", "unit", "", "__narrows"])
_SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8)
_DOCUMENTS = st.recursive(
    _SCALARS | st.sampled_from(["2025-01-31", "0001-01-01", "9999-12-31T23:59:59", 10**400]),
    lambda inner: st.dictionaries(_KEYS, inner, max_size=4) | st.lists(inner, max_size=3),
)
_LINES = st.lists(st.sampled_from([*' ,="\\\n#1.', "s", "s a=1", "line", " a=", "i"])).map("".join)


@pytest.mark.parametrize(
    ("reader", "options", "payloads"),
    [
        (JsonRows, {"tags": "unit", "timezone": "Asia/Tokyo"}, _DOCUMENTS.map(json.dumps)),
        (Values, {"format": "value"}, st.text("01.,-e '", min_size=1) | st.binary(min_size=1)),
        (Lines, {"format": "lines"}, _LINES),
    ],
)
@given(data=st.data())
def test_no_payload_breaks_a_reader_or_vanishes(reader, options, payloads, data):
    messages = messages_of(data.draw(st.lists(payloads, min_size=1, max_size=6)), {"line": "a"})
    messages = [message._replace(topic=str(n)) for n, message in enumerate(messages)]
    decode = reader(spec_of(**options)).decode

    def heard(some):
        decoded = decode(some, lambda _: None)
        places = {rows.places[origin] for rows in decoded.tables for origin in rows.origins}
        return places | {letter.place for letter in decoded.letters}

    assert heard(messages) == {place for message in messages for place in heard([message])}


@given(
    *[st.lists(st.sampled_from(["a", "b", "+", "$s"]), min_size=1, max_size=3)] * 2, st.booleans()
)
def test_topics_match_as_in_paho(levels, topic, is_open):
    from paho.mqtt.client import topic_matches_sub

    pattern, name = "/".join(levels + ["#"] * is_open), "/".join(topic).replace("+", "c")
    assert (Pattern.of(pattern).tags(name) is not None) == topic_matches_sub(pattern, name)
