"""`DELETE /v1/streams/{stream}`, here or at a site below."""

import asyncio
from datetime import UTC, datetime

from fastapi import APIRouter, Request, Response

from narrows.model.batch import MAX_TIME_US, MIN_TIME_US, microseconds
from narrows.model.durations import moment_at
from narrows.model.errors import BadInput, Forbidden, NotFound
from narrows.model.link import DELETE
from narrows.model.names import check_name, fold
from narrows.runtime.auth import needs
from narrows.runtime.http import read_body, worth_logging
from narrows.runtime.remote import Remote
from narrows_datastore import messages
from narrows_datastore.holdings import Holdings
from narrows_datastore.messages import DeleteAsk
from narrows_datastore.retention.deletion import Deleter
from narrows_datastore.routes.paths import check_parameters, stream_name

_WITHIN_S = 900
_MAX_MESSAGE_BYTES = 64 * 1024


def router(holdings: Holdings, deleter: Deleter, remote: Remote) -> APIRouter:
    routes, settings = APIRouter(tags=["write"]), holdings.store.settings

    @routes.delete("/v1/streams/{stream:path}", status_code=204, dependencies=needs("admin"))
    async def delete(
        request: Request,
        stream: str,
        since: str | None = None,
        until: str | None = None,
        site: str | None = None,
    ) -> None:
        """Delete one site's rows in a range of time, or else its stream, and their replicas."""
        check_parameters(request, ("since", "until", "site"))
        at = settings.site if site is None else check_name("site", site)
        times = None if since is None and until is None else _times(since, until)
        worth_logging(request)
        await carry_out(DeleteAsk(site=at, stream=stream_name(request), times=times))

    @routes.post(DELETE.path, include_in_schema=False)
    async def delete_for_the_parent(request: Request) -> Response:
        ask = messages.decode(DeleteAsk, await read_body(request, _MAX_MESSAGE_BYTES))
        permit = "retention" if fold(ask.site) == fold(settings.site) else "below"
        if permit not in settings.parent_may:
            raise Forbidden(
                f"The setting parent_may of {settings.site!r} lacks `{permit}`. Add that there."
            )
        worth_logging(request, stream=ask.stream, times=ask.times)
        await carry_out(ask)
        return Response()

    async def carry_out(ask: DeleteAsk) -> None:
        if fold(ask.site) != fold(settings.site):
            return await pass_down(ask)
        with holdings.view() as view:
            if not view.own(key := fold(ask.stream)):
                others = ", ".join(view.schemas(key).sites)
                remedy = f"Name a site that has: {others}." if others else "Check the name."
                raise NotFound(f"Site {view.site!r} has no stream {ask.stream!r}. {remedy}")
        try:
            if ask.times:
                await asyncio.to_thread(deleter.delete_times, key, *ask.times)
            else:
                await asyncio.to_thread(deleter.delete_stream, key)
        finally:
            holdings.changed.notify()

    async def pass_down(ask: DeleteAsk) -> None:
        sites = await holdings.directory.sites()
        if not (via := next((one.via for one in sites if fold(one.name) == fold(ask.site)), None)):
            raise NotFound(f"There is no site {ask.site!r} below. `narrows status` lists them.")
        async with remote.call(via, DELETE, messages.encode(ask), timeout_s=_WITHIN_S) as reply:
            await reply.read(_MAX_MESSAGE_BYTES)

    return routes


def _times(since: str | None, until: str | None) -> tuple[int, int]:
    now = datetime.now(UTC)
    try:
        first = MIN_TIME_US if since is None else microseconds(moment_at(since, now))
        last = MAX_TIME_US if until is None else microseconds(moment_at(until, now)) - 1
    except ValueError as error:
        raise BadInput(str(error)) from None
    if last < first:
        raise BadInput("The range of time is empty. Give an end that is later than its start.")
    return first, last
