"""Submitting pipelines, and following their outputs."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack
from typing import Annotated

from fastapi import APIRouter, Header, Request
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from narrows.model.errors import BadInput, NotFound, Unauthorized, Unavailable
from narrows.model.names import fold
from narrows.model.pipelines import Pipeline
from narrows.model.resources import PIPELINE
from narrows.runtime.auth import grant_of, needs
from narrows.runtime.desk import Desk, read_spec
from narrows.runtime.http import stopping_error
from narrows.runtime.routers import mount
from narrows_analytics.checking import may_have, may_read
from narrows_analytics.events import READER, Tail, resumed_at
from narrows_analytics.flink import routes as flink
from narrows_analytics.journal import Mark
from narrows_analytics.passing import Passing
from narrows_analytics.running import Running
from narrows_analytics.supervisor import Supervisor

MAX_TAILS = 256

_EVENTS = "text/event-stream"
_BODY = {"requestBody": {"required": True, "content": {"application/yaml": {}}}}


class _Events(StreamingResponse):
    """Lets go of what it follows as soon as the caller has gone."""

    def __init__(self, events: AsyncIterator[bytes], held: AsyncExitStack) -> None:
        super().__init__(events, media_type=_EVENTS, headers={"cache-control": "no-store"})
        self._held = held

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._held:
            await super().__call__(scope, receive, send)


def router(supervisor: Supervisor, passing: Passing) -> APIRouter:
    context, tails = supervisor.means.context, set[object]()
    routes = APIRouter(tags=["pipelines"], dependencies=needs("read"))

    def admit(held: AsyncExitStack) -> None:
        if len(tails) >= MAX_TAILS:
            raise Unavailable(f"{MAX_TAILS} readers are attached already. Try again later.")
        tails.add(held)
        held.callback(tails.discard, held)

    def checking(
        request: Request, own: Callable[[], None], one: Running | None
    ) -> Callable[[], None]:
        def check() -> None:
            if context.drain.begun.is_set():
                raise stopping_error()
            if not context.keyring.still_grants(grant_of(request)):
                raise Unauthorized("The token has been revoked. Use another.")
            if one and (error := one.run.error) and not isinstance(error, Unavailable):
                raise error
            own()

        return check

    @routes.get("/v1/tail", response_class=StreamingResponse)
    async def tail(
        request: Request,
        pipeline: str,
        output: str | None = None,
        history: bool = False,
        last_event_id: Annotated[str | None, Header()] = None,
    ) -> StreamingResponse:
        """Follow an output as server-sent events. Attaching to a view starts it."""
        whole = supervisor.spec(pipeline, output)
        if output is None and len(whole.outputs) > 1:
            raise BadInput(f"Name one of its outputs: {', '.join(whole.outputs)}.")
        name = output or next(iter(whole.outputs))
        spec, part = whole.outputs[name], whole.only([name])
        may_read(grant_of(request), part)
        if history and not spec.keep:
            raise BadInput(f"The output {name!r} keeps no history. Give it `keep`, such as 1h.")

        def is_in_force() -> None:
            now = supervisor.spec(pipeline, name)
            if now is not whole:
                may_read(grant_of(request), now.only([name]))
                if now.only([name]) != part if spec.is_view else now.outputs[name].is_view:
                    raise Unavailable("The output has changed. Attach again.")
            if journal.is_closed:
                raise NotFound("The pipeline has been deleted.")

        async with AsyncExitStack() as held:
            admit(held)
            view = None
            if spec.is_view:
                attaching = passing.attached(
                    (fold(pipeline), part.model_dump_json()), pipeline, part
                )
                view = await held.enter_async_context(attaching)
            if not (one := view or supervisor.running.get(fold(pipeline))):
                raise Unavailable("The pipeline is changing. Try again.")
            journal = one.journal
            number = None if history else journal.end(name).number
            number = resumed_at(journal, name, last_event_id) if last_event_id else number
            check, since = checking(request, is_in_force, view), time.time() - (spec.keep or 0)
            events = Tail(journal, name, number, check, since, with_letters=spec.is_view).events()
            return _Events(events, held.pop_all())

    @routes.post("/v1/tail", response_class=StreamingResponse, openapi_extra=_BODY)
    async def ad_hoc(request: Request) -> StreamingResponse:
        """Run a pipeline for as long as the caller reads its one output, as server-sent events."""
        query = await read_spec(request, PIPELINE, Pipeline)
        (name, spec), *others = query.outputs.items()
        if others or not spec.is_view:
            raise BadInput("An ad hoc query has one output, with no sink and no `keep`.")

        def may_go_on() -> None:
            may_read(grant_of(request), query)
            for source in query.sources.values():
                if source.pipeline is not None:
                    kept = supervisor.spec(source.pipeline, source.source)
                    may_read(grant_of(request), kept.only([source.source]))

        may_go_on()
        async with AsyncExitStack() as held:
            admit(held)
            await supervisor.admission.checker.check("", query)
            one = await held.enter_async_context(passing.attached(held, "", query.only([name])))
            one.journal.advance(name, READER, Mark())
            check = checking(request, may_go_on, one)
            return _Events(
                Tail(one.journal, name, 0, check, with_letters=True).events(), held.pop_all()
            )

    desk = Desk(
        context.peers,
        PIPELINE,
        Pipeline,
        ("write",),
        may_have,
        supervisor.admission.check_submitted,
        supervisor.status,
    )
    mount(both := APIRouter(), routes, flink.router(supervisor), desk.router())
    return both
