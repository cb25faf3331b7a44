"""An httpx transport to an app in this process that behaves as a socket does.

httpx's own ASGITransport buffers the whole response, so it can neither stream nor be cancelled.
"""

import asyncio
import logging
from collections.abc import AsyncIterator

import httpx
from starlette.types import ASGIApp, Message

log = logging.getLogger(__name__)


class InProcessTransport(httpx.AsyncBaseTransport):
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._handlers: set[asyncio.Task[None]] = set()
        self._stopped = False

    async def stop(self) -> None:
        """As when a server ends: calls under way are cut, and new ones are refused."""
        self._stopped = True
        for handler in self._handlers:
            handler.cancel()
        await asyncio.gather(*self._handlers, return_exceptions=True)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        if self._stopped:
            raise httpx.ConnectError("It has stopped.")
        call = _Call(self._app, request)
        self._handlers.add(call.handler)
        call.handler.add_done_callback(self._handlers.discard)
        try:
            start = await call.next_message()
        except BaseException:
            await call.aclose()
            raise
        return httpx.Response(start["status"], headers=start.get("headers"), stream=call)


class _Call(httpx.AsyncByteStream):
    """One request's handler, running as a task. Closing the response early cancels it."""

    def __init__(self, app: ASGIApp, request: httpx.Request) -> None:
        assert isinstance(request.stream, httpx.AsyncByteStream)
        self._unread: AsyncIterator[bytes] | None = aiter(request.stream)
        self._body_error: Exception | None = None
        self._sent: asyncio.Queue[Message] = asyncio.Queue(maxsize=2)
        self._complete = False
        self._closed = asyncio.Event()
        self.handler = asyncio.create_task(self._run(app, request))
        self.handler.add_done_callback(lambda _: self._mark_the_end())

    async def _run(self, app: ASGIApp, request: httpx.Request) -> None:
        scope = {
            "type": "http",
            "asgi": {"version": "3.0", "spec_version": "2.4"},
            "http_version": "1.1",
            "method": request.method,
            "scheme": "http",
            "path": request.url.path,
            "raw_path": request.url.raw_path.partition(b"?")[0],
            "query_string": request.url.query,
            "root_path": "",
            "headers": [(name.lower(), value) for name, value in request.headers.raw],
        }
        try:
            await app(scope, self._receive, self._sent.put)
        except Exception:
            log.exception("%s %s failed", request.method, request.url.path)

    def _mark_the_end(self) -> None:
        if self.handler.done() and self._sent.empty():
            self._sent.put_nowait({"type": "ended"})

    async def _receive(self) -> Message:
        if self._unread is not None:
            try:
                chunk = await anext(self._unread)
                return {"type": "http.request", "body": chunk, "more_body": True}
            except StopAsyncIteration:
                self._unread = None
                return {"type": "http.request", "body": b""}
            except Exception as error:
                # As on a socket, the handler sees a hang-up and the caller sees its own error.
                self._unread, self._body_error = None, error
                self._closed.set()
        await self._closed.wait()
        return {"type": "http.disconnect"}

    async def next_message(self) -> Message:
        self._mark_the_end()
        message = await self._sent.get()
        if self._body_error:
            raise self._body_error
        if message["type"] == "ended":
            raise httpx.RemoteProtocolError("The service stopped before its answer was complete.")
        return message

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while not self._complete:
            message = await self.next_message()
            self._complete = not message.get("more_body", False)
            yield bytes(message.get("body", b""))

    async def aclose(self) -> None:
        self._closed.set()
        if not self._complete:
            self.handler.cancel()
        await asyncio.wait([self.handler])
