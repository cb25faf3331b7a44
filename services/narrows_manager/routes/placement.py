"""Checking a pipeline that is spread over sites, and answering the owner of one."""

import asyncio

from fastapi import APIRouter, Request, Response

from narrows.model.link import DEPLOY
from narrows.model.spread import CHECK_PATH, SurveyAsk
from narrows.runtime.http import read_body, read_json, while_connected
from narrows_manager.placement.messages import MAX_MESSAGE_BYTES, Addressed
from narrows_manager.placement.placer import Placer


def router(placer: Placer) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    @routes.post(CHECK_PATH, status_code=204)
    async def check(request: Request) -> None:
        ask = read_json(SurveyAsk, await read_body(request, MAX_MESSAGE_BYTES))
        await while_connected(request, placer.check(ask.name, ask.pipeline))

    @routes.post(DEPLOY.path)
    async def deploy(request: Request) -> Response:
        body = await read_body(request, MAX_MESSAGE_BYTES)
        asked = await asyncio.to_thread(read_json, Addressed, body)
        return Response(await placer.agent.answer_parent(asked))

    return routes
