"""`POST /v1/export/plan` and `POST /v1/export/slice`."""

import time

from fastapi import APIRouter, Request, Response
from pydantic import Field

from narrows.model.exports import Basis, ExportPlan, Form, Slice
from narrows.runtime.auth import grant_of, needs
from narrows.runtime.http import while_connected
from narrows.runtime.questions import SqlQuestion, described, read_question
from narrows.runtime.settings import Settings
from narrows_datastore.query.exports import Exports
from narrows_datastore.routes.answers import RESPONSES, result_response

# A basis names up to a thousand columns of each stream.
_MAX_SLICE_REQUEST_BYTES = 4 * 2**20


class PlanQuestion(SqlQuestion):
    format: Form = Field("arrow", description="Of the slices.")


class SliceQuestion(PlanQuestion):
    example = '{"sql": "...", "basis": {...}}'

    basis: Basis = Field(description="As the plan gave it.")
    slice: Slice | None = Field(None, description="Without one, the whole answer.")


def router(exports: Exports, settings: Settings) -> APIRouter:
    routes = APIRouter(dependencies=needs("read"))

    @routes.post(
        "/v1/export/plan", response_model=ExportPlan, openapi_extra=described(PlanQuestion)
    )
    async def plan(request: Request) -> Response:
        """Estimate an export from the sites' catalogs, and say how it can be sliced."""
        asked, grant = await read_question(request, PlanQuestion), grant_of(request)
        planning = exports.plan(asked.sql, asked.format, grant, asked.limits(grant.token, settings))
        body = (await while_connected(request, planning)).model_dump_json()
        return Response(body, media_type="application/json")

    @routes.post("/v1/export/slice", responses=RESPONSES, openapi_extra=described(SliceQuestion))
    async def slice_(request: Request) -> Response:
        """One slice of an export, as CSV or Arrow. It crosses the links at bulk priority."""
        asked = await read_question(request, SliceQuestion, _MAX_SLICE_REQUEST_BYTES)
        grant, form, started = grant_of(request), asked.format, time.perf_counter()
        limits = asked.limits(grant.token, settings)
        answering = exports.slice(asked.sql, asked.basis, asked.slice, form, grant, limits)
        result = await while_connected(request, answering)
        return result_response(request, result, form, time.perf_counter() - started)

    return routes
