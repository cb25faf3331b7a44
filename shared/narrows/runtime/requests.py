"""What happens around every request: its id, its count, its log line, and the drain."""

import asyncio
import hmac
import logging
import time

from prometheus_client import CollectorRegistry, Counter
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from narrows.model.errors import NarrowsError
from narrows.runtime import request_ids
from narrows.runtime.drain import Drain
from narrows.runtime.http import HEALTH_PATHS, LOG_FACTS, error_response, stopping_error
from narrows.runtime.peers import SERVICE_AGENT

log = logging.getLogger(__name__)

_ID = request_ids.HEADER.encode()
_CALLER_GONE = 499


class Requests:
    def __init__(
        self, app: ASGIApp, drain: Drain, metrics: CollectorRegistry, secret: str | None = None
    ) -> None:
        """`secret` is the one that the site's services show, if it has tokens."""
        self._services_mark = (
            (b"authorization", f"Bearer {secret}".encode())
            if secret
            else (b"user-agent", SERVICE_AGENT)
        )
        self._app = app
        self._drain = drain
        self._count = Counter(
            "narrows_http_requests", "Requests answered.", ["route", "status"], registry=metrics
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self._serve(scope, receive, send)
        elif scope["type"] == "websocket":
            await self._upgrade(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    async def _upgrade(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def recording(message: Message) -> None:
            if message["type"] == "websocket.http.response.start":
                self._record(scope, message["status"], 0, for_user=True)
            await send(message)

        app = error_response(scope, stopping_error()) if self._drain.begun.is_set() else self._app
        await app(scope, receive, recording)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, status, started = dict(scope["headers"]), 0, time.perf_counter()
        name, mark = self._services_mark
        outside = not hmac.compare_digest(headers.get(name, b""), mark)
        request_id = request_ids.accepted(headers.get(_ID, b""))
        if outside and request_id is None:
            request_id = request_ids.new()

        async def tagging(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                if request_id:
                    message["headers"] = [*message.get("headers", ()), (_ID, request_id.encode())]
            await send(message)

        async def refuse(error: NarrowsError) -> None:
            if not status:
                await error_response(scope, error)(scope, receive, tagging)

        with request_ids.working_on(request_id), self._drain.holding():
            try:
                if outside and self._drain.begun.is_set() and scope["path"] not in HEALTH_PATHS:
                    await refuse(stopping_error())
                else:
                    await self._app(scope, receive, tagging)
            except asyncio.CancelledError:
                # The server cancels what outlasts the drain, and would answer 500.
                if not (outside and self._drain.begun.is_set()):
                    raise
                await refuse(stopping_error())
            except Exception:
                log.exception("A request failed", extra={"path": scope["path"][:300]})
                await refuse(NarrowsError("narrows failed here. The site's log has the cause."))
            finally:
                elapsed_s = time.perf_counter() - started
                self._record(scope, status or _CALLER_GONE, elapsed_s, request_id is not None)

    def _record(self, scope: Scope, status: int, elapsed_s: float, for_user: bool) -> None:
        self._count.labels(getattr(scope.get("route"), "path_format", "other"), status).inc()
        level = logging.INFO if for_user and LOG_FACTS in scope else logging.DEBUG
        if log.isEnabledFor(level):
            facts = {
                "method": scope.get("method", "GET"),
                "path": scope["path"][:300],
                "status": status,
            }
            facts["elapsed_ms"] = round(elapsed_s * 1000, 1)
            if caller := scope.get("auth"):
                facts["caller"] = caller.name
            log.log(level, "Answered", extra=facts | scope.get(LOG_FACTS, {}))
