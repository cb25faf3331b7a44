"""Enrolling and managing the sites below, and answering the parent that manages this one."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, ValidationError

from narrows.formats.documents import MAX_SPEC_BYTES
from narrows.model.errors import BadInput, NotFound
from narrows.model.fleet import PlanOutcome, Selector, SiteState, SiteStates, Standing
from narrows.model.joining import Invite, Invited, Join, Joined, Retired
from narrows.model.link import MANAGE
from narrows.model.logs import MAX_LINES, Level, LogFilter, LogLines
from narrows.model.names import SiteName, fold
from narrows.model.status import Status
from narrows.runtime.auth import needs
from narrows.runtime.http import (
    describe_faults,
    read_body,
    read_json,
    while_connected,
    worth_logging,
)
from narrows.runtime.join_route import REDEEM_PATH
from narrows_manager.fleet.messages import ASK, MAX_MESSAGE_BYTES, LogsOf, StatusOf
from narrows_manager.fleet.parts import Fleet
from narrows_manager.fleet.plans import read_entries, unmatched


def router(fleet: Fleet) -> APIRouter:
    routes, admin = APIRouter(tags=["fleet"]), needs("admin")

    @routes.post("/v1/fleet/invitations", dependencies=admin)
    async def invite(request: Request) -> Invited:
        """Let one box join as `site`, with the secret that has the hash `sha256`."""
        given = read_json(Invite, await read_body(request, MAX_SPEC_BYTES))
        worth_logging(request, invited=given.site)
        return await fleet.enrolment.invite(given)

    @routes.post("/v1/fleet/retirements", dependencies=admin)
    async def retire(request: Request, site: SiteName, force: bool = False) -> Retired:
        """Revoke a child's link tokens and invitation, and stop waiting for it."""
        worth_logging(request, retired=site)
        return await fleet.enrolment.retire(site, force=force)

    @routes.put("/v1/fleet/plan", dependencies=admin)
    async def apply(
        request: Request, dry_run: bool = False, retry: bool = False, keep: bool = False
    ) -> PlanOutcome:
        """Replace the plan, given in YAML or JSON, or `keep` it. A dry run changes nothing."""
        body = await read_body(request, MAX_SPEC_BYTES)
        if keep and body:
            raise BadInput("Give either a plan or `keep`.")
        entries = None if keep else await asyncio.to_thread(read_entries, body)
        plan = await fleet.planning.revised(entries, retry=retry)
        if dry_run:
            supposed = await fleet.planning.in_force(own=plan)
            states = await while_connected(request, fleet.desk.preview(supposed))
        else:
            worth_logging(request)
            await fleet.planning.store(plan)
            await fleet.reconciler.retry_unfinished()
            states = await while_connected(request, fleet.desk.states())
        named = [name for entry in plan.entries for name in entry.select.sites]
        absent = Standing(state="pending", reason="There is no such site yet.").model_dump()
        unknown = [SiteState(site=n, connected=False, **absent) for n in _unknown(named, states)]
        return PlanOutcome(sites=states + unknown, warnings=unmatched(plan.entries, states))

    @routes.get("/v1/fleet/sites", dependencies=admin)
    async def states(request: Request) -> SiteStates:
        """How far each site below has followed the plan, and any rotation that it owes."""
        return SiteStates(sites=await while_connected(request, fleet.desk.states()))

    @routes.post("/v1/fleet/rotations", dependencies=admin)
    async def rotate(request: Request) -> SiteStates:
        """Have sites replace their link secrets: `all`, or by `sites` and `labels`."""
        select = read_json(Selector, await read_body(request, MAX_SPEC_BYTES))
        worth_logging(request)
        if not (ordered := await fleet.desk.rotate(select)):
            raise NotFound("No site below this one is selected. See `narrows apply --status`.")
        absent = Standing(state="failed", reason="There is no such site.").model_dump()
        named = [] if select.labels else select.sites
        unknown = [SiteState(site=n, connected=False, **absent) for n in _unknown(named, ordered)]
        return SiteStates(sites=ordered + unknown)

    @routes.get("/v1/fleet/status", dependencies=admin, response_model=Status)
    async def status(request: Request, site: SiteName) -> BaseModel:
        """The `/v1/status` of a site at any depth."""
        return await while_connected(request, fleet.agent.fetch(StatusOf(site=site)))

    @routes.get("/v1/fleet/logs", dependencies=admin, response_model=LogLines)
    async def logs(
        request: Request,
        site: SiteName,
        lines: Annotated[int, Query(ge=1, le=MAX_LINES)] = 100,
        level: Level = "debug",
        request_id: Annotated[str | None, Query(max_length=64)] = None,
    ) -> BaseModel:
        """The latest lines of all processes of this site, or of one at any depth."""
        ask = LogsOf(site=site, wanted=LogFilter(lines=lines, level=level, request_id=request_id))
        return await while_connected(request, fleet.agent.fetch(ask))

    @routes.post(REDEEM_PATH, include_in_schema=False)
    async def join(request: Request) -> Joined:
        return await fleet.enrolment.join(read_json(Join, await read_body(request, MAX_SPEC_BYTES)))

    @routes.post(MANAGE.path, include_in_schema=False)
    async def manage(request: Request) -> Response:
        try:
            ask = ASK.validate_json(await read_body(request, MAX_MESSAGE_BYTES))
        except ValidationError as error:
            raise BadInput(
                f"The site cannot read the request, and may be of an older release. "
                f"{describe_faults(error.errors())}."
            ) from None
        answer = await fleet.agent.answer(ask)
        return Response(answer.model_dump_json(exclude_defaults=True))

    return routes


def _unknown(names: list[str], states: list[SiteState]) -> list[str]:
    known = {fold(state.site) for state in states}
    return [name for name in dict.fromkeys(names) if fold(name) not in known]
