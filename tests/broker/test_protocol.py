"""Two ends of a link without any I/O, on a simulated clock."""

import heapq
import itertools
import zlib
from collections import deque

import pytest
from hypothesis import given
from hypothesis import strategies as st

from narrows.model.link import ARROWS, CATALOG, FRAGMENT, MAX_MESSAGE_BYTES, TRANSFER
from narrows_broker.exchanges import FRAME_BYTES, MAX_STREAMS, STREAM_WINDOW_BYTES
from narrows_broker.gate import Gate
from narrows_broker.meter import Meter
from narrows_broker.protocol import MISSED_HEARTBEATS, LinkProtocol
from narrows_broker.uplink import redial_delay_s
from narrows_broker.window import MIN_WINDOW_BYTES
from narrows_broker.wire import Codec, Kind, LinkError, Message
from tests.broker.fakes import noise


class Wire:
    """A link with a rate, a delay and a queue without end, as TCP's buffers nearly are."""

    def __init__(self, bits_per_s=1e9, round_trip_s=0.0, gate=None):
        self.meter = Meter()
        self.parent = LinkProtocol("parent", self.meter)
        self.child = LinkProtocol("child", Meter(), gate)
        self.now = 0.0
        self.asked = deque()
        self.read = {}
        self._byte_s, self._delay_s = 8 / bits_per_s, round_trip_s / 2
        self._free_at = {self.parent: 0.0, self.child: 0.0}
        self._in_flight, self._order = [], itertools.count()
        self.run()

    def run(self, until=lambda: False):
        """Deliver messages, and read the exchanges in `read`, until `until` or until idle."""
        while not until():
            for sender, receiver in itertools.permutations(self._free_at):
                while outgoing := sender.next_message(self.now):
                    sent = max(self.now, self._free_at[sender]) + len(outgoing.data) * self._byte_s
                    self._free_at[sender] = sent
                    arrival = (sent + self._delay_s, next(self._order), receiver, outgoing.data)
                    heapq.heappush(self._in_flight, arrival)
            pause_s = self.child.pause_s(self.now)
            if pause_s and not (self._in_flight and self._in_flight[0][0] < self.now + pause_s):
                self.now += pause_s + 1e-9
                continue
            if not self._in_flight:
                return
            self.now, _, receiver, data = heapq.heappop(self._in_flight)
            for exchange in receiver.receive(data, self.now).exchanges:
                if not exchange.asking and exchange not in self.asked:
                    self.asked.append(exchange)
                if exchange in self.read:
                    self.read[exchange] += exchange.inbox
                    receiver.empty_inbox(exchange)

    def download(self, route, body):
        """The parent asks, and the child answers with `body`. Returns the parent's exchange."""
        known = len(self.asked)
        exchange = self.parent.ask(route)
        self.parent.write(exchange, b"?", end=True)
        self.read[exchange] = bytearray()
        self.run(until=lambda: len(self.asked) > known)
        self.asked[-1].status = 200
        self.child.write(self.asked[-1], body, end=True)
        return exchange


def drain(protocol):
    return list(iter(lambda: protocol.next_message(0), None))


def test_higher_purposes_go_first_and_equals_take_turns():
    wire = Wire()
    routes = TRANSFER, ARROWS, FRAGMENT, FRAGMENT, CATALOG
    exchanges = [wire.parent.ask(route) for route in routes]
    for exchange in exchanges:
        wire.parent.write(exchange, bytes(2 * FRAME_BYTES), end=True)
    order = [exchanges.index(outgoing.exchange) for outgoing in drain(wire.parent)]
    assert order == [4, 4, 2, 3, 2, 3, 1, 1, 0, 0]


@pytest.mark.parametrize("route", [TRANSFER, ARROWS, FRAGMENT])
def test_bulk_stops_at_the_window_and_a_small_query_does_not(route):
    wire = Wire()
    wire.download(route, noise(2**20))
    sent = sum(len(outgoing.data) for outgoing in drain(wire.child))
    assert MIN_WINDOW_BYTES - FRAME_BYTES < sent < MIN_WINDOW_BYTES + FRAME_BYTES
    small = wire.child.ask(FRAGMENT)
    wire.child.write(small, b"x", end=True)
    assert [outgoing.exchange for outgoing in drain(wire.child)] == [small]


@pytest.mark.parametrize(
    ("large", "small"), [(TRANSFER, FRAGMENT), (ARROWS, FRAGMENT), (TRANSFER, ARROWS)]
)
def test_on_a_thin_link_bulk_fills_it_and_a_higher_purpose_barely_waits(large, small):
    wire = Wire(bits_per_s=1e6, round_trip_s=0.6)
    began, bulk = wire.now, wire.download(large, noise(8 * 2**20))
    waits = []
    while not bulk.inbox_ended:
        asked_at, query = wire.now, wire.download(small, b"answer")
        wire.run(until=lambda query=query: query.inbox_ended)
        waits.append(wire.now - asked_at)
    assert max(waits) < 2 * 0.6
    assert 8 * len(wire.read[bulk]) / (wire.now - began) > 0.9e6


