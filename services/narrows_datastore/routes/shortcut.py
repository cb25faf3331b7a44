"""Answers a good write of one line before FastAPI, which would cost several times as much.

It refuses nothing: what it has not stored goes on to the route, which says why.
"""

import asyncio
import time
from contextlib import suppress
from functools import lru_cache

from fastapi import APIRouter
from starlette.datastructures import QueryParams
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from narrows.formats.line_protocol import MAX_SEPARATE_BYTES, sole_measurement
from narrows.runtime.keyring import Grant
from narrows_datastore.single_lines import SingleLines

_PATHS = ("/write", "/api/v2/write")
_BODY_WITHIN_S = 1


class Shortcut:
    def __init__(self, app: ASGIApp, singles: SingleLines, router: APIRouter, most: int) -> None:
        """`most` is the site's limit on a body."""
        self._app = app
        self._singles = singles
        self._max_bytes = min(most, MAX_SEPARATE_BYTES)
        self._routes = {
            r.path: r for r in router.routes if isinstance(r, Route) and r.path in _PATHS
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        early: list[Message] = []
        if scope.get("method") == "POST" and scope["path"] in _PATHS and self._is_plain(scope):
            arrival_ns = time.time_ns()
            with suppress(TimeoutError):
                async with asyncio.timeout(_BODY_WITHIN_S):
                    early.append(await receive())
            if early and await self._store(scope, early[0], arrival_ns):
                scope["route"] = self._routes[scope["path"]]
                await send({"type": "http.response.start", "status": 204})
                await send({"type": "http.response.body"})
                return

        async def again() -> Message:
            return early.pop() if early else await receive()

        await self._app(scope, again if early else receive, send)

    def _is_plain(self, scope: Scope) -> bool:
        headers = dict(scope["headers"])
        if b"content-encoding" in headers or b"idempotency-key" in headers:
            return False
        return 0 < int(headers.get(b"content-length", 0)) <= self._max_bytes

    async def _store(self, scope: Scope, message: Message, arrival_ns: int) -> bool:
        grant: Grant = scope["auth"]
        body = message.get("body", b"")
        name = None if message.get("more_body") else sole_measurement(body)
        if not (name and "write" in grant.scopes and grant.covers(name)):
            return False
        return await self._singles.store(body, _precision(scope["query_string"]), arrival_ns)


@lru_cache(64)
def _precision(query: bytes) -> str:
    return QueryParams(query).get("precision") or "ns"
