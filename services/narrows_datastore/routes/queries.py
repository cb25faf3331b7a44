"""`POST /v1/query`."""

import math
import time
from contextlib import suppress

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ByteSize, Field, ValidationError, field_validator

from narrows.model.batch import rfc3339
from narrows.model.durations import typed_duration
from narrows.model.errors import BadInput, NarrowsError, TooCostly, Unavailable
from narrows.model.tokens import Token
from narrows.runtime.auth import grant_of, needs
from narrows.runtime.http import describe_faults, read_body, while_connected, worth_logging
from narrows.runtime.settings import Settings
from narrows_datastore.metrics import Metrics
from narrows_datastore.query.coordinator import Coordinator, Limits
from narrows_datastore.routes.answers import RESPONSES, accepted_format, rows_response

MAX_QUERY_BYTES = 256 * 1024

_OUTCOMES = ((TooCostly, "too_costly"), (BadInput, "refused"), (Unavailable, "unavailable"))


class Query(BaseModel, extra="forbid"):
    sql: str = Field(pattern="^[^\\x00]*$", description="One SELECT, in DuckDB's dialect.")
    allow_partial: bool | None = Field(
        None, description="Answer without the sites that are out of reach."
    )
    timeout_s: float | None = Field(None, gt=0, description="A limit below the site's own.")
    max_result_bytes: ByteSize | None = Field(None, gt=0, description="Likewise.")
    max_link_bytes: ByteSize | None = Field(None, gt=0, description="Likewise.")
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
        """Its own, or else its token's defaults, within those of the site."""

        def chosen(name: str, most: float) -> float:
            return min(getattr(self, name) or getattr(token, name, None) or most, most)

        partial = self.allow_partial
        return Limits(
            allow_partial=bool(token and token.allow_partial) if partial is None else partial,
            timeout_s=chosen("timeout_s", settings.query_timeout_s),
            max_result_bytes=int(chosen("max_result_bytes", settings.max_result_bytes)),
            max_link_bytes=int(chosen("max_link_bytes", settings.max_query_link_bytes)),
            max_staleness_s=float(self.max_staleness or 0),
        )


def router(coordinator: Coordinator, metrics: Metrics, settings: Settings) -> APIRouter:
    routes = APIRouter(tags=["query"], dependencies=needs("read"))
    body = {
        "required": True,
        "content": {"application/json": {"schema": Query.model_json_schema()}},
    }

    @routes.post("/v1/query", responses=RESPONSES, openapi_extra={"requestBody": body})
    async def query(request: Request) -> Response:
        """Run SQL over this site and every site below it. `Accept` chooses the format."""
        started, form = time.perf_counter(), accepted_format(request)
        try:
            asked = _parse(await read_body(request, MAX_QUERY_BYTES))
            grant = grant_of(request)
            answering = coordinator.answer(
                asked.sql, form, grant, asked.limits(grant.token, settings)
            )
            result = await while_connected(request, answering)
        except NarrowsError as error:
            outcome = next((name for kind, name in _OUTCOMES if isinstance(error, kind)), "failed")
            metrics.queries.labels(outcome).inc()
            raise
        elapsed_s = time.perf_counter() - started
        metrics.queries.labels("partial" if result.missing else "whole").inc()
        metrics.query_seconds.observe(elapsed_s)

        facts: dict[str, object] = {"missing_sites": sorted(result.missing)}
        if result.missing:
            facts["complete_until"] = {
                site: None if until is None else rfc3339(until)
                for site, until in sorted(result.missing.items())
            }
        if result.as_of is not None:
            facts["as_of"] = rfc3339(int(result.as_of * 1000) * 1000)
        facts["stats"] = {
            "link_bytes": result.tally.link_bytes,
            "partitions_replicated": result.tally.replicated,
            "elapsed_ms": round(elapsed_s * 1000, 1),
        }
        worth_logging(request, link_bytes=result.tally.link_bytes, missing=sorted(result.missing))
        return rows_response(result.rendered, form, facts)

    return routes


def _parse(body: bytes) -> Query:
    try:
        return Query.model_validate_json(body)
    except ValidationError as error:
        faults = error.errors()
        has_sql = all(fault["loc"][:1] not in ((), ("sql",)) for fault in faults)
        remedy = "Correct it." if has_sql else 'Send {"sql": "..."}.'
        raise BadInput(f"The request is not valid. {describe_faults(faults)}. {remedy}") from None
