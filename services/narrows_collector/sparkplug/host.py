"""The decisions of a Sparkplug host. It does no I/O, and its clock is its messages' arrival."""

from collections.abc import Iterable
from typing import Any

from narrows_collector.mqtt.inbox import Delivery
from narrows_collector.payloads.messages import BATCH_BYTES, letter_of
from narrows_collector.sparkplug import wire
from narrows_collector.sparkplug.heard import Heard, Outcome, microseconds
from narrows_collector.sparkplug.nodes import Device, Node, Nodes

MAX_NODES, MAX_METRICS = 10_000, 200_000
ASK_EVERY_US = 5_000_000

_ENOUGH_READINGS = 50_000
_LEVELS = {"NBIRTH": 4, "NDATA": 4, "NDEATH": 4, "DBIRTH": 5, "DDATA": 5, "DDEATH": 5}
_FULL = (
    f"The subscription has its limit of {MAX_NODES} edge nodes or {MAX_METRICS} metrics. Share "
    "the groups among several."
)


class Host:
    def __init__(self, nodes: Nodes) -> None:
        self.nodes = nodes
        for node in nodes.by_id.values():
            node.is_restored = True
        self._is_swept = False
        self._size = sum(node.size for node in nodes.by_id.values())

    def reconnected(self, *, resumed: bool) -> list[str]:
        """Those that were alive. Without the session a death may be missed, and so new aliases."""
        for node in self.nodes.by_id.values():
            node.seq, node.asked_us = None, 0
            for device in () if resumed else node.devices.values():
                device.aliases = {}
        return [node_id for node_id, node in self.nodes.by_id.items() if node.is_alive]

    def take(self, deliveries: Iterable[Delivery]) -> Outcome:
        """It stops early at many readings or bytes, which a few small messages can give."""
        outcome, self._is_swept = Outcome(), False
        for delivery in deliveries:
            try:
                if delivery.refusal:
                    outcome.letters.append(delivery.refusal)
                # Sparkplug retains none of these, so one that is retained is of unknown age.
                elif not delivery.retained:
                    self._take(delivery, outcome)
            except ValueError as error:
                outcome.letters.append(letter_of(delivery.topic, str(error), delivery.payload))
            outcome.messages += 1
            if len(outcome.readings) >= _ENOUGH_READINGS or outcome.unpacked_bytes > BATCH_BYTES:
                break
        return outcome

    def _take(self, delivery: Delivery, outcome: Outcome) -> None:
        levels = delivery.topic.split("/")
        if levels[1:2] == ["STATE"] or levels[2:3] in (["NCMD"], ["DCMD"]):
            return
        if len(levels) < 4 or _LEVELS.get(kind := levels[2]) != len(levels) or "" in levels:
            raise ValueError("The topic is not spBv1.0/GROUP/TYPE/NODE[/DEVICE]. Correct it.")
        (payload, size), node_id = wire.parse(delivery.payload), f"{levels[1]}/{levels[3]}"
        outcome.unpacked_bytes += size
        if len(payload.metrics) > MAX_METRICS:
            raise ValueError(
                f"The payload has more than {MAX_METRICS} metrics. Send fewer at once."
            )
        try:
            time_us = microseconds(payload.timestamp) or delivery.arrival_us
        except ValueError as error:
            raise ValueError(f"The payload cannot be read: {error}.") from None
        heard = Heard(delivery.topic, node_id, "".join(levels[4:]), payload, time_us, outcome)
        if kind == "NDEATH":
            self._node_died(heard, delivery.arrival_us)
            return
        node = self._node(node_id)
        is_in_step = kind == "NBIRTH" or _is_next(node, heard)
        node.seq = payload.seq
        faults: list[str] = []
        if kind == "DDEATH":
            _mark_stale(heard, node, [heard.device], max(time_us, node.stated_us + 1))
        else:
            device = self._born(node, heard) if "BIRTH" in kind else _vouched(node, heard)
            faults = heard.read(device)
            is_in_step &= device.is_alive and not heard.has_strangers
        node.stated_us, node.heard_us = time_us, delivery.arrival_us
        node.needs_birth = kind != "NBIRTH" and (node.needs_birth or not is_in_step)
        if node.needs_birth and abs(delivery.arrival_us - node.asked_us) >= ASK_EVERY_US:
            node.asked_us = delivery.arrival_us
            outcome.rebirths.append(node_id)
        if faults:
            more = f" So it is with {len(faults) - 1} more." if faults[1:] else ""
            raise ValueError(f"{faults[0]}.{more} Any other metrics are stored.")

    def _node(self, node_id: str) -> Node:
        if node_id not in self.nodes.by_id:
            self._make_room(0)
            self.nodes.by_id[node_id] = Node()
        return self.nodes.by_id[node_id]

    def _make_room(self, metrics: int, keep: Node | None = None) -> None:
        """Forgets the dead when it must, but looks for them in vain only once in a batch."""
        by_id = self.nodes.by_id

        def is_full() -> bool:
            return self._size + metrics > MAX_METRICS or len(by_id) + (keep is None) > MAX_NODES

        if is_full() and not self._is_swept:
            for node_id, node in list(by_id.items()):
                self._size -= node.size
                node.devices = {name: each for name, each in node.devices.items() if each.is_alive}
                self._size += node.size
                if not node.devices and node is not keep:
                    del by_id[node_id]
        self._is_swept = is_full()
        if self._is_swept:
            raise ValueError(_FULL)

    def _born(self, node: Node, heard: Heard) -> Device:
        device, old = heard.as_birth(), node.devices.get(heard.device)
        freed = 1 + len(old.types) if old and old.is_alive else 0
        self._make_room(1 + len(device.types) - freed, node)
        if not heard.device:
            if (bd_seq := _bd_seq(heard.payload)) != node.bd_seq:
                _mark_stale(heard, node, list(node.devices), heard.time_us - 1)
            node.bd_seq, node.born_us, node.is_restored = bd_seq, heard.time_us, False
        if old := node.devices.get(heard.device):
            gone = old.types.keys() - device.types.keys() - old.unstored if old.is_alive else ()
            heard.stale(heard.device, gone, heard.time_us)
            device.stale_us = old.stale_us
            self._size -= 1 + len(old.types)
        node.devices[heard.device], heard.outcome.changed = device, True
        self._size += 1 + len(device.types)
        return device

    def _node_died(self, heard: Heard, arrival_us: int) -> None:
        """The time in a will is that of its connecting, if it has any."""
        node, bd_seq = self.nodes.by_id.get(heard.node_id), _bd_seq(heard.payload)
        if node and (bd_seq == node.bd_seq or None in (bd_seq, node.bd_seq)):
            _mark_stale(heard, node, list(node.devices), node.clock_at(arrival_us))
            node.seq = None


def _is_next(node: Node, heard: Heard) -> bool:
    if node.seq is None or not heard.payload.HasField("seq"):
        return node.seq is not None
    if (seq := heard.payload.seq) != (expected := (node.seq + 1) % 256):
        heard.outcome.gaps.append(f"{heard.node_id} sent seq {seq} where {expected} was next.")
    return bool(seq == expected)


def _vouched(node: Node, heard: Heard) -> Device:
    """The birth that this data follows. After a crash, data may come again from before it."""
    device = node.devices.get(heard.device)
    if not (device and device.is_alive) or (node.is_restored and heard.time_us < node.born_us):
        return Device()
    return device


def _mark_stale(heard: Heard, node: Node, names: list[str], time_us: int) -> None:
    for name in names:
        if (device := node.devices.get(name)) and device.is_alive:
            device.is_alive, device.stale_us, heard.outcome.changed = False, time_us, True
            heard.stale(name, device.types.keys() - device.unstored, time_us)


def _bd_seq(payload: Any) -> int | None:
    found = (each for each in payload.metrics if each.name == b"bdSeq")
    return next((each.long_value or each.int_value for each in found), None)
