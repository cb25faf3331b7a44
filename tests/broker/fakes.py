"""A datastore that does as each request says, and a network that counts and fails."""

import asyncio
import random

import orjson
from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from narrows.model.errors import from_problem
from narrows.model.link import ARROWS, CATALOG, FRAGMENT, OFFERS, TRANSFER
from narrows.runtime.http import long_poll, read_body


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


class FakeDatastore:
    """Echoes, except on OFFERS, where the body is JSON that names a behaviour."""

    def __init__(self):
        self.router = APIRouter()
        self.headers = None
        self.waiting = 0
        self.produced = 0
        self.proceed = asyncio.Event()
        for route in (CATALOG, FRAGMENT, ARROWS, TRANSFER):
            self.router.post(route.path)(self.echo)
        self.router.post(OFFERS.path)(self.obey)
        self.router.post("/v1/flush")(self.echo)

    async def echo(self, request: Request):
        self.headers = request.headers
        return Response(await read_body(request, 8 * 2**20))

    async def obey(self, request: Request):
        match orjson.loads(await request.body()):
            case "wait":
                await long_poll(request, self._wait())
                return Response(b"waited")
            case "pause":
                return StreamingResponse(self._pause())
            case "break":
                return StreamingResponse(self._break())
            case "endless":
                return StreamingResponse(self._endless())
            case int(status):
                raise from_problem(status, {"detail": "As asked.", "column": "t"})

    async def _wait(self):
        self.waiting += 1
        try:
            await self.proceed.wait()
        finally:
            self.waiting -= 1

    async def _pause(self):
        yield b"first"
        await self._wait()
        yield b"second"

    async def _break(self):
        yield b"first"
        await self.proceed.wait()
        raise OSError("broken on purpose")

    async def _endless(self):
        while True:
            self.produced += 2**16
            yield noise(2**16)
            await asyncio.sleep(0)


class Wan:
    """A TCP proxy that counts what passes."""

    def __init__(self, url=None):
        self.up = self.down = 0
        self.target = url
        self._writers = set()
        self._silenced = set()
        self._tasks = set()
        self.open = asyncio.Event()
        """While it is clear, new connections wait."""
        self.open.set()

    async def start(self):
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def stop(self):
        self._server.close()
        self.open.set()
        self.cut()
        await asyncio.gather(*self._tasks)

    def cut(self):
        for writer in self._writers:
            writer.transport.abort()

    def go_silent(self):
        """Present connections pass nothing more, not even their closing. New ones work."""
        self._silenced |= self._writers

    async def _accept(self, from_child, to_child):
        self._tasks.add(asyncio.current_task())
        await self.open.wait()
        try:
            port = int(self.target.rpartition(":")[2])
            from_parent, to_parent = await asyncio.open_connection("127.0.0.1", port)
        except OSError:
            to_child.close()
            return
        self._writers |= {to_child, to_parent}
        if not self._server.is_serving():
            self.cut()
        await asyncio.gather(
            self._pump(from_child, to_parent, "up"), self._pump(from_parent, to_child, "down")
        )

    async def _pump(self, reader, writer, direction):
        try:
            while data := await reader.read(2**16):
                if writer not in self._silenced:
                    setattr(self, direction, getattr(self, direction) + len(data))
                    writer.write(data)
                    await writer.drain()
        except OSError:
            pass
        if writer not in self._silenced:
            writer.close()
