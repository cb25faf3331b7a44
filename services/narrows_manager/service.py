"""The manager's routes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from prometheus_client import Gauge
from pydantic import ValidationError

from narrows.backends.state.sqlite import SqliteStore
from narrows.model.errors import BadInput
from narrows.model.resources import Report, ResourceSet
from narrows.runtime.http import MAX_WAIT_S, describe_faults, long_poll, read_body
from narrows.runtime.service import Context, Service
from narrows_manager.kinds import KINDS, find_kind
from narrows_manager.resources import Resources, ResourceView
from narrows_manager.specs import MAX_SPEC_BYTES, read_spec

IfMatch = Annotated[str | None, Header(description="The version that the change is meant for.")]

_ONE = "/v1/resources/{kind}/{name:path}"
_MAX_REPORT_BYTES = 4 * 2**20
_SPEC_BODY = {
    "requestBody": {
        "required": True,
        "content": {
            media: {"schema": {"anyOf": [kind.spec.model_json_schema() for kind in KINDS.values()]}}
            for media in ("application/json", "application/yaml")
        },
    }
}


def create(context: Context) -> Service:
    store = SqliteStore(context.folder / "state.sqlite")
    counts = Gauge(
        "narrows_resources", "Resources, by status.", ["kind", "state"], registry=context.metrics
    )
    by_kind = {name: Resources(kind, store, counts) for name, kind in KINDS.items()}
    router = APIRouter(tags=["manager"])

    def of(kind: str) -> Resources:
        return by_kind[find_kind(kind).name]

    @router.get("/v1/resources/{kind}")
    async def list_resources(kind: str) -> dict[str, list[ResourceView]]:
        """Every resource of a kind, with its version and status."""
        return {"resources": await of(kind).all()}

    @router.get(_ONE)
    async def get_resource(kind: str, name: str, response: Response) -> ResourceView:
        """One resource. Its version is also its ETag."""
        return _tagged(await of(kind).get(name), response)

    @router.put(_ONE, openapi_extra=_SPEC_BODY)
    async def put_resource(
        kind: str, name: str, request: Request, response: Response, if_match: IfMatch = None
    ) -> ResourceView:
        """Create or replace a resource, and wait briefly for its consumer to apply it."""
        resources = of(kind)
        body = await read_body(request, MAX_SPEC_BYTES)
        content_type = request.headers.get("content-type", "")
        spec = await asyncio.to_thread(read_spec, resources.kind, body, content_type)
        return _tagged(await resources.put(name, spec, if_match), response)

    @router.delete(_ONE, status_code=204)
    async def delete_resource(kind: str, name: str, if_match: IfMatch = None) -> None:
        """Delete a resource, and wait briefly for its consumer to drop it."""
        await of(kind).delete(name, if_match)

    @router.post("/internal/resources/{kind}", include_in_schema=False)
    async def poll(
        kind: str, request: Request, wait_s: Annotated[float, Query(ge=0, le=MAX_WAIT_S)] = 0
    ) -> ResourceSet:
        try:
            report = Report.model_validate_json(await read_body(request, _MAX_REPORT_BYTES))
        except ValidationError as error:
            raise BadInput(f"The report is wrong. {describe_faults(error.errors())}.") from None
        return await long_poll(request, of(kind).poll(report, wait_s))

    @asynccontextmanager
    async def running() -> AsyncIterator[None]:
        try:
            for resources in by_kind.values():
                await resources.all()  # Sets the gauges.
            yield
        finally:
            await store.close()

    return Service(router, running)


def _tagged(resource: ResourceView, response: Response) -> ResourceView:
    response.headers["etag"] = f'"{resource.version}"'
    return resource
