"""What pipelines ask of the site's datastore."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import Any
from urllib.parse import quote

import pyarrow as pa

from narrows.formats.ipc import ARROW_STREAM, unpack
from narrows.formats.parts import split_parts
from narrows.model.following import FOLLOW_PATH, FollowAnswer, FollowAsk, Reading
from narrows.model.names import sql_name
from narrows.runtime.peers import Peers

_WITHIN_S = 60


class Datastore:
    def __init__(self, peers: Peers) -> None:
        self._peers = peers

    async def follow(
        self, readings: Sequence[Reading], tables: Iterable[str] = (), wait_s: float = 0
    ) -> tuple[FollowAnswer, list[bytes]]:
        ask = FollowAsk(readings=list(readings), tables=list(tables), wait_s=wait_s)
        content = await self._post(FOLLOW_PATH, json=ask.model_dump())
        header, *pages = await asyncio.to_thread(split_parts, content)
        return FollowAnswer.model_validate_json(header), pages

    async def table(self, name: str) -> pa.Table:
        body = {"sql": f"FROM {sql_name(name)}"}
        content = await self._post("/v1/query", json=body, headers={"accept": ARROW_STREAM})
        return await asyncio.to_thread(unpack, content)

    async def write(self, stream: str, content: bytes, params: dict[str, Any]) -> None:
        headers = {"content-type": ARROW_STREAM}
        await self._post(f"{_path(stream)}/rows", content=content, params=params, headers=headers)

    async def receipt(self, stream: str, source: str) -> tuple[int, str]:
        """The rows that the stream has of a source, and their checkpoint."""
        answer = await self._peers.request(
            "datastore", f"{_path(stream)}/sources", params={"source": source}, within_s=_WITHIN_S
        )
        return answer.json()["rows"], answer.json()["checkpoint"]

    async def _post(self, path: str, **options: Any) -> bytes:
        request = self._peers.request(
            "datastore", path, method="POST", within_s=_WITHIN_S, **options
        )
        return (await request).content


def _path(stream: str) -> str:
    return "/v1/streams/" + quote(stream, safe="").replace(".", "%2E")
