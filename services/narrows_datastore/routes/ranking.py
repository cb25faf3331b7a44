"""The leaf routes of a top-k. They never call the topk service, so no request can loop."""

import json
from dataclasses import replace

from fastapi import APIRouter, Request, Response

from narrows.formats.parts import join_parts, split_parts
from narrows.model.link import ROUND
from narrows.model.topk import LINK_BYTES_HEADER, LISTS_PATH, ListsAsk, RoundAsk
from narrows.runtime.http import read_body, while_connected
from narrows.runtime.payer import pay_as_told
from narrows.runtime.settings import Settings
from narrows_datastore import messages
from narrows_datastore.query.terms import Tally
from narrows_datastore.ranking.rounds import Rounds
from narrows_datastore.ranking.selections import Selections


def router(selections: Selections, rounds: Rounds, settings: Settings) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    @routes.post(LISTS_PATH)
    async def first_round(request: Request) -> Response:
        pay_as_told(request)
        ask = messages.decode(ListsAsk, await read_body(request, messages.MAX_MESSAGE_BYTES))
        limits = replace(
            ask.limits,
            timeout_s=min(ask.limits.timeout_s, settings.query_timeout_s),
            max_result_bytes=min(ask.limits.max_result_bytes, settings.max_result_bytes),
            max_link_bytes=min(ask.limits.max_link_bytes, settings.max_query_link_bytes),
        )
        return Response(await while_connected(request, selections.open(ask, limits)))

    @routes.post(ROUND.path)
    async def later_round(request: Request) -> Response:
        pay_as_told(request)
        header, *requests = split_parts(await read_body(request, settings.max_result_bytes)) or [
            b""
        ]
        ask, tally = messages.decode(RoundAsk, header), Tally()
        parts = await while_connected(request, rounds.answer(ask, requests, tally))
        headers = {LINK_BYTES_HEADER: json.dumps(tally.links)}
        return Response(b"".join(join_parts(parts)), headers=headers)

    return routes
