"""The decisions of a Sparkplug host."""

import gzip
import json
import struct
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from narrows_collector.mqtt.inbox import Delivery
from narrows_collector.sparkplug import host as host_module
from narrows_collector.sparkplug.host import ASK_EVERY_US, Host
from narrows_collector.sparkplug.nodes import Nodes
from tests.collector import sparkplug as sp
from tests.collector.sparkplug import bd_seq, field, metric, payload

MS = 1_750_000_000_000
HEAT = metric("heat", alias=1, type=sp.INT16, int=20)


class Edge:
    """One node, whose clock is an hour behind the site's."""

    def __init__(self):
        self.host, self.ms, self.seq = Host(Nodes()), MS, -1

    def send(self, kind, *metrics, device="", node="n", seq=None, ms=None):
        self.ms += 1000
        self.seq = (self.seq + 1) % 256 if seq is None else seq
        return self.raw(kind, payload(ms or self.ms, self.seq, *metrics), device, node)

    def raw(self, kind, content, device="", node="n"):
        topic = f"spBv1.0/g/{kind}/{node}/{device}".rstrip("/")
        return self.host.take([Delivery(topic, content, (self.ms + 3_600_000) * 1000, None, False)])

    def restart(self):
        self.host = Host(Nodes.model_validate_json(self.host.nodes.model_dump_json()))
        return self.host.reconnected(resumed=True)


@pytest.fixture
def edge():
    edge = Edge()
    edge.send("NBIRTH", bd_seq(1), metric("Node Control/Rebirth", type=sp.BOOLEAN, boolean=0), HEAT)
    return edge


def told(outcome):
    return [(each.series[2:], each.value, each.quality) for each in outcome.readings]


_DATASET = field(2, "a") + field(3, sp.INT8) + field(4, field(1, field(1, 255)))


@pytest.mark.parametrize(
    ("kind", "given", "value", "text"),
    [
        (sp.INT8, {"int": 233}, -23, None),
        (sp.INT8, {"int": 2**32 - 23}, -23, None),
        (sp.INT16, {"int": 2**16 - 1}, -1, None),
        (sp.INT32, {"int": 2**31}, -(2**31), None),
        (sp.INT32, {"long": 2**64 - 5}, -5, None),
        (sp.INT64, {"long": 2**63 + 1}, -(2.0**63), str(1 - 2**63)),
        (sp.UINT32, {"int": 2**32 - 1}, 2**32 - 1, None),
        (sp.UINT32, {"long": 2**32 - 1}, 2**32 - 1, None),
        (sp.UINT64, {"long": 2**64 - 1}, 2.0**64, str(2**64 - 1)),
        (sp.FLOAT, {"float": 1.5}, 1.5, None),
        (sp.BOOLEAN, {"boolean": 1}, 1, None),
        (sp.STRING, {"string": b"caf\xe9"}, None, "caf\\xe9"),
        (sp.DOUBLE, {"double": 0.0, "null": 1}, None, None),
        (sp.BYTES, {"bytes": b"\xff"}, None, "/w=="),
        (23, {"bytes": struct.pack("<2h", -2, 3)}, None, "[-2,3]"),
        (32, {"bytes": b"\x03\0\0\0\xa0"}, None, "[true,false,true]"),
        (33, {"bytes": b"a\0\0"}, None, '["a",""]'),
        (sp.DATASET, {"dataset": _DATASET}, None, '{"columns":["a"],"rows":[[-1]]}'),
    ],
)
def test_values_in_a_birth_and_by_alias(kind, given, value, text):
    edge = Edge()
    (born,) = edge.send("NBIRTH", metric("m", alias=0, type=kind, **given), seq=77).readings
    (sent,) = edge.send("NDATA", metric(alias=0, **given)).readings
    assert (born.value, born.text) == (sent.value, sent.text) == (value, text)


def test_times_quality_history_and_what_is_not_stored(edge):
    outcome = edge.send(
        "NDATA",
        metric(alias=1, int=1, ms=5000, historical=1),
        *(metric(alias=1, int=2, properties=sp.quality(code)) for code in (0, 192, 500)),
        metric(alias=1, int=3, transient=1),
        metric("Node Control/Rebirth", boolean=0),
    )
    assert [(r.time_us, r.quality, r.status, r.historical) for r in outcome.readings] == [
        (5_000_000, "good", None, True),
        (edge.ms * 1000, "bad", 0, None),
        (edge.ms * 1000, "good", 192, None),
        (edge.ms * 1000, "stale", 500, None),
    ]


def test_a_template_is_a_folder_of_metrics():
    edge, member = Edge(), metric("rpm", type=sp.INT8, int=255)
    definition = metric("_types_/Motor", type=sp.TEMPLATE, template=member + field(5, 1))
    born = edge.send("NBIRTH", definition, metric("m1", alias=4, type=sp.TEMPLATE, template=member))
    sent = edge.send("NDATA", metric(alias=4, template=metric("rpm", int=254)))
    assert told(born) + told(sent) == [((None, "m1/rpm"), n, "good") for n in (-1, -2)]
    assert not sent.rebirths


def test_seq_wraps_and_a_gap_asks_for_a_rebirth_but_not_too_often(edge):
    outcomes = [edge.send("NDATA", metric(alias=1, int=1)) for _ in range(300)]
    assert not any(each.rebirths or each.gaps for each in outcomes)
    first, second = (edge.send("NDATA", metric(alias=1, int=1), seq=seq) for seq in (7, 9))
    assert (first.rebirths, len(first.readings), second.rebirths) == (["g/n"], 1, [])
    assert "seq 9 where 8" in second.gaps[0]
    edge.ms += ASK_EVERY_US // 1000
    assert edge.send("NDATA", metric(alias=1, int=1)).rebirths == ["g/n"]


