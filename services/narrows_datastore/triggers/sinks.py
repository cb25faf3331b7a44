"""One attempt to hand firings to a webhook, a stream or the controller."""

import asyncio
import time
import zlib
from collections.abc import Sequence
from typing import Any

import orjson

from narrows.formats.bodies import decode_rows
from narrows.formats.templates import Body, fill
from narrows.model.errors import BadInput, NarrowsError, Unavailable
from narrows.model.firings import FIRINGS_PATH
from narrows.model.names import INTERNAL_PREFIX, RESERVED, fold
from narrows.runtime.outside import Outside, Refused
from narrows.runtime.peers import Peers
from narrows_datastore.holdings import Holdings
from narrows_datastore.ingest import Ingest
from narrows_datastore.storage.commit import Source, Write
from narrows_datastore.triggers.queues import DEAD, Lane, Message
from narrows_datastore.triggers.roster import Roster

_CONTROLLER_WITHIN_S = 10
_OWN_COLUMNS = ("time", "id", "trigger", "state", "site")


class Gone(Refused):
    """The receiver no longer exists, so all that is queued for it must go."""


class Sinks:
    def __init__(self, holdings: Holdings, ingest: Ingest, peers: Peers, roster: Roster) -> None:
        self.outside = Outside(holdings.store.settings)
        self._holdings = holdings
        self._ingest = ingest
        self._peers = peers
        self._roster = roster

    async def taken(self, lane: Lane, messages: Sequence[Message]) -> int:
        """How many of these a stream has already. Its receipt names the last that it took."""
        if lane.sink != "stream":
            return 0
        find, marks = self._holdings.store.receipts.find, list(map(_mark, messages))
        receipt = await asyncio.to_thread(find, fold(lane.target), "source", _source(lane))
        return marks.index(receipt.digest) + 1 if receipt and receipt.digest in marks else 0

    async def deliver(self, lane: Lane, messages: Sequence[Message]) -> None:
        """Raises Refused if these will never do. After any other error, try them again."""
        if lane.sink == "webhook":
            await self._call(lane.target, *messages)
        elif lane.sink == "stream":
            await self._write(lane, messages)
        else:
            await self._tell_controller(messages)

    async def _call(self, key: str, message: Message) -> None:
        entry = self._roster.entries.get(key)
        if not (webhook := entry and entry.spec.webhook):
            raise Gone("The trigger, or its webhook, was removed before this was delivered.")
        firing, body = orjson.loads(message.content), Body(message.content, "application/json")
        if webhook.body is not None:
            inner = {f"{p}.{k}": v for p in ("series", "values") for k, v in firing[p].items()}
            # The firing's own members come last, so that no column can pass for one.
            body = fill(webhook.body, firing["values"] | firing["series"] | inner | firing)
        await self.outside.send(webhook, body, firing["id"])

    async def _tell_controller(self, messages: Sequence[Message]) -> None:
        try:
            await self._peers.request(
                "controller",
                FIRINGS_PATH,
                method="POST",
                content=b"[" + b",".join(message.content for message in messages) + b"]",
                headers={"content-type": "application/json"},
                within_s=_CONTROLLER_WITHIN_S,
            )
        except BadInput as error:
            raise (Refused if error.status in (400, 413) else Unavailable)(error.detail) from error

    async def _write(self, lane: Lane, messages: Sequence[Message]) -> None:
        store = self._holdings.store
        if store.open_bytes >= store.settings.max_open_bytes:
            raise Unavailable("Rows arrive faster than they can be sealed.")
        try:
            write = await asyncio.to_thread(self._as_write, lane, messages)
            (outcome,) = await self._ingest.commit([write])
            if isinstance(outcome, NarrowsError):
                raise outcome
        except BadInput as error:
            raise Refused(error.detail) from error

    def _as_write(self, lane: Lane, messages: Sequence[Message]) -> Write:
        store, source = self._holdings.store, _source(lane)
        receipt = store.receipts.find(fold(lane.target), "source", source)
        found = [orjson.loads(message.content) for message in messages]
        if lane == DEAD:
            tags, rows = {"kind", "name"}, found
        else:
            tags = {"trigger", "site", *(_column(name) for one in found for name in one["series"])}
            rows = list(map(_row, found))
        batch = decode_rows(
            orjson.dumps(rows),
            "application/json",
            stream=lane.target,
            known=store.schema(lane.target),
            tags=sorted(tags),
            precision=None,
            arrival_ns=time.time_ns(),
            max_bytes=store.settings.max_body_bytes,
        )
        return Write(
            batch, source=Source(source, receipt.rows if receipt else 0, _mark(messages[-1]))
        )


def _source(lane: Lane) -> str:
    return f"{INTERNAL_PREFIX} firings {lane.target}"


def _mark(message: Message) -> str:
    """A restored site may give the number again, but not with the same content."""
    return f"{message.number} {zlib.crc32(message.content)}"


def _row(firing: dict[str, Any]) -> dict[str, Any]:
    row = {_column(name): _cell(value) for name, value in firing["values"].items()}
    row |= {_column(name): _text(value) for name, value in firing["series"].items()}
    return {name: firing[name] for name in _OWN_COLUMNS} | row


def _column(name: str) -> str:
    return f"row_{name}" if fold(name) in (*_OWN_COLUMNS, *RESERVED) else name


def _cell(value: object) -> object:
    return _text(value) if isinstance(value, list | dict) else value


def _text(value: object) -> str:
    return value if isinstance(value, str) else orjson.dumps(value).decode()
