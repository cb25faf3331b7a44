"""A data value as a reading."""

import base64
from dataclasses import fields, is_dataclass
from datetime import UTC, datetime
from typing import Any

import orjson
from asyncua import ua

from narrows.model.batch import microseconds
from narrows_collector.payloads.readings import NO_VALUE, Reading, Value, of_integer

TAGS = ("node",)

_QUALITIES = ("good", "uncertain", "bad", "bad")
_OVERFLOW = 0x0480
_CODE = 0xFFFF0000


def reading_of(
    name: str, data: ua.DataValue, now_us: int, last_us: int | None, good_us: int | None
) -> Reading:
    """`last_us` is the time of the variable's reading before it, and `good_us` of its last good."""
    code = data.StatusCode.value if data.StatusCode else 0
    quality, server_us = _QUALITIES[code >> 30], time_of(data.ServerTimestamp) or now_us
    time_us = time_of(data.SourceTimestamp) or server_us
    # A source that has failed may keep its last time, and must not spoil the row of that time.
    has_failed = quality == "bad" and time_us == last_us and data.to_python() is None
    if has_failed or (quality != "good" and time_us == good_us):
        time_us = max(server_us, time_us + 1)
    return Reading(name, (name,), time_us, *_value(data.to_python()), quality, code & _CODE)


def has_overflowed(data: ua.DataValue) -> bool:
    """Its variable's queue at the server has dropped values before it."""
    return bool(data.StatusCode and data.StatusCode.value & _OVERFLOW == _OVERFLOW)


def time_of(moment: datetime | None) -> int | None:
    """The first day of 1601 stands for none."""
    if moment is None or moment.year <= 1601:
        return None
    return microseconds(moment.replace(tzinfo=moment.tzinfo or UTC))


def _value(value: Any) -> Value:
    if value is None:
        return NO_VALUE
    if isinstance(value, int | float):
        return of_integer(int(value)) if isinstance(value, int) else (value, None)
    if not isinstance(value, str):
        options = orjson.OPT_UTC_Z | orjson.OPT_PASSTHROUGH_DATACLASS
        written = orjson.dumps(value, default=_plain, option=options)
        value = plain if isinstance(plain := orjson.loads(written), str) else written.decode()
    return None, value.encode(errors="backslashreplace").decode()


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, ua.LocalizedText):
        return value.Text
    if isinstance(value, ua.NodeId | ua.QualifiedName):
        return value.to_string()
    if isinstance(value, ua.Variant):
        return value.Value
    if is_dataclass(value):
        return {f.name: getattr(value, f.name) for f in fields(value) if f.name != "Encoding"}
    return str(value)
