"""`POST /v1/query`."""

import math
import time
from contextlib import suppress
from dataclasses import replace

from fastapi import APIRouter, Request, Response
from pydantic import Field, field_validator

from narrows.model.durations import typed_duration
from narrows.model.errors import NarrowsError, failure_of
from narrows.model.limits import Limits
from narrows.model.tokens import Token
from narrows.runtime.auth import grant_of, needs
from narrows.runtime.http import while_connected
from narrows.runtime.questions import Lenient, SqlQuestion, described, read_question
from narrows.runtime.settings import Settings
from narrows_datastore.metrics import Metrics
from narrows_datastore.query.coordinator import Coordinator
from narrows_datastore.query.exports import Exports
from narrows_datastore.routes import exports
from narrows_datastore.routes.answers import RESPONSES, accepted_format, result_response


class Query(SqlQuestion, Lenient):
    max_staleness: float | str | None = Field(
        None, description="Skip a link where replicas were complete this recently: 30, or `5m`."
    )

    @field_validator("max_staleness", mode="before")
    @classmethod
    def _in_seconds(cls, given: object) -> float | None:
        if given is None:
            return None
        span = typed_duration(text := str(given))
        with suppress(ValueError):
            if 0 <= (seconds := float(text) if span is None else span.total_seconds()) < math.inf:
                return seconds
        raise ValueError("give seconds, or a span such as 30s, 5m or 2h")

    def limits(self, token: Token | None, settings: Settings) -> Limits:
        return replace(
            super().limits(token, settings), max_staleness_s=float(self.max_staleness or 0)
        )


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
            answering = coordinator.answer(
                asked.sql, form, grant, asked.limits(grant.token, settings)
            )
            result = await while_connected(request, answering)
        except NarrowsError as error:
            metrics.queries.labels(failure_of(error)).inc()
            raise
        elapsed_s = time.perf_counter() - started
        metrics.queries.labels("partial" if result.missing else "whole").inc()
        metrics.query_seconds.observe(elapsed_s)
        return result_response(request, result, form, elapsed_s)

    return routes