def test_a_rate_limit_holds_bulk_and_lets_a_small_query_pass():
    gate = Gate()
    gate.bytes_per_s = 8000
    wire = Wire(round_trip_s=0.05, gate=gate)
    began, bulk = wire.now, wire.download(TRANSFER, noise(2**20))
    waits = []
    while not bulk.inbox_ended:
        asked_at, query = wire.now, wire.download(FRAGMENT, b"answer")
        wire.run(until=lambda query=query: query.inbox_ended)
        waits.append(wire.now - asked_at)
    assert max(waits) < 0.06
    assert 0.5 * 8000 < len(wire.read[bulk]) / (wire.now - began) < 8000


def test_many_small_answers_keep_to_the_rate_limit_too():
    gate = Gate()
    gate.bytes_per_s = 8000
    wire = Wire(gate=gate)
    for number in range(100):
        wire.download(FRAGMENT, noise(8000, number))
    wire.run()
    assert 95 < wire.now < 110


def test_on_a_fast_link_the_window_grows():
    wire = Wire(bits_per_s=100e6, round_trip_s=0.05)
    began, bulk = wire.now, wire.download(TRANSFER, noise(32 * 2**20))
    wire.run()
    assert 8 * len(wire.read[bulk]) / (wire.now - began) > 70e6


def test_an_unread_body_stops_at_its_stream_window():
    wire = Wire()
    exchange = wire.download(TRANSFER, bytes(3 * STREAM_WINDOW_BYTES))
    del wire.read[exchange]
    wire.run()
    assert len(exchange.inbox) == STREAM_WINDOW_BYTES


def test_bytes_that_do_not_shrink_are_seldom_tried():
    wire = Wire()
    wire.download(FRAGMENT, noise(5 * FRAME_BYTES))
    assert [outgoing.data[0] >> 7 for outgoing in drain(wire.child)] == [1, 0, 0, 0, 0]


@given(st.lists(st.tuples(st.integers(0, 200_000), st.none() | st.integers(0, 12)), max_size=8))
def test_cancelling_at_any_moment_leaves_the_other_calls_whole(plans):
    wire = Wire(round_trip_s=0.01)
    kept = []
    for size, cancel_after in plans:
        exchange = wire.download(TRANSFER, noise(size, seed=size))
        if cancel_after is None:
            kept.append((exchange, noise(size, seed=size)))
        else:
            steps = iter(range(cancel_after))
            wire.run(until=lambda steps=steps: next(steps, None) is None)
            wire.parent.close(exchange)
    wire.run()
    assert all(each.inbox_ended and wire.read[each] == body for each, body in kept)


def test_finished_and_cancelled_streams_free_their_places():
    wire = Wire()
    for number in range(3 * MAX_STREAMS):
        exchange = wire.download(FRAGMENT, b"answer")
        if number % 2:
            wire.run()
        wire.parent.close(exchange)
    assert wire.read[exchange] == b"answer"


def test_silence_ends_a_link_and_any_message_is_life():
    wire = Wire()
    wire.download(TRANSFER, noise(2**20))
    for outgoing in drain(wire.child):
        for _ in range(MISSED_HEARTBEATS):
            wire.parent.tick()
        wire.parent.receive(outgoing.data, 0)
    for _ in range(MISSED_HEARTBEATS):
        wire.parent.tick()
    with pytest.raises(LinkError, match="missed 3 heartbeats"):
        wire.parent.tick()


def test_pipeline_data_has_its_own_code_and_meter():
    assert Codec().encode(Message(Kind.RECEIPT, "pipeline")) == b"\x34"
    wire = Wire()
    wire.download(ARROWS, noise(50_000))
    wire.run()
    up = wire.meter.link_bytes.up
    assert 50_000 < up["pipeline"] < 51_000
    assert up["query"] == up["replication"] == 0


def test_a_stored_meter_gains_the_purposes_that_it_lacks():
    old = {"control": 1, "query": 2, "replication": 3}
    meter = Meter.model_validate({"link_bytes": {"up": old, "down": old}})
    expected = [("control", 1), ("query", 2), ("pipeline", 0), ("replication", 3)]
    assert list(meter.link_bytes.up.items()) == list(meter.link_bytes.down.items()) == expected


def test_a_heartbeat_each_way_costs_ten_bytes():
    wire = Wire()
    before = wire.meter.link_bytes.total
    wire.parent.tick()
    wire.child.tick()
    wire.run()
    assert wire.meter.link_bytes.total - before == 10


PRIORITY_UPDATE = bytes.fromhex("000004 10 00 00000000 00000001")


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"", "unknown header"),
        (b"\x0f", "unknown header"),
        (b"\x70", "unknown header"),
        (b"\x90\xff\xff\xff", "does not inflate"),
        (b"\x90" + zlib.compress(b"x", wbits=-15), "ends its deflate stream"),
        (Codec().encode(Message(Kind.SITES, "query", bytes(MAX_MESSAGE_BYTES + 1))), "past the"),
        (b"\x04", "never sent"),
        (b"\x01" + bytes(9), "HTTP/2 failed"),
        (Codec().encode(Message(Kind.RESPONSE, "query", PRIORITY_UPDATE)), "PriorityUpdate"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_message_ends_the_link_with_a_reason(data, complaint):
    with pytest.raises(LinkError, match=complaint):
        Wire().parent.receive(data, 0)


def test_redialling_is_quick_at_first_and_bounded_later():
    assert redial_delay_s(0, False, 0) < redial_delay_s(0, False, 1) <= 0.25
    assert redial_delay_s(60, False, 1) < 2
    assert redial_delay_s(1e6, False, 1) == 30
    assert redial_delay_s(1e6, True, 1) == 120
