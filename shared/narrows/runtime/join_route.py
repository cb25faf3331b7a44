"""The one route that needs no token. Every process has it, so a code needs only one URL."""

from fastapi import APIRouter, Request

from narrows.model.joining import JOIN_PATH, Joined
from narrows.runtime.http import read_body, worth_logging
from narrows.runtime.peers import Peers

REDEEM_PATH = "/internal/join"

_MAX_BODY_BYTES = 1024
_ANSWER_WITHIN_S = 30


def router(peers: Peers) -> APIRouter:
    routes = APIRouter(tags=["fleet"])

    @routes.post(JOIN_PATH)
    async def join(request: Request) -> Joined:
        """Spend an invitation's `secret` on a link token with the hash `sha256`."""
        joined = await peers.fetch(
            "manager",
            REDEEM_PATH,
            Joined,
            method="POST",
            content=await read_body(request, _MAX_BODY_BYTES),
            headers={"content-type": "application/json"},
            within_s=_ANSWER_WITHIN_S,
        )
        worth_logging(request, joined=joined.site)
        return joined

    return routes
