"""What the collector remembers of a subscription's session at its source, in a file for each."""

import asyncio
import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from narrows.model.errors import NarrowsError
from narrows.model.fleet import digest_of
from narrows.model.names import fold
from narrows.model.subscriptions import Subscription
from narrows.runtime.folder import read_record, write_record

log = logging.getLogger(__name__)


class Remembered(BaseModel, frozen=True):
    spec: Subscription | None = None
    """As it last ran, so that its session can be ended once it is gone."""
    client_id: str | None = None
    filters: list[str] = []
    """MQTT's, which the session may have."""
    served: list[str] = []
    """The filters whose retained messages have been asked for."""
    streams: list[str] = []
    """Those that its measurements have named, folded."""
    state: dict[str, Any] = {}
    """Its protocol's own."""


def session_key(site: str, name: str, spec: Subscription) -> str:
    """Any other change of a subscription keeps its session, and so what is queued there."""
    return digest_of([fold(site), fold(name), spec.protocol, list(map(list, spec.addresses))])


def keys_in(folder: Path) -> set[str]:
    return {path.stem.removeprefix("session-") for path in folder.glob("session-*.json")}


class Memory:
    """Making one blocks."""

    def __init__(self, folder: Path, key: str) -> None:
        self.key = key
        self._path = folder / f"session-{key}.json"
        self.token_path = self._path.with_suffix(".token")
        """For a library that keeps a session's secret by itself. It is in no backup."""
        self._writing = asyncio.Lock()
        try:
            self.held = read_record(self._path, Remembered) or Remembered()
        except NarrowsError:
            log.warning("Cannot read %s, so its subscription starts afresh.", self._path)
            self.held = Remembered()

    async def update(self, **changes: Any) -> None:
        """Durable when it returns. Raises Unavailable."""
        await asyncio.shield(self._update(changes))

    async def erase(self) -> None:
        for path in (self.token_path, self._path):
            with suppress(OSError):  # The next start tries again.
                await asyncio.to_thread(path.unlink)

    async def _update(self, changes: dict[str, Any]) -> None:
        async with self._writing:
            await asyncio.to_thread(self._write, self.held.model_copy(update=changes))

    def _write(self, wanted: Remembered) -> None:
        if wanted != self.held:
            write_record(self._path, wanted)
            self.held = wanted
