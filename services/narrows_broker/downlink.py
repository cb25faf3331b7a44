"""The parent's end of a link: admits a child that has dialled in, and serves it."""

import asyncio
import logging
from contextlib import suppress
from functools import partial

from fastapi import WebSocket, WebSocketDisconnect
from prometheus_client import Counter

from narrows.model.names import fold
from narrows.runtime.auth import grant_of
from narrows.runtime.keyring import Grant
from narrows.runtime.service import Context
from narrows.runtime.tasks import background
from narrows_broker.forward import forward
from narrows_broker.greeting import (
    GREETING_TIMEOUT_S,
    PROTOCOL,
    Descendant,
    Hello,
    Refused,
    Subtree,
    Welcome,
    read,
    read_greeting,
)
from narrows_broker.link import Link
from narrows_broker.memory import Child
from narrows_broker.tree import Tree, name_in_use
from narrows_broker.wire import LinkError, socket_bytes

log = logging.getLogger(__name__)

# How long a link has to show life when another connection claims its name. A claim from the same
# data folder is nearly always a restart, but may come from a cloned disk.
SAME_FOLDER_PROBE_S = 1
OTHER_FOLDER_PROBE_S = 5

# The server's 101 response, with Upgrade, Connection, Sec-WebSocket-Accept and Date.
_UPGRADE_RESPONSE_BYTES = 166


class Downlinks:
    def __init__(self, context: Context, tree: Tree, refusals: Counter) -> None:
        self._tree = tree
        self._answer = partial(forward, context, "child")
        self._keyring = context.keyring
        self._refusals = refusals

    async def serve(self, websocket: WebSocket) -> None:
        """Returns when the link has ended, or has been refused."""
        socket, grant = _Accepted(websocket), grant_of(websocket)
        with suppress(LinkError, TimeoutError):
            await socket.accept()
            async with asyncio.timeout(GREETING_TIMEOUT_S):
                greeting = await socket.receive()
            try:
                hello = read_greeting(Hello, greeting, "child")
                self._check_claims(grant, hello.site, hello.sites)
                child = await self._tree.enrol(hello)
                await self._evict_dead_link(child, hello)
            except Refused as refusal:
                self._refusals.inc()
                log.warning("Refused a link: %s", refusal)
                await socket.send(self._welcome(str(refusal)))
                return
            dialling = _request_bytes(websocket) + socket_bytes(len(greeting), "child")
            child.meter.count("child", "control", dialling)
            await self._carry(socket, child, hello, grant)

    def _check_claims(self, grant: Grant, child: str, below: list[Descendant]) -> None:
        if not self._keyring.still_grants(grant):
            raise Refused("Its token has been revoked.")
        if grant.site is not None and fold(grant.site) != fold(child):
            raise Refused(
                f"The site {child!r} has shown {grant.name}, which speaks for {grant.site!r}. "
                "Give it a link token of its own."
            )
        for site in below:
            if site.connected and self._keyring.has_link_token(site.name):
                raise Refused(
                    f"The site {child!r} claims {site.name!r} below it, which has a link token of "
                    f"its own at {self._tree.site!r}. Revoke that, or rename one of the two."
                )

    async def _evict_dead_link(self, child: Child, hello: Hello) -> None:
        wait_s = SAME_FOLDER_PROBE_S if hello.identity == child.identity else OTHER_FOLDER_PROBE_S
        while old := self._tree.link(child.name):
            if await old.answers_within(wait_s):
                raise name_in_use(hello.site, self._tree.site)
            old.close("The site has connected anew.")
            self._tree.disconnect(child, old)

    async def _carry(self, socket: "_Accepted", child: Child, hello: Hello, grant: Grant) -> None:
        def on_sites(data: bytes) -> None:
            below = read(Subtree, data).root
            self._check_claims(grant, child.name, below)
            self._tree.replace_subtree(child, below)

        async def end_when_revoked() -> None:
            await self._keyring.changed.until(lambda: not self._keyring.still_grants(grant), None)
            link.close("Its token has been revoked.")

        welcome = self._welcome()
        accepting = _UPGRADE_RESPONSE_BYTES + socket_bytes(len(welcome), "parent")
        child.meter.count("parent", "control", accepting)
        child.meter.heard()
        link = Link("parent", child.meter, self._answer)
        self._tree.connect(child, hello, link, grant.token_name)
        log.info("Site %r has connected", child.name)
        try:
            await socket.send(welcome)
            async with background(end_when_revoked()):
                await link.run(socket, hello.heartbeat_s, on_sites)
        finally:
            link.close("The connection closed.")
            self._tree.disconnect(child, link)
            log.info("Site %r has disconnected. %s", child.name, link.closed_because)

    def _welcome(self, refused: str | None = None) -> bytes:
        welcome = Welcome(protocol=PROTOCOL, site=self._tree.site, refused=refused)
        return welcome.model_dump_json(exclude_none=True).encode()


class _Accepted:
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


def _request_bytes(websocket: WebSocket) -> int:
    """The size of the HTTP request that opened `websocket`, rebuilt from its parts."""
    framing = len(f"GET {websocket.scope['path']} HTTP/1.1\r\n\r\n")
    return framing + sum(
        len(name + b": " + value + b"\r\n") for name, value in websocket.headers.raw
    )
