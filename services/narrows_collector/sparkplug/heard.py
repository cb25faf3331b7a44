"""One Sparkplug message: the metrics that it declares, and the readings that it gives."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from narrows.model.batch import MAX_TIME_US
from narrows_collector.payloads.messages import MAX_LABEL, Letter
from narrows_collector.payloads.readings import Reading
from narrows_collector.sparkplug.metrics import quality_of, text, value_of
from narrows_collector.sparkplug.nodes import Device

TAGS = ("group_id", "node", "device", "metric")

_CONTROLS = ("Node Control/", "Device Control/")


@dataclass
class Outcome:
    messages: int = 0
    unpacked_bytes: int = 0
    readings: list[Reading] = field(default_factory=list)
    letters: list[Letter] = field(default_factory=list)
    rebirths: list[str] = field(default_factory=list)
    """GROUP/NODE of those to ask."""
    gaps: list[str] = field(default_factory=list)
    changed: bool = False
    """The nodes must be saved before the messages are acknowledged."""
    echoes: dict[tuple[object, int], int] = field(default_factory=dict)
    """By series and time, the number of the reading that follows a stale mark."""

    def echo(self, reading: Reading) -> None:
        """In place of any earlier one, which is no loss: that has its own time too."""
        at = self.echoes.setdefault((reading.series, reading.time_us), len(self.readings))
        self.readings[at : at + 1] = [reading]


@dataclass
class Heard:
    topic: str
    node_id: str
    device: str
    payload: Any
    time_us: int
    outcome: Outcome
    has_strangers: bool = False
    """It has a metric that its birth lacks."""

    def as_birth(self) -> Device:
        device = Device(is_alive=True)
        for name, metric, _ in _members(self.payload.metrics, {}):
            if 0 < len(name) <= MAX_LABEL:
                device.types[name] = metric.datatype
                if metric.is_transient or _is_control(name) or metric.HasField("template_value"):
                    device.unstored.add(name)
                if metric.HasField("alias"):
                    # An alias that two metrics claim stands for neither.
                    is_taken = device.aliases.setdefault(metric.alias, name) != name
                    device.aliases[metric.alias] = "" if is_taken else name
        return device

    def read(self, device: Device) -> list[str]:
        """Adds its readings to the outcome, and returns why any metric gave none."""
        faults, readings = [], self.outcome.readings
        series = (*self.node_id.split("/"), self.device or None)
        for name, metric, outer in _members(self.payload.metrics, device.aliases):
            self.has_strangers |= name not in device.types
            if not name:
                faults.append(
                    f"No birth that was heard gives the alias {metric.alias} to one metric"
                )
                continue
            if len(name) > MAX_LABEL:
                faults.append(f"The name {name[:100]!r}... is longer than {MAX_LABEL} characters")
                continue
            holds = metric.WhichOneof("value")
            if name in device.unstored or metric.is_transient or holds == "template_value":
                continue
            try:
                if name not in device.types and _is_control(name):
                    continue
                value = value_of(metric, holds, metric.datatype or device.types.get(name, 0))
                time_us = microseconds(metric.timestamp or outer.timestamp) or self.time_us
            except ValueError as error:
                faults.append(f"The metric {name[:100]!r} cannot be read: {error}")
                continue
            is_past = metric.is_historical or outer.is_historical
            reading = Reading(
                self.topic, (*series, name), time_us, *value, *quality_of(metric), is_past or None
            )
            readings.append(reading)
            # A birth may give a value its old time, and the mark must not stay the latest row.
            if time_us <= device.stale_us and not is_past:
                self.outcome.echo(reading._replace(time_us=device.stale_us + 1))
        return faults

    def stale(self, device: str, names: Iterable[str], time_us: int) -> None:
        series = (*self.node_id.split("/"), device or None)
        self.outcome.readings += [
            Reading(self.topic, (*series, name), time_us, None, None, "stale") for name in names
        ]


def microseconds(timestamp_ms: int) -> int:
    if timestamp_ms * 1000 > MAX_TIME_US // 2:
        raise ValueError(f"its timestamp {timestamp_ms} is not in milliseconds since 1970")
    return timestamp_ms * 1000


def _is_control(name: str) -> bool:
    return name == "bdSeq" or name.startswith(_CONTROLS)


def _members(
    metrics: Any, aliases: dict[int, str], prefix: str = "", outer: Any = None
) -> Iterator[tuple[str, Any, Any]]:
    """Each metric's name, or none, and the outermost metric around it. A template is a folder."""
    for metric in metrics:
        if metric.name:
            name = prefix + text(metric.name)
        else:
            name = aliases.get(metric.alias, "") if metric.HasField("alias") else ""
        if not metric.HasField("template_value"):
            yield name, metric, outer or metric
        elif not metric.template_value.is_definition:
            yield name, metric, outer or metric
            if 0 < len(name) <= MAX_LABEL:
                inner = metric.template_value.metrics
                yield from _members(inner, aliases, f"{name}/", outer or metric)
