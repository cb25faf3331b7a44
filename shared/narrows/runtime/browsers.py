"""Keeps web pages away from a site that has no tokens.

Any page can have a browser send requests to loopback. A page whose name is made to resolve to
loopback can read the answers too.
"""

import ipaddress
from functools import lru_cache

from starlette.requests import HTTPConnection

from narrows.model.errors import Forbidden
from narrows.runtime.peers import IN_PROCESS_HOST

CONSOLE_PAGE = "/console/"
TO_CONSOLE = ("/", "/console")
"""The paths that redirect to it."""


def refuse_foreign_pages(connection: HTTPConnection) -> None:
    host = connection.headers.get("host", "localhost").lower()
    if not _cannot_be_rebound(host):
        raise Forbidden(
            f"This site has no token, so it does not answer to the name {host[:100]!r}. "
            "Call it by its address or as localhost, or set NARROWS_TOKEN."
        )
    if _opens_the_console(connection):
        return
    origin = connection.headers.get("origin")
    foreign_origin = origin is not None and origin.lower().partition("://")[2] != host
    # A browser sends no Origin with an image, a script or a link.
    if foreign_origin or connection.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
        raise Forbidden("This site has no token, so it refuses what another web page asks for.")


def _opens_the_console(connection: HTTPConnection) -> bool:
    """A link may lead there. The page that had the link cannot read the console, or work it."""
    return (
        connection.scope.get("method") == "GET"
        and connection.scope["path"] in (CONSOLE_PAGE, *TO_CONSOLE)
        and connection.headers.get("sec-fetch-dest") == "document"
    )


@lru_cache(64)
def _cannot_be_rebound(host: str) -> bool:
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return name in ("localhost", IN_PROCESS_HOST)
    return True
