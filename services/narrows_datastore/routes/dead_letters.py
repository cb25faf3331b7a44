"""Keeps what the InfluxDB and Prometheus routes refuse, since their senders drop it."""

import base64
import logging
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Self

import orjson
import pyarrow as pa
from fastapi import Request

from narrows.model.batch import ARROW_TYPES, TIME_TYPE, Batch
from narrows.model.errors import BadInput, NarrowsError, UnsupportedFormat
from narrows.model.firings import DEAD_LETTERS, LETTER_COLUMNS
from narrows.model.names import MAX_NAME_BYTES, TIME
from narrows.runtime.auth import grant_of
from narrows.runtime.http import DamagedBody
from narrows.runtime.keyring import Grant
from narrows_datastore.ingest import Ingest
from narrows_datastore.metrics import Metrics
from narrows_datastore.storage.commit import Write

log = logging.getLogger(__name__)

KIND = "write"
MAX_LETTERS = 100
"""For one request."""
MAX_CONTENT_BYTES = 2**20
"""Of one request, over all its letters."""
BURST_BYTES = 16 * 2**20
BYTES_PER_S = 1024
"""With BURST_BYTES, what the letters of one token may take."""

_LETTER_BYTES = 100
_MAX_REASON = 1000
_WARN_EVERY_S = 60
_SCHEMA = pa.schema(
    [(TIME, TIME_TYPE), *((name, ARROW_TYPES[kind]) for name, kind in LETTER_COLUMNS.items())]
)


@dataclass(frozen=True)
class Letter:
    stream: str | None
    reason: str
    rows: int | None = None
    """None for a body that could not be read."""
    content: bytes = b""
    """A body that would send it again."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    """What else that would take, or helps to tell what it is."""
    is_cut: bool = False
    is_text: bool = False

    @classmethod
    def for_the_rest(cls, rows: int) -> Self:
        return cls(None, "More of the body was refused than is kept of one request.", rows)


class Allowance:
    """Bytes that come back at a steady rate."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._left, self._as_of = float(BURST_BYTES), clock()

    def take(self, size: int) -> bool:
        now = self._clock()
        self._left = min(BURST_BYTES, self._left + (now - self._as_of) * BYTES_PER_S)
        self._as_of = now
        if is_there := size <= self._left:
            self._left -= size
        return is_there


class DeadLetters:
    def __init__(self, ingest: Ingest, metrics: Metrics) -> None:
        self._ingest, self._metrics = ingest, metrics
        self._allowances = defaultdict[str, Allowance](Allowance)
        """By token, so that one noisy sender leaves room for the others."""
        self._warned_at = -float(_WARN_EVERY_S)

    @asynccontextmanager
    async def admitted(
        self, request: Request, facts: Mapping[str, Any], snappy_bytes: int | None = None
    ) -> AsyncIterator[bytes]:
        """As `Ingest.admitted`, with a letter for a body that cannot be had."""
        is_read = False
        try:
            async with self._ingest.admitted(request, snappy_bytes=snappy_bytes) as body:
                is_read = True
                yield body
        except BadInput as error:
            # A Prometheus sender answers 415 by trying an older encoding.
            if not (is_read or (snappy_bytes and isinstance(error, UnsupportedFormat))):
                content = error.content if isinstance(error, DamagedBody) else b""
                await self.keep(request, [Letter(None, error.detail, None, content, facts)])
            raise

    async def keep(self, request: Request, letters: Sequence[Letter]) -> None:
        """Counts them, and stores what the limits allow. A failure to do so stops nothing."""
        self._metrics.rows_refused.inc(sum(letter.rows or 0 for letter in letters))
        grant, rows, outcomes = grant_of(request), [], Counter[str]()
        about = {TIME: time.time_ns() // 1000, "kind": KIND}
        about["place"] = f"{request.scope['path']}, by {grant.name}"
        allowance, room = self._allowances[grant.name], MAX_CONTENT_BYTES
        for letter in letters[:MAX_LETTERS]:
            content = letter.content[:room]
            room -= len(content)
            for attempt in (content, b""):
                row, is_whole = self._row(letter, attempt, grant)
                if allowance.take(_LETTER_BYTES + len(row["reason"]) + len(row["row"])):
                    rows.append(about | row)
                    outcomes["kept" if is_whole else "cut"] += 1
                    break
        if rows and not await self._store(rows):
            outcomes.clear()
        outcomes["lost"] = len(letters) - outcomes.total()
        for outcome, count in outcomes.items():
            self._metrics.write_letters.labels(outcome).inc(count)

    def _row(self, letter: Letter, content: bytes, grant: Grant) -> tuple[dict[str, Any], bool]:
        """And whether it holds all that was refused."""
        stream = letter.stream
        # A token that is limited to some streams must not speak of the others.
        name = stream[:MAX_NAME_BYTES] if stream and grant.covers(stream) else None
        row = {"name": name, "rows": letter.rows}
        is_whole = bool(content) and len(content) == len(letter.content) and not letter.is_cut
        kept = {
            **letter.facts,
            **_as_json(content, letter.is_text),
            **({} if is_whole else {"cut": True}),
        }
        row |= {"reason": letter.reason[:_MAX_REASON], "row": orjson.dumps(kept).decode()}
        return row, is_whole

    async def _store(self, rows: list[dict[str, Any]]) -> bool:
        batch = Batch(DEAD_LETTERS, pa.Table.from_pylist(rows, _SCHEMA), ("kind", "name"))
        outcome: object
        try:
            (outcome,) = await self._ingest.commit([Write(batch)])
        except NarrowsError as error:
            outcome = error
        if time.monotonic() - self._warned_at > _WARN_EVERY_S:
            self._warned_at = time.monotonic()
            if isinstance(outcome, NarrowsError):
                log.error("A write was refused, and its dead letter too: %s", outcome.detail)
            else:
                log.warning("A write was refused in whole or part. See %s.", DEAD_LETTERS)
        return not isinstance(outcome, NarrowsError)


def _as_json(content: bytes, is_text: bool) -> dict[str, str]:
    if not content:
        return {}
    if is_text:
        with suppress(UnicodeDecodeError):
            return {"text": content.decode()}
    return {"base64": base64.b64encode(content).decode()}
