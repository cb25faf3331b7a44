"""Who is calling, and whether a route is theirs to call."""

import base64
import binascii
import re
from collections.abc import Sequence
from fnmatch import translate
from typing import Any

from fastapi import Security
from fastapi.security import HTTPBearer
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Send
from starlette.types import Scope as Request

from narrows.model.errors import Forbidden, NarrowsError
from narrows.model.joining import JOIN_PATH
from narrows.model.tokens import Scope
from narrows.runtime.browsers import refuse_foreign_pages
from narrows.runtime.http import HEALTH_PATHS, INTERNAL, error_response
from narrows.runtime.keyring import Grant, Keyring
from narrows.runtime.payer import payer

SCHEME = "token"

# InfluxDB 1's routes, whose clients may put the password in the URL.
_TAKE_P = ("/write", "/query", "/api/v1/prom/write")


class Authenticate:
    """Lets only known callers reach a route, and only the site's services an internal one."""

    def __init__(self, app: ASGIApp, keyring: Keyring, open_paths: Sequence[str] = ()) -> None:
        self._app = app
        self._open = re.compile("|".join(map(translate, (*HEALTH_PATHS, JOIN_PATH, *open_paths))))
        self._keyring = keyring

    async def __call__(self, scope: Request, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            try:
                await self._admit(HTTPConnection(scope))
            except NarrowsError as refusal:
                await error_response(scope, refusal)(scope, receive, send)
                return
        await self._app(scope, receive, send)

    async def _admit(self, connection: HTTPConnection) -> None:
        path = connection.scope["path"]
        if not self._keyring.guarded:
            refuse_foreign_pages(connection)
        if self._open.match(path):
            return
        grant = connection.scope["auth"] = await self._keyring.identify(_presented(connection))
        payer.set(grant.token_name if grant.token and grant.token.link_share else None)
        if path.startswith(INTERNAL) and not grant.internal:
            raise Forbidden("Routes under /internal are for this site's own services.")


class _Needs(HTTPBearer):
    def __init__(self, scopes: tuple[Scope, ...]) -> None:
        super().__init__(scheme_name=SCHEME, description="Made by `narrows token create`.")
        self._scopes = scopes

    async def __call__(self, connection: HTTPConnection) -> None:
        grant = grant_of(connection)
        if grant.scopes.isdisjoint(self._scopes):
            raise Forbidden(
                f"This needs a token with the scope {' or '.join(self._scopes)}, which "
                f"{grant.name} lacks. Make one with `narrows token create`."
            )


def needs(*scopes: Scope) -> list[Any]:
    """The `dependencies` of a route that any one of `scopes` may call."""
    return [Security(_Needs(scopes), scopes=scopes)]


def grant_of(connection: HTTPConnection) -> Grant:
    grant: Grant = connection.scope["auth"]
    return grant


def _presented(connection: HTTPConnection) -> bytes:
    """The token, in any of the places where InfluxDB's clients put it too."""
    scheme, _, value = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() in ("bearer", "token"):
        return value.strip(" ").encode("latin-1")
    if scheme.lower() == "basic":
        try:
            return base64.b64decode(value.encode("latin-1")).partition(b":")[2]
        except binascii.Error:
            return b""
    if connection.scope["path"] in _TAKE_P and b"p=" in connection.scope["query_string"]:
        return connection.query_params.get("p", "").encode()
    return b""
