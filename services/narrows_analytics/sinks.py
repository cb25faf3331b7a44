"""Where an output's rows go. A sink makes one attempt, and raises BadInput if none will do."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from narrows.backends.bus import Record
from narrows.formats.ipc import pack
from narrows.formats.templates import Body, as_json, fill
from narrows.model.errors import BadInput, Forbidden, NarrowsError, Unavailable
from narrows.model.firings import FIRINGS_PATH, MAX_FIRINGS
from narrows.model.names import TIME, fold
from narrows.model.outside import Webhook
from narrows.model.pipelines import CHANGE, WINDOW_END, Output
from narrows.runtime.outside import Outside
from narrows.runtime.peers import Peers
from narrows_analytics.datastore import Datastore
from narrows_analytics.entries import as_objects, without_ids
from narrows_analytics.journal import Journal
from narrows_analytics.messages import ID

if TYPE_CHECKING:
    from narrows.backends.bus.kafka import KafkaBus

_MESSAGE_ROWS = 1000


class Origin(NamedTuple):
    site: str
    pipeline: str
    output: str


class Message(NamedTuple):
    rows: pa.Table
    number: int
    """Of its entry."""
    id: str


class Sink(ABC):
    rows_at_once: int | None = _MESSAGE_ROWS

    def chosen(self, rows: pa.Table) -> pa.Table:
        """Those of an entry that it takes. This may block."""
        return rows

    @abstractmethod
    async def send(self, message: Message) -> None: ...


class ToStream(Sink):
    """The stream keeps the number of the last entry with its rows, so each is stored once."""

    rows_at_once = None

    def __init__(
        self,
        datastore: Datastore,
        journal: Journal,
        output: str,
        stream: str,
        tags: Sequence[str] | None,
        identity: str,
    ) -> None:
        self._datastore, self._journal, self._output = datastore, journal, output
        self._stream, self._tags, self._identity = stream, list(tags or ()), identity
        self._source = f"pipeline {journal.book.identity} {output}"
        self._receipt: tuple[int, str] | None = None

    async def send(self, message: Message) -> None:
        receipt, self._receipt = self._receipt, None
        rows, checkpoint = receipt or await self._datastore.receipt(self._stream, self._source)
        if not self._is_stored(message.number, checkpoint):
            checkpoint = f"{message.number} {self._journal.opening}"
            params = {"source": self._source, "offset": rows, "checkpoint": checkpoint}
            params |= {"identity": self._identity, "tags": self._tags}
            content = await asyncio.to_thread(self._packed, message.rows)
            try:
                await self._datastore.write(self._stream, content, params)
            except BadInput as error:
                raise Unavailable(error.detail) if "checkpoint" in error.facts else error from None
            rows += len(message.rows)
        self._receipt = rows, checkpoint

    def _is_stored(self, number: int, checkpoint: str) -> bool:
        """A restored journal gives old numbers to new entries, which must not pass for stored."""
        stored, _, opening = checkpoint.partition(" ")
        opened_at = self._journal.opened_at.get(self._output)
        is_ours = opening == self._journal.opening or (opened_at and number <= opened_at.number)
        return bool(is_ours and stored.isdecimal() and number <= int(stored))

    def _packed(self, rows: pa.Table) -> bytes:
        if self._identity == "series" and CHANGE in rows.column_names:
            place = rows.column_names.index(CHANGE)
            rows = rows.set_column(place, CHANGE, pc.max_element_wise(rows[CHANGE], 0))
        return pack(without_ids(rows))


class ToWebhook(Sink):
    def __init__(self, outside: Outside, origin: Origin, webhook: Webhook) -> None:
        self._outside, self._origin, self._webhook = outside, origin, webhook
        self.rows_at_once = _MESSAGE_ROWS if webhook.body is None else 1

    async def send(self, message: Message) -> None:
        try:
            body = await asyncio.to_thread(self._body, message)
            await self._outside.send(self._webhook, body, message.id)
        except Forbidden as error:
            raise Unavailable(error.detail) from error

    def _body(self, message: Message) -> Body:
        rows = as_objects(message.rows)
        if self._webhook.body is None:
            return as_json({"id": message.id, **self._origin._asdict(), "rows": rows})
        return fill(self._webhook.body, rows[0])


class ToKafka(Sink):
    def __init__(self, bus: "KafkaBus | None", spec: Output) -> None:
        self._bus, self._topic, self._tags = bus, spec.kafka or "", set(map(fold, spec.tags or ()))

    async def send(self, message: Message) -> None:
        if self._bus is None or self._bus.is_its_own(self._topic):
            raise NarrowsError("This site has no Kafka, or the topic is one of its own.")
        await self._bus.publish_to(self._topic, await asyncio.to_thread(self._records, message))

    def _records(self, message: Message) -> list[Record]:
        tags = [name for name in message.rows.column_names if fold(name) in self._tags]
        return [
            Record(
                as_json([row[name] for name in tags]).content.decode(),
                as_json(row).content,
                {"id": f"{message.id}-{number}"},
            )
            for number, row in enumerate(as_objects(message.rows))
        ]


class ToController(Sink):
    rows_at_once = MAX_FIRINGS

    def __init__(self, peers: Peers, origin: Origin, spec: Output) -> None:
        self._peers, self._origin, self._tags = peers, origin, set(map(fold, spec.tags or ()))
        self._state = fold(spec.controller) if isinstance(spec.controller, str) else None

    def chosen(self, rows: pa.Table) -> pa.Table:
        """A row that is revised is not resolved first, and one with no verdict changes nothing."""
        if CHANGE in rows.column_names:
            ids, is_new = np.asarray(rows[ID]), np.asarray(rows[CHANGE]) > 0
            rows = rows.filter(is_new | ~np.isin(ids, ids[is_new]))
        verdict = next((name for name in rows.column_names if fold(name) == self._state), None)
        return rows.filter(rows[verdict].is_valid()) if verdict else rows

    async def send(self, message: Message) -> None:
        content, content_type = await asyncio.to_thread(self._body, message)
        options = {"content": content, "headers": {"content-type": content_type}}
        await self._peers.request("controller", FIRINGS_PATH, method="POST", within_s=30, **options)

    def _body(self, message: Message) -> Body:
        (site, pipeline, output), now, firings = self._origin, datetime.now(UTC), []
        for number, row in enumerate(as_objects(message.rows)):
            is_so = all(value for name, value in row.items() if fold(name) == self._state)
            end = row.get(WINDOW_END)
            firings.append(
                {
                    "id": f"{message.id}-{number}",
                    "trigger": f"{pipeline}/{output}",
                    "state": "firing" if is_so and row.pop(CHANGE, 1) > 0 else "resolved",
                    "site": site,
                    "time": max(row[TIME], min(end, now))
                    if isinstance(end, datetime)
                    else row[TIME],
                    "series": {n: value for n, value in row.items() if fold(n) in self._tags},
                    "values": {n: value for n, value in row.items() if fold(n) not in self._tags},
                }
            )
        return as_json(firings)
