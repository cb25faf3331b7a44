"""Serving the page and its files. They hold nothing of the site, so they need no token."""

import re

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from prometheus_client import Counter

from narrows.model.errors import NotFound
from narrows.runtime.browsers import CONSOLE_PAGE, TO_CONSOLE
from narrows_console.assets import Asset, Assets

OPEN_PATHS = (*TO_CONSOLE, f"{CONSOLE_PAGE}*")

_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With these, the browser itself refuses to parse any string as HTML.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "cross-origin-opener-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "vary": "accept-encoding",
}
_FOR_GOOD = "public, max-age=31536000, immutable"
_TAKES_GZIP = re.compile(r"\bgzip\b(?!\s*;\s*q=0(\.0*)?\s*(,|$))")
_METHODS = ["GET", "HEAD"]


def router(assets: Assets, loads: Counter) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    async def redirect() -> Response:
        # Relative, so that it holds behind a proxy that ends TLS or adds a prefix.
        return RedirectResponse(CONSOLE_PAGE.lstrip("/"))

    for path in TO_CONSOLE:
        routes.add_api_route(path, redirect, methods=_METHODS)

    @routes.api_route(CONSOLE_PAGE, methods=_METHODS)
    async def page(request: Request) -> Response:
        loads.inc()
        return _sent(request, assets.page, "no-cache")

    @routes.api_route(CONSOLE_PAGE + "{version}/{name:path}", methods=_METHODS)
    async def file(request: Request, version: str, name: str) -> Response:
        if version != assets.version or name not in assets.files:
            raise NotFound(f"This release's console has no such file. Load {CONSOLE_PAGE} again.")
        return _sent(request, assets.files[name], _FOR_GOOD)

    return routes


def _sent(request: Request, asset: Asset, caching: str) -> Response:
    headers, content = _HEADERS | {"cache-control": caching}, asset.plain
    if _TAKES_GZIP.search(request.headers.get("accept-encoding", "")):
        headers["content-encoding"], content = "gzip", asset.gzipped
    return Response(content, headers=headers, media_type=asset.media_type)
