"""Line protocol. A batch's payloads are joined, so that the vectorised readers take them."""

import codecs
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from narrows.formats.line_protocol import LineBatch, ParsedLines, parse_lines
from narrows.formats.rows.cells import Ints
from narrows.model.batch import MIN_TIME_US, Batch
from narrows.model.errors import TooLarge
from narrows.model.names import NANOS, TIME, fold
from narrows.model.subscriptions import Subscription
from narrows_collector.payloads.messages import (
    Decoded,
    Known,
    Message,
    Rows,
    tag_columns,
    time_columns,
    times_of,
)

# No line can state this time, so it marks those that state none.
_UNTIMED_US = MIN_TIME_US - 1
# Each string ends on its own line, so none can run on into the next payload.
_SELF_CONTAINED = re.compile(rb'(?:[^"]*+(?<==)"(?:[^"\\\n]|\\.)*+(?<!=)")*+[^"]*+')
_ONE_OF_MANY = "It is one of over 100 lines that were refused together. The first have reasons."


class Lines:
    def __init__(self, spec: Subscription) -> None:
        self._precision = spec.precision or "ns"

    def decode(self, messages: Sequence[Message], known: Known) -> Decoded:
        decoded = Decoded()
        for run, joinable in _runs(messages):
            self._decode(run, known, decoded, joinable=joinable)
        return decoded

    def _decode(
        self, messages: Sequence[Message], known: Known, decoded: Decoded, *, joinable: bool
    ) -> None:
        payloads = [message.payload.removeprefix(codecs.BOM_UTF8) for message in messages]
        payloads = [payload.rstrip(b"\0").removesuffix(b"\n") for payload in payloads]
        body = b"\n".join(payloads)
        try:
            parsed = parse_lines(
                body, precision=self._precision, arrival_ns=_UNTIMED_US * 1000, known=known
            )
        except TooLarge as error:
            if half := len(messages) // 2:
                self._decode(messages[:half], known, decoded, joinable=joinable)
                self._decode(messages[half:], known, decoded, joinable=joinable)
            else:
                decoded.refuse(messages[0], error.detail)
            return
        ends = np.cumsum([payload.count(b"\n") + 1 for payload in payloads])
        for one in parsed.batches:
            if rows := _completed(one, messages, np.searchsorted(ends, one.lines)):
                decoded.tables.append(rows)
        if parsed.refused and not joinable:
            reason = f"{parsed.errors[0].message} Its good lines are stored."
            decoded.refuse(messages[0], f"Line {parsed.errors[0].line}: {reason}")
        elif parsed.refused:
            for number, line, reason in _refused(body, parsed):
                decoded.refuse(messages[int(np.searchsorted(ends, number))], reason, line)


def _runs(messages: Sequence[Message]) -> Iterator[tuple[Sequence[Message], bool]]:
    """In order, with whether each line is one point."""
    start = 0
    for at, message in enumerate(messages):
        if b'"' in message.payload and not _SELF_CONTAINED.fullmatch(message.payload):
            if start < at:
                yield messages[start:at], True
            yield [message], False
            start = at + 1
    if start < len(messages):
        yield messages[start:], True


def _refused(body: bytes, parsed: ParsedLines) -> Iterator[tuple[int, bytes, str]]:
    reasons = {error.line: error.message for error in parsed.errors}
    stored = {number for one in parsed.batches for number in one.lines.tolist()}
    for number, line in enumerate(body.split(b"\n"), 1):
        if number not in stored and line.strip()[:1] not in (b"", b"#"):
            yield number, line, reasons.get(number, _ONE_OF_MANY)


def _completed(lines: LineBatch, messages: Sequence[Message], origins: Ints) -> Rows | None:
    """With the tags of their topics, and the times of their messages where they have none."""
    table = lines.batch.table
    columns = dict(zip(table.column_names, table.columns, strict=True))
    micros = columns.pop(TIME).cast(pa.int64()).to_numpy()
    nanos = columns.pop(NANOS).to_numpy() if NANOS in columns else np.zeros(len(table), np.int64)
    used, origins = np.unique(origins, return_inverse=True)
    messages = [messages[origin] for origin in used.tolist()]
    tags = {n: c.take(origins) for n, c in tag_columns([m.tags for m in messages]).items()}
    kept = np.ones(len(table), bool)
    if (untimed := micros == _UNTIMED_US).any():
        arrivals = times_of(messages)
        micros = np.where(untimed, arrivals[0][origins], micros)
        nanos = np.where(untimed, arrivals[1][origins], nanos)
        for name, column in tag_columns([message.untimed_tags for message in messages]).items():
            tags[name] = column.take(pa.array(origins, mask=~untimed))
        kept = ~(untimed & np.array([message.is_repeat for message in messages])[origins])
    for name, column in tags.items():
        for own in [each for each in columns if fold(each) == fold(name)]:
            tags[name] = column.fill_null(columns.pop(own).cast(pa.string()).combine_chunks())
    table = pa.table(time_columns(micros, nanos) | tags | columns).filter(kept)
    named = (*tags, *(name for name in lines.batch.tags if name in columns))
    places = [message.topic for message in messages]
    batch = Batch(lines.batch.stream, table, named)
    return Rows(batch, origins[kept], places) if kept.any() else None
