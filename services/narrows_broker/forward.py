"""Answers the other end's requests by calling this site's own services."""

import logging

import orjson

from narrows.model.errors import Forbidden, Unauthorized, Unavailable
from narrows.model.link import Asker, LinkRoute
from narrows.runtime import request_ids
from narrows.runtime.peers import Peers, reaching
from narrows.runtime.service import Context
from narrows_broker.link import Call, allowed_route

log = logging.getLogger(__name__)


async def forward(context: Context, asker: Asker, call: Call) -> None:
    """Everything that this site gives to another passes here.

    Only the path, the request id and the body go to the service, and only the status and the body
    come back. Returning before the body has ended resets the stream, which tells the caller.
    """
    with request_ids.working_on(call.exchange.request_id), context.drain.holding():
        try:
            await _ask_service(context.peers, allowed_route(call.exchange.path, asker), call)
            await call.sent()
        except Forbidden as refusal:
            call.exchange.status = refusal.status
            await call.write(orjson.dumps(refusal.problem()), end=True)
        except Unavailable as error:
            log.debug("Cannot answer %s: %s", call.exchange.path, error)


async def _ask_service(peers: Peers, route: LinkRoute, call: Call) -> None:
    service = peers.client(route.service)
    with reaching(f"this site's {route.service}"):
        async with service.stream(
            "POST", route.path, content=call.chunks(), headers={"accept-encoding": "identity"}
        ) as response:
            if response.status_code == Unauthorized.status:
                # Passed on, it would read as a fault in the token of the far site's user.
                raise Unavailable(f"This site's {route.service} has another root token.")
            call.exchange.status = response.status_code
            # Knowing the length, the last piece can carry the end, which saves a message.
            due = int(response.headers.get("content-length", -1))
            async for chunk in response.aiter_raw():
                due -= len(chunk)
                await call.write(chunk, end=due == 0)
            await call.write(b"", end=True)
