"""Backing up a running site, whichever processes its services are in."""

import asyncio
import hashlib
import io
import os
import sqlite3
import tarfile
import time
from collections.abc import AsyncIterator, Callable, Generator, Iterator, Mapping
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO, NamedTuple

import orjson
from fastapi import APIRouter, Request
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from narrows.model.backups import SERVICE_MANIFEST, SITE_MANIFEST, Manifest
from narrows.model.errors import NotFound, Unavailable
from narrows.runtime.auth import needs
from narrows.runtime.http import worth_logging
from narrows.runtime.peers import Peers
from narrows.runtime.status import SiteStatus

_CHUNK_BYTES = 2**20
_TAR = "application/x-tar"


class Member(NamedTuple):
    path: str
    """Within the service's folder."""
    content: BinaryIO
    size: int


Snapshot = Callable[[Path], Generator[Member, None, None]]
"""Gives, from a service's folder, what would start it again as it is now. It may block."""


def small_files(folder: Path, *, databases: bool = True) -> Generator[Member, None, None]:
    """The snapshot of a folder whose files are databases, or are replaced whole."""
    for path in sorted(folder.iterdir()):
        if path.suffix == ".sqlite" and databases:
            yield of_bytes(path.name, copy_of_database(path))
        elif path.suffix == ".json" or path.name == "FORMAT":
            yield of_bytes(path.name, path.read_bytes())


def copy_of_database(path: Path) -> bytes:
    with closing(sqlite3.connect(path)) as live, closing(sqlite3.connect(":memory:")) as copy:
        live.backup(copy)
        image = bytearray(copy.serialize())
    # These two bytes say that it has a write-ahead log, with which it would not open in memory.
    image[18:20] = b"\x01\x01"
    return bytes(image)


def of_bytes(path: str, content: bytes) -> Member:
    return Member(path, io.BytesIO(content), len(content))


def of_file(path: str, file: BinaryIO) -> Member:
    return Member(path, file, os.fstat(file.fileno()).st_size)


def router(
    status: SiteStatus, peers: Peers, snapshots: Mapping[str, tuple[Snapshot, Path]]
) -> APIRouter:
    routes = APIRouter(tags=["backup"])

    @routes.get("/v1/backup", dependencies=needs("admin"), response_class=StreamingResponse)
    async def whole(request: Request) -> StreamingResponse:
        """A tar archive of this site, with every row that has been acknowledged by now."""
        now = await status.whole()
        if down := [name for name, answers in now.services.items() if not answers]:
            raise Unavailable(f"The backup would lack the {down[0]}. {now.degraded[down[0]]}")
        worth_logging(request)
        manifest = Manifest(
            site=now.site, version=now.version, taken_at=datetime.now(UTC), services=peers.services
        )
        return _Closing(_of_site(peers, manifest), media_type=_TAR)

    @routes.get("/internal/backup/{service}", include_in_schema=False)
    async def part(service: str) -> StreamingResponse:
        if service not in snapshots:
            raise NotFound(f"This process runs no {service}.")
        snapshot, folder = snapshots[service]
        return _Closing(_in_threads(_of_service(service, snapshot(folder))))

    return routes


class _Closing(StreamingResponse):
    """Lets go of the snapshot as soon as the caller has gone."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            await self.body_iterator.aclose()  # type: ignore[attr-defined]


async def _of_site(peers: Peers, manifest: Manifest) -> AsyncIterator[bytes]:
    # A pipeline's journal that was newer than its output stream would leave a gap there.
    for service in sorted(manifest.services, key=lambda name: name != "analytics"):
        async with peers.client(service).stream("GET", f"/internal/backup/{service}") as answer:
            async for chunk in answer.raise_for_status().aiter_bytes():
                yield chunk
    last = of_bytes(SITE_MANIFEST, manifest.model_dump_json().encode())
    yield b"".join([*_framed(last, lambda _: None), bytes(2 * tarfile.BLOCKSIZE)])


def _of_service(
    service: str, members: Generator[Member, None, None]
) -> Generator[bytes, None, None]:
    checksums = {}
    with closing(members):
        for member in members:
            checksum = hashlib.sha256()
            yield from _framed(member._replace(path=f"{service}/{member.path}"), checksum.update)
            checksums[member.path] = checksum.hexdigest()
    last = of_bytes(f"{service}/{SERVICE_MANIFEST}", orjson.dumps(checksums))
    yield from _framed(last, lambda _: None)


def _framed(member: Member, seen: Callable[[bytes], None]) -> Iterator[bytes]:
    header = tarfile.TarInfo(member.path)
    header.size, header.mtime, header.mode = member.size, int(time.time()), 0o600
    yield header.tobuf()
    for start in range(0, member.size, _CHUNK_BYTES):
        seen(chunk := member.content.read(min(_CHUNK_BYTES, member.size - start)))
        yield chunk
    yield bytes(-member.size % tarfile.BLOCKSIZE)


async def _in_threads(chunks: Generator[bytes, None, None]) -> AsyncIterator[bytes]:
    step: asyncio.Future[bytes | None] | None = None
    try:
        while True:
            step = asyncio.ensure_future(asyncio.to_thread(next, chunks, None))
            if (chunk := await asyncio.shield(step)) is None:
                return
            yield chunk
    finally:
        # A generator cannot be closed while a thread is still running it.
        if step:
            step.add_done_callback(lambda _: chunks.close())
