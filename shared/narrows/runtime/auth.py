"""The site's token, checked before any route sees a request."""

import base64
import hmac

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from narrows.model.errors import Unauthorized
from narrows.runtime.http import problem_response

_OPEN_PATHS = frozenset({"/healthz", "/readyz"})


class RequireToken:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (
            scope["type"] == "lifespan"
            or scope["path"] in _OPEN_PATHS
            or hmac.compare_digest(_presented(HTTPConnection(scope)), self._token)
        ):
            await self._app(scope, receive, send)
            return
        refusal = Unauthorized("The token is missing or wrong. Send `Authorization: Bearer TOKEN`.")
        await problem_response(refusal)(scope, receive, send)


def _presented(connection: HTTPConnection) -> bytes:
    """The token, in any of the places where InfluxDB's clients put it too."""
    scheme, _, value = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() in ("bearer", "token"):
        return value.encode("latin-1")
    if scheme.lower() == "basic":
        try:
            return base64.b64decode(value).partition(b":")[2]
        except ValueError:
            return b""
    if connection.scope["path"] == "/write":
        return connection.query_params.get("p", "").encode()
    return b""
