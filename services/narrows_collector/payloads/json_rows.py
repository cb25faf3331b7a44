"""JSON payloads: an object is a row, and its keys are columns."""

from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np
import pyarrow as pa

from narrows.formats.rows.cells import Ints, Mask, show
from narrows.model.batch import Batch
from narrows.model.errors import BadInput
from narrows.model.names import MAX_COLUMNS, RESERVED, check_name, fold
from narrows.model.schema import StreamSchema
from narrows.model.subscriptions import Subscription
from narrows_collector.payloads.columns import Faults, field_column, text_column
from narrows_collector.payloads.messages import (
    Decoded,
    Known,
    Message,
    Rows,
    tag_columns,
    time_columns,
    times_of,
)
from narrows_collector.payloads.objects import Flat, as_text, objects_in, spelled
from narrows_collector.payloads.times import TimeReader

_TIME_KEYS = ("time", "timestamp", "ts")
# Objects with different keys make a sparse table, which is far larger than its text.
_MAX_CELLS = 2**20
_TOO_WIDE = f"It has more than {MAX_COLUMNS} values. Put what varies in a value, not in a key."


class JsonRows:
    def __init__(self, spec: Subscription) -> None:
        assert spec.stream
        self._stream = spec.stream
        self._tags = set(map(fold, spec.tags))
        self._times = TimeReader(spec)
        named = spec.time and fold(spec.time)
        self._needs_time = named not in (None, "arrival")
        self._time_keys: Sequence[str] = (
            () if named == "arrival" else (named,) if named else _TIME_KEYS
        )

    def decode(self, messages: Sequence[Message], known: Known) -> Decoded:
        decoded, stored = Decoded(), known(self._stream)
        for objects, origins in self._chunks(messages, decoded):
            chunk = _Chunk(objects, [messages[origin] for origin in origins])
            batch, kept = self._lay_out(chunk, stored)
            for row, reason in sorted(chunk.faults.items()):
                is_one_of_many = origins[max(row - 1, 0) : row + 2].count(origins[row]) > 1
                part = as_text(objects[row]).encode() if is_one_of_many else None
                decoded.refuse(chunk.messages[row], reason, part)
            if kept.any():
                places = [message.topic for message in chunk.messages]
                decoded.tables.append(Rows(batch, np.flatnonzero(kept), places))
        return decoded

    def _chunks(
        self, messages: Sequence[Message], decoded: Decoded
    ) -> Iterator[tuple[list[Flat], list[int]]]:
        objects: list[Flat] = []
        origins: list[int] = []
        keys: set[str] = set()
        for origin, message in enumerate(messages):
            try:
                found = objects_in(message.payload)
            except ValueError as error:
                decoded.refuse(message, str(error))
                continue
            for each in filter(None, found):
                if len(each) > MAX_COLUMNS:
                    decoded.refuse(message, _TOO_WIDE, as_text(each).encode())
                    continue
                keys.update(each)
                if len(objects) * len(keys) > _MAX_CELLS:
                    yield objects, origins
                    objects, origins, keys = [], [], set(each)
                objects.append(each)
                origins.append(origin)
        if objects:
            yield objects, origins

    def _lay_out(self, chunk: "_Chunk", stored: StreamSchema | None) -> tuple[Batch, Mask]:
        micros, nanos, untimed = self._read_times(chunk)
        tags = tag_columns(
            [
                {**message.tags, **message.untimed_tags} if lacks else message.tags
                for message, lacks in zip(chunk.messages, untimed.tolist(), strict=True)
            ]
        )
        fields, given = {}, {fold(name): name for name in tags}
        held = {fold(column.name) for column in stored.columns} if stored else set()
        room = MAX_COLUMNS - len(held | given.keys())
        for key, name in chunk.names.items():
            values, column = chunk.values(key), stored and stored.column(name)
            if key in given:
                tags[given[key]] = tags[given[key]].fill_null(text_column(values))
            elif not column and (fault := _why_not(name, room := room - 1)):
                chunk.refuse(values, fault)
            elif key in self._tags or (column and column.role == "tag"):
                tags[name] = text_column(values)
            else:
                fields[name] = field_column(name, values, column or None, chunk.faults)

        kept = ~(untimed & np.array([message.is_repeat for message in chunk.messages]))
        kept[list(chunk.faults)] = False
        table = pa.table(time_columns(micros, nanos * kept) | tags | fields).filter(kept)
        table = table.select([c for c in table.column_names if table[c].null_count < len(table)])
        named = tuple(name for name in tags if name in table.column_names)
        return Batch(self._stream, table, named), kept

    def _read_times(self, chunk: "_Chunk") -> tuple[Ints, Ints, Mask]:
        """Also which rows have no time of their own."""
        micros, nanos = times_of(chunk.messages)
        written: dict[int, str] = {}
        for key in filter(chunk.spellings.__contains__, self._time_keys):
            for row, value in enumerate(values := chunk.values(key)):
                if value is not None and row not in written:
                    written[row], values[row] = spelled(value), None
        untimed = np.ones(len(micros), bool)
        if rows := list(written):
            times = self._times.read(list(written.values()), micros[rows])
            micros[rows], nanos[rows], untimed[rows] = times.micros, times.nanos, False
            for at in np.flatnonzero(~times.valid).tolist():
                chunk.faults.setdefault(rows[at], self._times.fault(written[rows[at]]))
        for row in np.flatnonzero(untimed).tolist() if self._needs_time else ():
            reason = f"It has no {show(self._time_keys[0])}. Send that, or correct `time`."
            chunk.faults.setdefault(row, reason)
        return micros, nanos, untimed


class _Chunk:
    """Objects, each with its message, seen as columns. Keys that differ in case are one."""

    def __init__(self, objects: list[Flat], messages: list[Message]) -> None:
        self.messages = messages
        self.faults: Faults = {}
        self.spellings: dict[str, list[str]] = {}
        for key in dict.fromkeys(chain.from_iterable(objects)):
            self.spellings.setdefault(fold(key), []).append(key)
        self._objects = objects
        self._values: dict[str, list[Any]] = {}

    @property
    def names(self) -> dict[str, str]:
        """By folded key, its column. A reserved name gains an underscore, or more if taken."""
        names = {}
        for key, (name, *_) in self.spellings.items():
            if any(value is not None for value in self.values(key)):
                while key in RESERVED and (fold(name) == key or fold(name) in self.spellings):
                    name += "_"
                names[key] = name
        return names

    def values(self, key: str) -> list[Any]:
        """The same list each time."""
        if key not in self._values:
            first, *others = self.spellings[key]
            values = self._values[key] = list(map(dict.get, self._objects, repeat(first)))
            for other in others:
                for row, each in enumerate(self._objects):
                    if each.get(other) is not None:
                        if values[row] is not None:
                            self.faults[row] = f"It has {show(key)} twice, in any case. Keep one."
                        values[row] = each[other]
        return self._values[key]

    def refuse(self, values: list[Any], reason: str) -> None:
        for row, value in enumerate(values):
            if value is not None:
                self.faults.setdefault(row, reason)


def _why_not(name: str, room: int) -> str | None:
    if room < 0:
        return (
            f"The key {show(name)} would be past {MAX_COLUMNS} columns. Put what varies in a value."
        )
    try:
        check_name("column", name)
    except BadInput as error:
        return error.detail
    return None
