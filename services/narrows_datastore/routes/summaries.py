"""`POST /v1/summaries`."""

import time
from datetime import UTC, datetime
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from narrows.model.durations import moment_at
from narrows.model.errors import BadInput
from narrows.model.names import Columns, StreamName
from narrows.runtime.auth import grant_of, needs
from narrows.runtime.http import while_connected
from narrows.runtime.questions import Lenient, Moment, described, read_question
from narrows.runtime.settings import Settings
from narrows_datastore.query.coordinator import Coordinator
from narrows_datastore.query.sketching import Rows, SketchQuestion, sketch
from narrows_datastore.routes.answers import RESPONSES, accepted_format, result_response


class Selected(BaseModel, extra="forbid"):
    where: str | None = Field(None, pattern="^[^\\x00]*$", description="A SQL condition.")
    since: Moment | None = Field(None, description="The first time, or a span before now: `24h`.")
    until: Moment | None = Field(None, description="The first time that is left out.")

    def rows(self, now: datetime) -> Rows:
        since, until = (moment_at(end, now) if end else None for end in (self.since, self.until))
        if since and until and until <= since:
            raise BadInput("`until` must be after `since`, as it is the first time left out.")
        return Rows((self.where or "").strip() or None, since, until)


class SummaryQuestion(Lenient, Selected):
    example = '{"stream": "flows", "form": "heavy-hitters", "columns": ["src", "bytes"]}'

    stream: StreamName
    form: str = Field(max_length=100, description="The kind of aggregator.")
    columns: Columns = Field(min_length=1, description="Its input, in the order that it takes.")
    settings: dict[str, Any] = Field({}, description="The aggregator's.")
    ask: dict[str, Any] = Field({}, description="The keywords of its query.")
    minus: Selected | None = Field(None, description="Other rows, to take the difference from.")


def router(coordinator: Coordinator, settings: Settings) -> APIRouter:
    routes = APIRouter(tags=["query"], dependencies=needs("read"))

    @routes.post("/v1/summaries", responses=RESPONSES, openapi_extra=described(SummaryQuestion))
    async def summaries(request: Request) -> Response:
        """Ask one aggregator about rows of this site and every site below it."""
        started, form, grant = time.perf_counter(), accepted_format(request), grant_of(request)
        asked, now = await read_question(request, SummaryQuestion), datetime.now(UTC)
        sides = [side.rows(now) for side in (asked, asked.minus) if side]
        question = SketchQuestion(
            asked.stream, asked.form.lower(), asked.columns, asked.settings, asked.ask, sides
        )
        answering = sketch(coordinator, question, form, grant, asked.limits(grant.token, settings))
        result = await while_connected(request, answering)
        return result_response(request, result, form, time.perf_counter() - started)

    return routes
