"""What a source hands over, and what comes of reading it."""

import base64
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import orjson
import pyarrow as pa

from narrows.formats.rows.cells import Ints
from narrows.model.batch import NANOS_TYPE, TIME_TYPE, Batch
from narrows.model.names import NANOS, TIME
from narrows.model.schema import StreamSchema

MAX_PAYLOAD_BYTES = 4 * 2**20
BATCH_MESSAGES, BATCH_BYTES = 5000, 4 * 2**20

MAX_LABEL = 1024
"""Of a topic, a key or a metric's name, which each of a payload's rows repeats."""

_KEPT_OF_OVERSIZE = 16 * 2**10


class Message(NamedTuple):
    topic: str
    payload: bytes
    tags: Mapping[str, str]
    time_ns: int
    """For rows that have no time of their own."""
    untimed_tags: Mapping[str, str] = {}
    """What such rows need beside `tags`, so that two of them never become one."""
    is_repeat: bool = False
    """It may have been read long ago, so only its rows that have their own time count."""


class Letter(NamedTuple):
    """Something that will not be a row of its stream."""

    place: str
    reason: str
    content: str
    """JSON."""


class Rows(NamedTuple):
    batch: Batch
    origins: Ints
    """For each row, the number of its place."""
    places: Sequence[str]

    def take(self, rows: Ints) -> "Rows":
        batch = replace(self.batch, table=self.batch.table.take(rows))
        return Rows(batch, self.origins[rows], self.places)


@dataclass
class Decoded:
    tables: list[Rows] = field(default_factory=list)
    letters: list[Letter] = field(default_factory=list)

    def refuse(self, message: Message, reason: str, part: bytes | None = None) -> None:
        """`part` is what is at fault, if the rest of the payload is stored."""
        if not message.is_repeat:
            payload = message.payload if part is None else part
            self.letters.append(letter_of(message.topic, reason, payload))


Known = Callable[[str], StreamSchema | None]
Decode = Callable[[Known], Decoded]
"""Lays one batch out to fit the streams. It may be called again, with newer schemas."""


def letter_of(place: str, reason: str, payload: bytes) -> Letter:
    try:
        content = {"payload": payload.decode()}
    except UnicodeDecodeError:
        content = {"base64": base64.b64encode(payload).decode()}
    return Letter(place, reason, orjson.dumps(content).decode())


def oversize(place: str, payload: bytes, label: str | bytes) -> Letter | None:
    """For a message that is past a limit. `label` is its topic, or a key that becomes a tag."""
    if len(payload) > MAX_PAYLOAD_BYTES:
        reason = (
            f"The payload has {len(payload)} bytes, past the limit of {MAX_PAYLOAD_BYTES}, so only "
            "its start is kept. Send smaller messages."
        )
        return letter_of(place[:MAX_LABEL], reason, payload[:_KEPT_OF_OVERSIZE])
    if len(label) > MAX_LABEL:
        reason = f"Its topic or key is longer than {MAX_LABEL} characters. Shorten it."
        return letter_of(place[:MAX_LABEL], reason, payload)
    return None


def time_columns(micros: Ints, nanos: Ints) -> dict[str, pa.Array]:
    columns = {TIME: pa.array(micros, TIME_TYPE)}
    if nanos.any():
        columns[NANOS] = pa.array(nanos.astype(np.int16), NANOS_TYPE)
    return columns


def times_of(messages: Sequence[Message]) -> tuple[Ints, Ints]:
    """Microseconds, and the nanoseconds that remain."""
    return np.divmod(np.array([message.time_ns for message in messages], np.int64), 1000)


def tag_columns(tags: Sequence[Mapping[str, str]]) -> dict[str, pa.Array]:
    names = dict.fromkeys(name for each in tags for name in each)
    return {name: pa.array([each.get(name) for each in tags], pa.string()) for name in names}
