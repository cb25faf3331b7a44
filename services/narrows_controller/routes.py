"""Firings, commands, overrides, status and the audit log."""

import asyncio
import time
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field, TypeAdapter, ValidationError

from narrows.algorithms.control.claims import Claim
from narrows.algorithms.control.events import OVERRIDE, Event, Offered, Released
from narrows.model.control import LOWEST_PRIORITY, Command, Decision, Limits, Override
from narrows.model.errors import BadInput, Conflict, Forbidden, NotFound, Unavailable
from narrows.model.firings import FIRINGS_PATH, MAX_FIRINGS, Firing
from narrows.runtime.auth import grant_of, needs
from narrows.runtime.desk import read_spec, require
from narrows.runtime.http import describe_faults, json_response, read_body, worth_logging
from narrows_controller.controller import Controller
from narrows_controller.engine import Unit

_MAX_FIRINGS_BYTES = 64 * 2**20
_FIRINGS = TypeAdapter(Annotated[list[Firing], Field(max_length=MAX_FIRINGS)])
_BODY = {"requestBody": {"required": True, "content": {"application/json": {}}}}

_Number = Annotated[int | None, Query(ge=0, lt=2**63)]


def router(controller: Controller) -> APIRouter:
    routes, settings, engine = APIRouter(tags=["control"]), controller.settings, controller.engine
    watching = needs("read", "control")

    async def decide(request: Request, actuator: str, event: Event | Decision) -> list[Decision]:
        await controller.ready()
        controller.journal.check()
        unit = engine.unit(actuator)
        decisions = engine.apply([event if isinstance(event, Decision) else (unit, event)])
        worth_logging(request)
        try:
            await controller.journal.durable()
        except Unavailable as error:
            raise Unavailable(f"{error.detail} This request may then take effect.") from None
        return decisions

    async def offer(request: Request, given: Override, priority: int, at: float) -> Response:
        offered = Offered(
            grant_of(request).name,
            priority,
            given.value,
            at,
            for_s=given.for_s,
            reason=given.reason,
            dry_run=given.dry_run or settings.control_dry_run,
        )
        decision = (await decide(request, given.actuator, offered))[0]
        if decision.outcome != "claimed":
            error = Conflict if decision.outcome == "stale" else BadInput
            raise error(f"Nothing is sent to {decision.actuator!r}. {decision.why}")
        return json_response(asdict(decision), 202)

    async def release(request: Request, actuator: str, event: Released, absent: str) -> None:
        if not any(each.outcome == "released" for each in await decide(request, actuator, event)):
            raise NotFound(f"{actuator!r} has {absent}. See `narrows control status`.")

    @routes.post(FIRINGS_PATH, include_in_schema=False, status_code=204)
    async def take_firings(request: Request) -> None:
        body = await read_body(request, _MAX_FIRINGS_BYTES)
        try:
            firings = await asyncio.to_thread(_FIRINGS.validate_json, body)
        except ValidationError as error:
            raise BadInput(f"The firings are wrong. {describe_faults(error.errors())}.") from None
        await controller.take(firings)

    @routes.post(
        "/v1/control/commands", dependencies=needs("control"), status_code=202, openapi_extra=_BODY
    )
    async def command(request: Request) -> Response:
        """Claim an actuator. The answer says whether the claim wins, not that it has arrived."""
        given, grant = await read_spec(request, "command", Command), grant_of(request)
        if settings.rule_keys and "admin" not in grant.scopes and not given.dry_run:
            why = "This site runs only signed rules, so only an admin may send a command."
            refusal = Decision("refused", given.actuator, grant.name, why, given.value)
            await decide(request, given.actuator, refusal)
            raise Forbidden(why)
        at = given.time.timestamp() if given.time else time.time()
        return await offer(request, given, given.priority, at)

    @routes.delete("/v1/control/commands", dependencies=needs("control"), status_code=204)
    async def release_commands(
        request: Request,
        actuator: str,
        priority: Annotated[int | None, Query(ge=1, le=LOWEST_PRIORITY)] = None,
        holder: str | None = None,
    ) -> None:
        """End the caller's claims. An admin may name another `holder`, or `*` for all."""
        grant = grant_of(request)
        if holder not in (None, grant.name):
            require(grant, "admin", "Releasing another's claim")
        event = Released(grant.name, None if holder == "*" else holder or grant.name, priority)
        await release(request, actuator, event, f"no such claim of {event.holder or 'anyone'}")

    @routes.post(
        "/v1/control/overrides", dependencies=needs("admin"), status_code=202, openapi_extra=_BODY
    )
    async def override(request: Request) -> Response:
        """Hold an actuator at a value, above every rule and command, and within its limits."""
        given = await read_spec(request, "manual override", Override)
        return await offer(request, given, OVERRIDE, time.time())

    @routes.delete("/v1/control/overrides", dependencies=needs("admin"), status_code=204)
    async def release_override(request: Request, actuator: str) -> None:
        """Hand an actuator back to its claims."""
        event = Released(grant_of(request).name, None, OVERRIDE)
        await release(request, actuator, event, "no override")

    @routes.get("/v1/control", dependencies=watching)
    async def control_status(actuator: str | None = None) -> Response:
        """Each actuator's limits, value and claims, the winner first, and the rules that run."""
        await controller.ready()
        shown = []
        for name in sorted(engine.units) if actuator is None else [actuator]:
            shown.append(_shown(engine.unit(name)))
            await asyncio.sleep(0)
        return json_response(
            {
                "dry_run": settings.control_dry_run,
                "signed": bool(settings.rule_keys),
                "rules": sorted(rule.name for rule in controller.rulebook.running),
                "actuators": shown,
            }
        )

    @routes.get("/v1/control/audit", dependencies=watching)
    async def audit(
        actuator: str | None = None,
        after: _Number = None,
        before: _Number = None,
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    ) -> Response:
        """The latest decisions, or the first beyond the number `after`, oldest first."""
        entries = await controller.journal.entries(actuator, after, before, limit)
        return json_response({"entries": entries})

    return routes


def _shown(unit: Unit) -> dict[str, Any]:
    state = unit.arbiter.state
    return {
        "name": unit.arbiter.name,
        "limits": unit.spec.model_dump(include=set(Limits.model_fields), exclude_none=True),
        "value": state.position.value,
        "target": state.aim.value if state.aim else None,
        "by": state.aim.holder if state.aim else None,
        "pending": state.owed,
        "error": state.error,
        "claims": list(map(_claim, state.held.claims)),
    }


def _claim(claim: Claim) -> dict[str, Any]:
    return {
        "holder": claim.holder,
        "priority": claim.priority,
        "value": claim.value,
        "time": _text(claim.time),
        "expires": _text(claim.expires_at) if claim.expires_at else None,
        "dry_run": claim.dry_run,
    }


def _text(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat().replace("+00:00", "Z")
