"""A WebSocket that another site has opened to this one."""

from fastapi import WebSocket, WebSocketDisconnect

from narrows_broker.wire import LinkError

UPGRADE_RESPONSE_BYTES = 166
"""The server's 101 response, with Upgrade, Connection, Sec-WebSocket-Accept and Date."""


class Accepted:
    def __init__(self, websocket: WebSocket) -> None:
        self._websocket = websocket

    async def accept(self) -> None:
        try:
            await self._websocket.accept()
        except OSError as error:
            raise LinkError("The connection closed.") from error

    async def send(self, data: bytes) -> None:
        try:
            await self._websocket.send_bytes(data)
        # Starlette and uvicorn raise RuntimeError for a send that races with a close.
        except (WebSocketDisconnect, RuntimeError) as error:
            raise LinkError("The connection closed.") from error

    async def receive(self) -> bytes:
        message = await self._websocket.receive()
        if message["type"] == "websocket.disconnect":
            raise LinkError("The connection closed.")
        return message.get("bytes") or (message.get("text") or "").encode()


def request_bytes(websocket: WebSocket) -> int:
    """The size of the HTTP request that opened `websocket`, rebuilt from its parts."""
    framing = len(f"GET {websocket.scope['path']} HTTP/1.1\r\n\r\n")
    return framing + sum(
        len(name + b": " + value + b"\r\n") for name, value in websocket.headers.raw
    )
