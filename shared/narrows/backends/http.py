"""The HTTP client for an event loop, which raises every broken connection as a TransportError."""

import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Any

import httpx


class HttpClient(httpx.AsyncClient):  # noqa: TID251
    async def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        with _as_transport_errors(request):
            response = await super().send(request, **options)
        if not response.is_closed:
            assert isinstance(response.stream, httpx.AsyncByteStream)
            response.stream = _Body(response.stream, request)
        return response


class _Body(httpx.AsyncByteStream):
    def __init__(self, stream: httpx.AsyncByteStream, request: httpx.Request) -> None:
        self._stream, self._request = stream, request

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _as_transport_errors(self._request):
            async for chunk in self._stream:
                yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


@contextmanager
def _as_transport_errors(request: httpx.Request) -> Iterator[None]:
    """The two that httpx lets through."""
    try:
        yield
    except ssl.SSLError as error:
        # After the handshake, which is when TLS 1.3 refuses a client with no certificate.
        raise httpx.ReadError(str(error), request=request) from error
    except AttributeError as error:
        # uvloop has no socket to show anyio for a connection that was reset as it opened.
        if (error.obj, error.name) != (None, "getpeername"):
            raise
        raise httpx.ConnectError("The connection was reset", request=request) from error
