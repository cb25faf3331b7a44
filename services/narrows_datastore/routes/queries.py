"""`POST /v1/query`."""

import time
from dataclasses import replace

from fastapi import APIRouter, Request, Response
from pydantic import Field

from narrows.model.errors import NarrowsError, failure_of
from narrows.runtime.auth import grant_of, needs
from narrows.runtime.http import while_connected
from narrows.runtime.questions import Allowances, SqlQuestion, described, read_question
from narrows.runtime.settings import Settings
from narrows_datastore.metrics import Metrics
from narrows_datastore.query.coordinator import Coordinator
from narrows_datastore.query.exports import Exports
from narrows_datastore.routes import exports
from narrows_datastore.routes.answers import RESPONSES, accepted_format, result_response


class Query(SqlQuestion, Allowances):
    here_only: bool = Field(False, description="Read this site's own rows alone.")
    describe: bool = Field(False, description="Give the columns alone, and run nothing.")


def router(coordinator: Coordinator, metrics: Metrics, settings: Settings) -> APIRouter:
    routes = APIRouter(tags=["query"], dependencies=needs("read"))
    routes.include_router(exports.router(Exports(coordinator), settings))

    @routes.post("/v1/query", responses=RESPONSES, openapi_extra=described(Query))
    async def query(request: Request) -> Response:
        """Run SQL over this site and every site below it. `Accept` chooses the format."""
        started, form = time.perf_counter(), accepted_format(request)
        try:
            asked = await read_question(request, Query)
            grant = grant_of(request)
            answer = coordinator.describe if asked.describe else coordinator.answer
            limits = replace(asked.limits(grant.token, settings), here_only=asked.here_only)
            answering = answer(asked.sql, form, grant, limits)
            result = await while_connected(request, answering)
        except NarrowsError as error:
            metrics.queries.labels(failure_of(error)).inc()
            raise
        elapsed_s = time.perf_counter() - started
        metrics.queries.labels("partial" if result.missing else "whole").inc()
        metrics.query_seconds.observe(elapsed_s)
        return result_response(request, result, form, elapsed_s)

    return routes
