"""Desired state, for operators and for the services that use it."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from pydantic import ValidationError

from narrows.formats.documents import MAX_SPEC_BYTES
from narrows.model.errors import BadInput, Conflict, Forbidden
from narrows.model.requirements import REQUIREMENT
from narrows.model.resources import PENDING_HEADER, SHARE, TOKEN, Report, ResourceSet
from narrows.runtime.auth import needs
from narrows.runtime.feeds import Lag
from narrows.runtime.http import MAX_WAIT_S, describe_faults, long_poll, read_body, worth_logging
from narrows.runtime.questions import whole_schema
from narrows_manager.kinds import KINDS, find_kind
from narrows_manager.requirements.registry import Registry
from narrows_manager.resources import Conditions, Resources, ResourceView
from narrows_manager.specs import read_spec

_ONE = "/v1/resources/{kind}/{name:path}"
_CHECKED = "/internal/checked/{kind}"
_MAX_REPORT_BYTES = 4 * 2**20
_SCHEMAS = [whole_schema(kind.spec) for kind in KINDS.values() if not (kind.set_by or kind.route)]
_SPEC_BODY = {
    "requestBody": {
        "required": True,
        "content": {
            media: {"schema": {"anyOf": _SCHEMAS}}
            for media in ("application/json", "application/yaml")
        },
    }
}


async def _conditions(
    if_match: Annotated[str | None, Header(description="The version to change.")] = None,
    if_none_match: Annotated[str | None, Header(description="`*` only creates.")] = None,
) -> Conditions:
    return Conditions(if_match, if_none_match)


Given = Annotated[Conditions, Depends(_conditions)]


def router(
    by_kind: Mapping[str, Resources],
    check_change: Callable[[str, str], Awaitable[None]],
    registry: Registry,
    *,
    guarded: bool,
) -> APIRouter:
    routes, admin = APIRouter(tags=["manager"]), needs("admin")

    def of(kind: str) -> Resources:
        return by_kind[find_kind(kind).name]

    async def to_change(kind: str, name: str) -> Resources:
        if writer := find_kind(kind).set_by:
            raise Conflict(f"Only {writer} changes a resource of the kind {kind}.")
        if route := find_kind(kind).route:
            raise Conflict(f"A {kind} is checked by the service that runs it. Use {route}/NAME.")
        await check_change(kind, name)
        return of(kind)

    async def on_behalf(kind: str, name: str) -> Resources:
        if not find_kind(kind).route:
            raise Forbidden(f"No service changes a resource of the kind {kind}.")
        await check_change(kind, name)
        return of(kind)

    async def shown(view: ResourceView) -> ResourceView:
        return await registry.with_sites(view) if view.kind == REQUIREMENT else view

    @routes.get("/v1/resources/{kind}", dependencies=admin)
    async def list_resources(kind: str) -> dict[str, list[ResourceView]]:
        """Every resource of a kind, with its version and status."""
        return {"resources": await asyncio.gather(*map(shown, await of(kind).all()))}

    @routes.get(_ONE, dependencies=admin)
    async def get_resource(kind: str, name: str, response: Response) -> ResourceView:
        """One resource. Its version is also its ETag."""
        return _tagged(await shown(await of(kind).get(name)), response)

    @routes.put(_ONE, dependencies=admin, openapi_extra=_SPEC_BODY)
    async def put_resource(
        kind: str, name: str, request: Request, response: Response, conditions: Given
    ) -> ResourceView:
        """Create or replace a resource, and wait briefly for its consumers to apply it."""
        resources = await to_change(kind, name)
        if kind == TOKEN and not guarded:
            raise Conflict(
                "This site has no root token, so it asks nobody for one. Restart it with "
                "NARROWS_TOKEN set, and then make tokens."
            )
        body = await read_body(request, MAX_SPEC_BYTES)
        content_type = request.headers.get("content-type", "")
        spec = await asyncio.to_thread(read_spec, resources.kind, body, content_type)
        status = await registry.admit(name, spec) if kind == REQUIREMENT else None
        resource, behind = await resources.put(name, spec, conditions)
        resource.status = status or resource.status
        _changed(request, response, behind)
        return _tagged(resource, response)

    @routes.delete(_ONE, dependencies=admin, status_code=204)
    async def delete_resource(
        kind: str, name: str, request: Request, response: Response, conditions: Given
    ) -> None:
        """Delete a resource, and wait briefly for its consumers to drop it."""
        # A share's owner may be gone for good. If it is not, it gives the share again.
        resources = of(kind) if kind == SHARE else await to_change(kind, name)
        _changed(request, response, await resources.delete(name, conditions))

    @routes.get(_CHECKED, include_in_schema=False)
    async def list_checked(kind: str, name: str | None = None) -> list[ResourceView]:
        if not find_kind(kind).route:
            raise Forbidden(f"No service lists the resources of the kind {kind}.")
        return await of(kind).all() if name is None else [await of(kind).get(name)]

    @routes.put(_CHECKED, include_in_schema=False)
    async def put_checked(
        kind: str, name: str, request: Request, conditions: Given
    ) -> ResourceView:
        resources = await on_behalf(kind, name)
        body = await read_body(request, _MAX_REPORT_BYTES)
        spec = await asyncio.to_thread(read_spec, resources.kind, body, "application/json")
        return (await resources.put(name, spec, conditions))[0]

    @routes.delete(_CHECKED, include_in_schema=False, status_code=204)
    async def delete_checked(kind: str, name: str, conditions: Given) -> None:
        await (await on_behalf(kind, name)).delete(name, conditions)

    @routes.post("/internal/resources/{kind}", include_in_schema=False)
    async def poll(
        kind: str,
        request: Request,
        wait_s: Annotated[float, Query(ge=0, le=MAX_WAIT_S)] = 0,
        lag_s: Lag = 0,
    ) -> ResourceSet:
        try:
            report = Report.model_validate_json(await read_body(request, _MAX_REPORT_BYTES))
        except ValidationError as error:
            raise BadInput(f"The report is wrong. {describe_faults(error.errors())}.") from None
        return await long_poll(request, of(kind).poll(report, wait_s, lag_s))

    return routes


def _tagged(resource: ResourceView, response: Response) -> ResourceView:
    response.headers["etag"] = f'"{resource.version}"'
    return resource


def _changed(request: Request, response: Response, behind: list[str]) -> None:
    worth_logging(request)
    if behind:
        response.headers[PENDING_HEADER] = ", ".join(behind)
