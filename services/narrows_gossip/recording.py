"""Writes the aggregates to a stream, which SQL, triggers and pipelines read as any other."""

import asyncio
import time

import orjson
from pydantic import BaseModel

from narrows.model.errors import NarrowsError
from narrows.model.gossip import GOSSIP_STREAM
from narrows.runtime.folder import read_record, write_record
from narrows.runtime.service import Context
from narrows_gossip.figures import Figures, Shown

_SETTLING_EPOCHS = 5
"""A site that has just started knows only itself, which must not resolve an alarm."""
_REPEAT_AFTER_S, _WITHIN_S = 10, 30


class _Open(BaseModel):
    names: frozenset[str] = frozenset()
    """Those whose last row may have a count."""


class Recorder:
    """Making one blocks. What cannot be written is not kept, since later rows replace it."""

    def __init__(self, context: Context, figures: Figures) -> None:
        self.fault: str | None = None
        self._context, self._figures = context, figures
        self._written: dict[str, tuple[Shown, float]] = {}
        self._path = context.folder / "recorded.json"
        self._open = (read_record(self._path, _Open, "start again") or _Open()).names

    async def keep_recording(self) -> None:
        epoch_s = self._context.settings.gossip_interval_s
        await asyncio.sleep(_SETTLING_EPOCHS * epoch_s)
        while self._context.peers.has("datastore"):
            try:
                await self._record()
                self.fault = None
            except NarrowsError as error:
                self.fault = f"Cannot write to {GOSSIP_STREAM}. {error.detail}"
            await asyncio.sleep(epoch_s)

    async def _record(self) -> None:
        shown, now = self._figures.shown(time.time()), time.monotonic()
        rows = [one for one in shown.values() if self._is_due(one, now)]
        sites = len(self._figures.sites)
        rows += [Shown(name=name, sites=sites) for name in self._open.difference(shown)]
        if not rows:
            return
        await self._note_open(self._open.union(shown))
        await self._context.peers.request(
            "datastore",
            f"/v1/streams/{GOSSIP_STREAM}/rows",
            method="POST",
            params={"identity": "series", "tags": "name"},
            headers={"content-type": "application/json"},
            content=orjson.dumps([one.model_dump() for one in rows]),
            within_s=_WITHIN_S,
        )
        written = self._written | {one.name: (one, now) for one in rows}
        self._written = {name: written[name] for name in shown}
        await self._note_open(frozenset(shown))

    async def _note_open(self, names: frozenset[str]) -> None:
        if names != self._open:
            await asyncio.to_thread(write_record, self._path, _Open(names=names))
            self._open = names

    def _is_due(self, one: Shown, now: float) -> bool:
        if one.name not in self._written:
            return True
        last, at = self._written[one.name]
        return now - at >= _REPEAT_AFTER_S or last != one.model_copy(update={"age_s": last.age_s})
