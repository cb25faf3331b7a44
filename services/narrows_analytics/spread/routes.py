"""What this site's manager and its parent's analytics service ask of a spread pipeline."""

import asyncio
from typing import TypeVar

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from narrows.model.link import ARROWS, ERRAND
from narrows.model.spread import (
    CHECK_SHARE_PATH,
    SURVEY_PATH,
    TYPES_PATH,
    ShareCheck,
    SurveyAsk,
    TypesAsk,
)
from narrows.runtime.http import long_poll, read_body, read_json, while_connected
from narrows_analytics.admission import Admission
from narrows_analytics.spread.branches import Branches
from narrows_analytics.spread.guests import Guests
from narrows_analytics.spread.survey import Surveyor
from narrows_analytics.spread.wire import Pull, decoded, encoded

M = TypeVar("M", bound=BaseModel)


def router(
    branches: Branches, admission: Admission, surveyor: Surveyor, guests: Guests, max_bytes: int
) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    async def read(request: Request, model: type[M]) -> M:
        return await asyncio.to_thread(read_json, model, await read_body(request, max_bytes))

    @routes.post(SURVEY_PATH)
    async def survey(request: Request) -> Response:
        ask = await read(request, SurveyAsk)
        return Response((await surveyor.survey(ask.name, ask.pipeline)).model_dump_json())

    @routes.post(TYPES_PATH)
    async def types(request: Request) -> Response:
        return Response((await surveyor.types(await read(request, TypesAsk))).model_dump_json())

    @routes.post(CHECK_SHARE_PATH, status_code=204)
    async def check(request: Request) -> None:
        ask = await read(request, ShareCheck)
        await admission.check_offered_share(ask.name, ask.share)

    @routes.post(ARROWS.path)
    async def arrows(request: Request) -> Response:
        body = await read_body(request, max_bytes)
        pull, handed = await asyncio.to_thread(decoded, Pull, body, max_bytes)
        given, notes = await long_poll(request, branches.pulled(pull, handed))
        return Response(await asyncio.to_thread(encoded, given, notes))

    @routes.post(ERRAND.path)
    async def errand(request: Request) -> Response:
        return Response(
            await while_connected(request, guests.do(await read_body(request, max_bytes)))
        )

    return routes