def test_an_unknown_alias_costs_only_its_metric(edge):
    outcome = edge.send("NDATA", metric(alias=2, int=1), metric(alias=1, int=5))
    assert (told(outcome), outcome.rebirths) == ([((None, "heat"), 5, "good")], ["g/n"])
    assert "alias 2" in outcome.letters[0].reason


def test_only_the_death_of_this_birth_marks_it_and_its_devices_stale(edge):
    edge.send("DBIRTH", metric("flow", alias=1, type=sp.DOUBLE, double=1.0), device="d")
    assert told(edge.send("DDATA", metric(alias=1, double=2.0), device="d"))[0][0] == ("d", "flow")
    assert not edge.raw("NDEATH", payload(1, None, bd_seq(0))).readings
    edge.ms += 7000
    death = edge.raw("NDEATH", payload(1, None, bd_seq(1)))
    assert told(death) == [((None, "heat"), None, "stale"), (("d", "flow"), None, "stale")]
    assert {each.time_us for each in death.readings} == {edge.ms * 1000}
    assert not edge.raw("NDEATH", payload(1, None, bd_seq(1))).readings
    assert edge.send("NDATA", metric(alias=1, int=1)).letters


def test_after_a_rebirth_the_latest_row_is_not_the_stale_mark(edge):
    (mark,) = edge.raw("NDEATH", payload(1, None, bd_seq(1))).readings
    born = edge.send("NBIRTH", bd_seq(2), metric("heat", type=sp.INT16, int=20, ms=MS))
    assert [each.time_us for each in born.readings] == [MS * 1000, mark.time_us + 1]


def test_only_the_last_of_several_early_values_follows_the_stale_mark(edge):
    edge.raw("NDEATH", payload(MS, None, bd_seq(1)))
    edge.send("NBIRTH", bd_seq(2), HEAT)
    outcome = edge.send("NDATA", *(metric(alias=1, ms=MS + n, int=n) for n in range(3)))
    assert [each.value for each in sorted(outcome.readings)] == [0, 1, 2, 2]


def test_a_devices_death_a_missed_death_and_a_metric_that_is_gone(edge):
    for device in ("d", "e"):
        edge.send("DBIRTH", HEAT, device=device)
    assert told(edge.send("DDEATH", device="d")) == [(("d", "heat"), None, "stale")]
    assert told(edge.send("NBIRTH", bd_seq(1))) == [((None, "heat"), None, "stale")]
    assert told(edge.send("NBIRTH", bd_seq(2))) == [(("e", "heat"), None, "stale")]


def test_aliases_outlast_a_restart_only_while_they_can_be_trusted(edge):
    assert edge.restart() == ["g/n"]
    assert edge.send("NDATA", metric(alias=1, int=1), ms=MS - 1).letters
    assert edge.send("NDATA", metric(alias=1, int=1)).readings
    edge.host.reconnected(resumed=False)
    assert edge.send("NDATA", metric(alias=1, int=1)).letters


@pytest.mark.parametrize("pack", [zlib.compress, gzip.compress])
def test_a_compressed_payload(edge, pack):
    def packed(content):
        return field(4, "SPBV1.0_COMPRESSED") + field(5, pack(content))

    assert edge.raw("NDATA", packed(payload(MS, 1, metric(alias=1, int=9)))).readings[0].value == 9
    assert "unpacks past" in edge.raw("NDATA", packed(bytes(2**23))).letters[0].reason


def test_small_messages_cannot_fill_the_memory(edge):
    inner = b"".join(metric(f"m{n}", type=sp.INT8, int=1) for n in range(100))
    outcome = edge.send("NDATA", metric("x" * 2000, type=sp.TEMPLATE, template=inner))
    assert not outcome.readings
    assert "longer than" in outcome.letters[0].reason

    body = zlib.compress(payload(MS, 1, metric("note", type=sp.STRING, string="x" * 3 * 2**20)))
    packed = field(4, "SPBV1.0_COMPRESSED") + field(5, body)
    assert edge.host.take([Delivery("spBv1.0/g/NDATA/n", packed, 1, None, False)] * 5).messages == 2


def test_past_the_limits_the_dead_make_room(edge, monkeypatch):
    monkeypatch.setattr(host_module, "MAX_NODES", 2)
    monkeypatch.setattr(host_module, "MAX_METRICS", 7)
    assert edge.send("NBIRTH", HEAT, node="second").readings
    assert "limit" in edge.send("NBIRTH", HEAT, node="third").letters[0].reason
    assert "limit" in edge.send("DBIRTH", HEAT, device="d").letters[0].reason
    edge.raw("NDEATH", payload(1, None, bd_seq(1)))
    assert edge.send("NBIRTH", HEAT, node="third").readings
    assert edge.host.nodes.by_id.keys() == {"g/second", "g/third"}


@given(st.sampled_from(["NBIRTH", "NDATA", "NDEATH", "DDATA", "X"]), st.data())
def test_no_damaged_payload_breaks_the_host(kind, data):
    edge = Edge()
    table = metric("t", type=sp.DATASET, dataset=_DATASET, properties=sp.quality(0))
    content = bytearray(payload(MS, 0, bd_seq(1), HEAT, table))
    edge.raw("NBIRTH", bytes(content))
    for at in data.draw(st.lists(st.integers(0, len(content) - 1), max_size=3)):
        content[at] = data.draw(st.integers(0, 255))
    for letter in edge.raw(kind, bytes(content)).letters:
        assert json.loads(letter.content)
