"""What a subscription asks of the site's datastore. It waits out every outage."""

import asyncio
import secrets
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from narrows.formats.ipc import ARROW_STREAM, pack
from narrows.formats.parts import split_parts
from narrows.model.batch import Batch
from narrows.model.errors import BadInput, NarrowsError
from narrows.model.following import FOLLOW_PATH, FollowAnswer, FollowAsk, Reached, Reading
from narrows.model.names import fold
from narrows.model.schema import Identity, StreamSchema
from narrows.runtime.outside import pauses
from narrows.runtime.peers import Peers
from narrows_collector.progress import Progress
from narrows_collector.threads import off_loop

_WITHIN_S = 30
_LONGEST_PAUSE_S = 2
_MAX_KNOWN = 1000


class Datastore:
    def __init__(self, peers: Peers, progress: Progress) -> None:
        self._peers = peers
        self._progress = progress
        self._known: dict[str, Reached] = {}

    def schema(self, stream: str) -> StreamSchema | None:
        """As of the last `look_up`."""
        return self._known.get(fold(stream), Reached()).stream

    async def look_up(self, streams: Iterable[str]) -> bool:
        """Whether any of their schemas has changed."""
        keys = list(set(map(fold, streams)))
        before = list(map(self.schema, keys))
        ask = FollowAsk(readings=[Reading(stream=key, rows=False) for key in keys])
        header, *_ = split_parts(await self._post(FOLLOW_PATH, json=ask.model_dump()))
        if len(self._known) > _MAX_KNOWN:
            self._known = {}
        self._known.update(zip(keys, FollowAnswer.model_validate_json(header).reached, strict=True))
        return before != list(map(self.schema, keys))

    async def write(self, batch: Batch, identity: Identity) -> None:
        """Durable when it returns. Raises BadInput, having stored nothing."""
        headers = {"content-type": ARROW_STREAM}
        if identity == "append":
            headers["idempotency-key"] = secrets.token_hex(12)
        await self._post(
            f"/v1/streams/{quote(batch.stream, safe='').replace('.', '%2E')}/rows",
            content=await off_loop(pack, batch.table),
            params={"identity": identity, "tags": list(batch.tags)},
            headers=headers,
        )

    async def _post(self, path: str, **options: Any) -> bytes:
        waits = pauses()
        while True:
            try:
                answer = await self._peers.request(
                    "datastore", path, method="POST", within_s=_WITHIN_S, **options
                )
            except NarrowsError as error:
                if isinstance(error, BadInput) and path != FOLLOW_PATH and error.status != 404:
                    raise
                self._progress.hold(f"Nothing is acknowledged until it is stored. {error.detail}")
                await asyncio.sleep(min(next(waits), _LONGEST_PAUSE_S))
            else:
                return answer.content
