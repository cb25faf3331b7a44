"""`POST /v1/topk`, and the route on which the datastore has a query's top-k finished."""

import asyncio
import secrets
import time
from datetime import UTC, datetime

from fastapi import APIRouter, Request, Response

from narrows.formats.parts import join_parts
from narrows.formats.wire import encode_table
from narrows.model.limits import past_result_limit
from narrows.model.topk import FINISH_PATH, MAX_HOLD_S, SALTS, ListsAsk, Opening
from narrows.runtime.auth import grant_of, needs
from narrows.runtime.deadline import time_limit
from narrows.runtime.http import read_body, while_connected, worth_logging
from narrows.runtime.payer import pay_as_told
from narrows.runtime.questions import described, read_question
from narrows.runtime.settings import Settings
from narrows_topk.answers import answer
from narrows_topk.coordinator import Coordinator, Outcome
from narrows_topk.metrics import Metrics
from narrows_topk.question import TopkQuestion


def router(coordinator: Coordinator, metrics: Metrics, settings: Settings) -> APIRouter:
    routes, salt = APIRouter(tags=["query"]), secrets.randbelow(SALTS)

    async def run(ask: ListsAsk) -> Outcome:
        async with time_limit(ask.limits.timeout_s):
            return await coordinator.finish(await coordinator.open(ask))

    @routes.post("/v1/topk", dependencies=needs("read"), openapi_extra=described(TopkQuestion))
    async def topk(request: Request) -> Response:
        """The k keys with the highest sum or count, over this site and every site below it."""
        started, grant = time.perf_counter(), grant_of(request)
        with metrics.counting_failures():
            asked = await read_question(request, TopkQuestion)
            limits = asked.limits(grant.token, settings)
            opening = Opening(
                k=asked.k,
                algorithm=asked.algorithm,
                error_budget=asked.error_budget,
                salt=salt if asked.algorithm == "certified" else 0,
                hold_s=min(limits.timeout_s, MAX_HOLD_S),
            )
            ask = ListsAsk(
                selection=asked.selection(datetime.now(UTC)),
                opening=opening,
                limits=limits,
                asker=grant.name,
                streams=grant.streams,
            )
            with coordinator.admitted():
                outcome = await while_connected(request, run(ask))
            progress, several = outcome.progress, isinstance(asked.key, list)
            worth_logging(request, link_bytes=progress.link_bytes, missing=sorted(progress.missing))
            spent_s = time.perf_counter() - started
            body = await asyncio.to_thread(answer, outcome, asked.k, spent_s, keys_as_lists=several)
            if len(body) > limits.max_result_bytes:
                raise past_result_limit(limits.max_result_bytes, "Lower k")
        metrics.count(outcome, started)
        return Response(body, media_type="application/json")

    @routes.post(FINISH_PATH, include_in_schema=False)
    async def finish(request: Request) -> Response:
        pay_as_told(request)
        started = time.perf_counter()
        with metrics.counting_failures(), coordinator.admitted():
            body = await read_body(request, 2 * settings.max_result_bytes)
            outcome = await while_connected(request, coordinator.finish(body))
        metrics.count(outcome, started)
        rows = await asyncio.to_thread(encode_table, outcome.ranking.rows)
        return Response(b"".join(join_parts([outcome.progress.model_dump_json().encode(), rows])))

    return routes
