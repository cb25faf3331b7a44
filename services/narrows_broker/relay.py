"""Carries one call from a service of this site over a link, and streams the answer back."""

import asyncio
from contextlib import suppress

from fastapi import Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from narrows.model.errors import Unavailable
from narrows.runtime.http import while_connected
from narrows.runtime.relay import Part, Record
from narrows_broker.link import Call, Link


class Relay(Response):
    """Always 200: the far status and the verdict are records in the body."""

    def __init__(
        self, request: Request, link: Link | str, path: str, timeout_s: float, payer: str | None
    ) -> None:
        """`link` is the link, or why there is none."""
        super().__init__()
        self._payer = payer
        self._request = request
        self._link = link
        self._path = path
        self._timeout_s = timeout_s
        self._started = False
        self._link_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with suppress(ClientDisconnect):
            try:
                async with asyncio.timeout(self._timeout_s):
                    await self._relay(send)
            except TimeoutError:
                reason = f"No whole answer came within {self._timeout_s:.3g} s."
                await self._record(send, Part.LOST, reason.encode())
            except Unavailable as error:
                await self._record(send, Part.LOST, error.detail.encode())
            else:
                await self._record(send, Part.END)

    async def _relay(self, send: Send) -> None:
        if isinstance(self._link, str):
            raise Unavailable(self._link)
        with self._link.call(self._path, self._payer) as call:
            try:
                async for chunk in self._request.stream():
                    await call.write(chunk)
                await call.write(b"", end=True)
                await while_connected(self._request, self._pass_answer(call, send))
            finally:
                self._link_bytes = call.exchange.link_bytes

    async def _pass_answer(self, call: Call, send: Send) -> None:
        status = await call.status()
        self._link_bytes = call.exchange.link_bytes
        await self._record(send, Part.STATUS, b"%d" % status)
        async for chunk in call.chunks():
            self._link_bytes = call.exchange.link_bytes
            await self._record(send, Part.BODY, chunk)

    async def _record(self, send: Send, part: Part, content: bytes = b"") -> None:
        if not self._started:
            self._started = True
            headers = [(b"content-type", b"application/octet-stream")]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
        body = Record(part, self._link_bytes, content).encode()
        more = part in (Part.STATUS, Part.BODY)
        await send({"type": "http.response.body", "body": body, "more_body": more})
