"""Stores one subscription's batches. What cannot be a row becomes a dead letter."""

import asyncio
import re
import time
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from narrows.model.batch import TIME_TYPE, Batch
from narrows.model.errors import BadInput, TooLarge, Unavailable
from narrows.model.firings import DEAD_LETTERS
from narrows.model.names import NANOS, TIME, fold
from narrows.model.schema import StreamSchema
from narrows.model.subscriptions import MAX_MEASUREMENTS, Subscription, is_own_stream
from narrows_collector import overwrites, refusals
from narrows_collector.datastore import Datastore
from narrows_collector.memory import Memory
from narrows_collector.payloads.messages import Decode, Decoded, Letter, Rows, letter_of
from narrows_collector.progress import Progress
from narrows_collector.threads import off_loop

_RETRY_S = 1
_KEPT_OF_TOO_LARGE = 4096
_REFUSED = "Its stream takes no rows as it is set up. Change its `stream` or `identity`."
_ROW_NUMBER = re.compile(r"^Row \d+[:,] ")


class Sink:
    def __init__(
        self, spec: Subscription, datastore: Datastore, memory: Memory, progress: Progress
    ) -> None:
        self._spec = spec
        self._datastore = datastore
        self._memory = memory
        self._progress = progress
        self._streams = set(map(fold, spec.streams or memory.held.streams))

    async def store(self, decode: Decode, messages: int) -> None:
        """When it returns, the messages may be acknowledged. It waits for as long as that takes."""
        asked: set[str] = set()

        def known(stream: str) -> StreamSchema | None:
            asked.add(stream)
            return self._datastore.schema(stream)

        decoded = await off_loop(decode, known)
        # A fault may be due to a schema that is out of date, and a new column may not be new.
        is_unsure = decoded.letters or (asked and any(map(self._has_new_column, decoded.tables)))
        if is_unsure and await self._datastore.look_up(asked):
            decoded = await off_loop(decode, known)
        letters = list(decoded.letters)
        for rows in decoded.tables:
            if reason := await self._why_not(rows.batch.stream):
                letters += await off_loop(refusals.letters_of, rows, reason)
            else:
                if len(rows.origins) > 1:
                    letters += await off_loop(overwrites.letters_for, self._spec, rows)
                letters += await self._write(rows)
        if letters:
            await self._append(letters)
            self._progress.lettered(len(letters), f"{letters[-1].place}: {letters[-1].reason}")
        self._progress.hold(None)
        self._progress.took(messages)

    async def store_decoded(self, decoded: Decoded, messages: int) -> None:
        await self.store(lambda _: decoded, messages)

    def _has_new_column(self, rows: Rows) -> bool:
        schema = self._datastore.schema(rows.batch.stream)
        names = set(rows.batch.table.column_names) - {TIME, NANOS}
        return not (schema and all(map(schema.column, names)))

    async def _why_not(self, stream: str) -> str | None:
        """Whoever may publish chooses a line's measurement, and so its stream."""
        if fold(stream) in self._streams:
            return None
        if self._spec.measurements:
            return f"The measurement {stream!r} is not among the subscription's measurements."
        if is_own_stream(stream):
            return f"The stream {stream!r} is the site's own. Use another measurement."
        if len(self._streams) >= MAX_MEASUREMENTS:
            return (
                f"The subscription has its limit of {MAX_MEASUREMENTS} measurements. Put what "
                "varies in a tag, or list the measurements that it is to take."
            )
        self._streams.add(fold(stream))
        with suppress(Unavailable):  # The limit then holds until a restart.
            await self._memory.update(streams=sorted(self._streams))
        return None

    async def _write(self, whole: Rows) -> list[Letter]:
        letters: list[Letter] = []
        waiting = [whole]
        while waiting:
            rows, count = waiting[-1], len(waiting[-1].origins)
            try:
                if count:
                    await self._datastore.write(rows.batch, self._spec.identity)
            except BadInput as error:
                await self._datastore.look_up([stream := rows.batch.stream])
                schema, reason = self._datastore.schema(stream), _ROW_NUMBER.sub("", error.detail)
                bad = await off_loop(refusals.at_fault, rows.batch, error, schema)
                if bad is not None:
                    rest = rows.take(np.flatnonzero(~bad))
                    waiting[-1] = refusals.latest_first(rest) if refusals.too_old(error) else rest
                    rows = rows.take(np.flatnonzero(bad))
                elif _is_of_rows(error) and count > 1:
                    waiting[-1:] = map(rows.take, np.array_split(np.arange(count), 2)[::-1])
                    continue
                elif self._spec.stream and not _is_of_rows(error):
                    # Every message would become a dead letter, so they are better left waiting.
                    self._progress.hold(f"{_REFUSED} {error.detail}")
                    await asyncio.sleep(_RETRY_S)
                    continue
                else:
                    waiting.pop()
                letters += await off_loop(refusals.letters_of, rows, reason)
            else:
                self._progress.rows += count
                waiting.pop()
        return letters

    async def _append(self, letters: Sequence[Letter]) -> None:
        try:
            batch = await off_loop(_as_batch, self._progress.name, letters)
            await self._datastore.write(batch, "append")
        except BadInput as error:
            first = letters[0]
            if _is_of_body(error) and len(letters) > 1:
                await self._append(letters[: len(letters) // 2])
                await self._append(letters[len(letters) // 2 :])
            elif _is_of_body(error) and len(first.content) > 8 * _KEPT_OF_TOO_LARGE:
                reason = f"{first.reason} Only its start fits max_body_bytes."
                start = first.content.encode()[:_KEPT_OF_TOO_LARGE]
                await self._append([letter_of(first.place, reason, start)])
            else:
                self._progress.gap(f"Dead letters could not be kept. {error.detail}")


def _is_of_body(error: BadInput) -> bool:
    return isinstance(error, TooLarge) and error.facts.get("limit") != "streams"


def _is_of_rows(error: BadInput) -> bool:
    """Otherwise the stream takes no row at all, as with another identity or a table's name."""
    return _is_of_body(error) or error.status == 400


def _as_batch(name: str, letters: Sequence[Letter]) -> Batch:
    places, reasons, contents = zip(*letters, strict=True)
    now = pa.scalar(time.time_ns() // 1000, TIME_TYPE)
    same = {TIME: now, "kind": "subscription", "name": name, "rows": 1}
    columns = {column: pa.repeat(value, len(letters)) for column, value in same.items()}
    table = pa.table(columns | {"place": places, "reason": reasons, "row": contents})
    return Batch(DEAD_LETTERS, table, ("kind", "name"))
