"""Copies the audit log to a stream, at its own pace, so that control never waits for it."""

import asyncio
from typing import Any

import orjson

from narrows.client import stream_path
from narrows.model.control import is_number
from narrows.model.errors import NarrowsError
from narrows.runtime.health import CHECK_EVERY_S
from narrows.runtime.service import Context
from narrows_controller.journal import Journal

_CURSOR = "cursor"
_BATCH = 1000
_GATHER_S = 0.2


class AuditStream:
    def __init__(self, context: Context, journal: Journal, stream: str) -> None:
        self._context = context
        self._journal = journal
        self._stream = stream
        self._copied = int(journal.of_kind(_CURSOR).get("audit", 0))

    async def run(self) -> None:
        while True:
            try:
                await self._copy_some()
            except NarrowsError as error:
                self._context.health.report("audit-stream", error.detail)
                await asyncio.sleep(CHECK_EVERY_S)

    async def _copy_some(self) -> None:
        journal, seen = self._journal, self._journal.commits
        if not (entries := await journal.entries(None, self._copied, None, _BATCH)):
            await journal.committed.until(lambda: journal.commits > seen, None)
            await asyncio.sleep(_GATHER_S)
            return
        # Each entry has a time of its own, so one that is written twice is stored once.
        await self._context.peers.request(
            "datastore",
            f"{stream_path(self._stream)}/rows",
            method="POST",
            params={"identity": "series", "tags": "outcome"},
            headers={"content-type": "application/json"},
            content=orjson.dumps(list(map(_row, entries))),
            within_s=30,
        )
        self._copied = entries[-1]["number"]
        journal.put(_CURSOR, "audit", self._copied)
        self._context.health.report("audit-stream", None)


def _row(entry: dict[str, Any]) -> dict[str, Any]:
    """A column has one type."""
    if (value := entry["value"]) is None or is_number(value):
        return entry | {"value": None if value is None else float(value)}
    return entry | {"value": None, "text": value if isinstance(value, str) else str(value).lower()}
