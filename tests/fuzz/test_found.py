"""Faults that fuzzing has found. A long input would take hours if time were squared."""

import re

import pyarrow as pa
import pytest

from narrows.algorithms.placement.privacy import Exposure, _coarsened
from narrows.formats import ipc
from narrows.formats.templates import fill
from narrows.model.boxes import Aggregate
from narrows.model.errors import BadInput
from narrows.model.schema import StreamSchema
from narrows.model.subscriptions import Subscription
from narrows.model.topics import Pattern
from narrows_collector.payloads.formats import Payloads
from narrows_collector.payloads.messages import Message
from narrows_collector.payloads.objects import objects_in
from narrows_loadgen.fleet import Fleet
from narrows_postgres.errors import Refusal
from narrows_postgres.greeting import initial_values
from tests.fuzz.specs import SPECS
from tests.fuzz.targets import TARGETS

LONG = 2**19


def test_a_payload_of_digits_and_then_a_letter_is_text():
    spec, text = Subscription(**SPECS["subscription"][0], format="value"), "1" * LONG + "x"
    (rows,) = Payloads(spec).decode([Message("a", text.encode(), {}, 0)], lambda _: None).tables
    assert text in rows.batch.table.to_pylist()[0].values()


@pytest.mark.parametrize("payload", [b"\v", b"{}\f"])
def test_a_payload_that_ends_in_an_unusual_space_is_not_json(payload):
    with pytest.raises(ValueError, match="not valid JSON"):
        objects_in(payload)


def test_braces_that_are_never_closed_name_nothing():
    unclosed = "{{" + " " * LONG
    assert fill(f"a {{{{ a b }}}} {unclosed}", {"a b": 1}).content == f"a 1 {unclosed}".encode()
    with pytest.raises(ValueError):
        Pattern.of(unclosed)


def test_a_postgres_client_s_endless_options_are_passed_over_or_refused():
    assert initial_values({"options": "-" * LONG}) == ({}, [])
    with pytest.raises(Refusal):
        initial_values({"statement_timeout": "5" + " " * LONG + "x"})


def test_an_aggregate_with_endless_spaces_does_not_pass_a_privacy_rule():
    summed = Aggregate.model_construct(aggregate={"x": f"sum({' ' * LONG}-v)"}, window=3600)
    stream = StreamSchema(name="s", identity="series", columns=[])
    assert _coarsened(Exposure("s"), summed, stream) == Exposure("s")


def test_an_arrow_zone_that_is_not_utf_8_is_refused():
    body = ipc.pack(pa.table({"time": pa.array([1], pa.timestamp("s", "UTC"))}))
    with pytest.raises(BadInput, match="valid Arrow"):
        TARGETS["arrow"].read(body.replace(b"UTC", b"UT\xff"))


@pytest.mark.parametrize("scale", [136, -39])
def test_a_decimal_whose_scale_is_out_of_range_is_refused(scale):
    price = pa.Array.from_buffers(pa.decimal128(3, scale), 1, [None, pa.py_buffer(bytes(16))])
    with pytest.raises(BadInput, match="scale of price"):
        TARGETS["arrow"].read(ipc.pack(pa.table({"price": price})))


def test_the_greatest_float_of_sealed_rows_is_a_number(tmp_path):
    with Fleet(tmp_path) as fleet:
        site = fleet.start("plant")
        site.append_table("pumps", pa.table({"heat": [71.5, None, 3.25]}))
        site.http.post(f"{site.url}/v1/flush").raise_for_status()
        for here_only in (True, False):
            question = {"sql": "SELECT max(heat) FROM pumps", "here_only": here_only}
            assert site.http.post(f"{site.url}/v1/query", json=question).json()["rows"] == [[71.5]]


def test_a_size_that_json_cannot_hold_is_refused():
    with pytest.raises(BadInput, match="JSON cannot hold"):
        TARGETS["specs"].read(b"retention\n{stream: a, mode: coarsen, max_bytes: 99999999999GB}")


def test_the_openapi_document_is_whole_and_describes_errors_as_they_are_sent(tmp_path):
    with Fleet(tmp_path) as fleet:
        site = fleet.start("plant")
        answer = site.http.get(f"{site.url}/openapi.json")
    document = answer.json()
    defined = {f"#/components/schemas/{name}" for name in document["components"]["schemas"]}
    assert set(re.findall(r'"\$ref":"([^"]*)"', answer.text)) <= defined
    responses = document["paths"]["/v1/firings"]["get"]["responses"]
    assert list(responses) == ["200", "default"]
    assert list(responses["default"]["content"]) == ["application/problem+json"]
