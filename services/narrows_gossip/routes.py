"""Setting this site's values, reading the fleet's aggregates, and the peers' calls."""

import time
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, model_validator

from narrows.model.errors import NotFound
from narrows.model.gossip import FIGURE, GOSSIP_STREAM, Figure, Value
from narrows.model.link import GOSSIP
from narrows.model.names import check_name, fold
from narrows.runtime.auth import grant_of, needs
from narrows.runtime.desk import Desk, read_spec
from narrows.runtime.http import read_body
from narrows.runtime.questions import described
from narrows.runtime.routers import mount
from narrows.runtime.service import Context
from narrows_gossip.courier import Courier
from narrows_gossip.figures import Figures, Shown
from narrows_gossip.own import Own
from narrows_gossip.queries import value_of
from narrows_gossip.wire import MAX_BUNDLE_BYTES

_ONE = "/v1/gossip/{name:path}"


class Given(BaseModel, extra="forbid"):
    value: Value

    @model_validator(mode="before")
    @classmethod
    def _is_no_figure(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.keys() & Figure.model_fields.keys():
            raise ValueError("put a query or states at /v1/figures/NAME")
        return given


class Listed(BaseModel):
    sites: list[str]
    """Those that are heard, with this one."""
    figures: list[Shown]


def router(context: Context, own: Own, figures: Figures, courier: Courier) -> APIRouter:
    routes = APIRouter(tags=["gossip"])

    def key_of(request: Request, name: str) -> str:
        grant_of(request).check(GOSSIP_STREAM)
        return fold(check_name(FIGURE, name))

    def shown(key: str) -> Shown:
        if one := figures.shown(time.time()).get(key):
            return one
        raise NotFound(f"No site that is heard has a value for {key!r}. GET /v1/gossip lists them.")

    @routes.get("/v1/gossip", dependencies=needs("read"))
    async def list_gossip(request: Request) -> Listed:
        """Every name that a site within reach has a value for."""
        grant_of(request).check(GOSSIP_STREAM)
        return Listed(sites=figures.sites, figures=[*figures.shown(time.time()).values()])

    @routes.get(_ONE, dependencies=needs("read"))
    async def get_gossip(request: Request, name: str) -> Shown:
        """The aggregates over this site and all peers within reach."""
        return shown(key_of(request, name))

    @routes.put(_ONE, dependencies=needs("write"), openapi_extra=described(Given))
    async def put_gossip(request: Request, name: str) -> Given:
        """Set this site's value. It stands until it is set again or deleted."""
        key, given = key_of(request, name), await read_spec(request, "value", Given)
        await own.put(key, given.value)
        return given

    @routes.delete(_ONE, dependencies=needs("write"), status_code=204)
    async def delete_gossip(request: Request, name: str) -> None:
        """Take this site's value out of the aggregates."""
        await own.delete(key_of(request, name))

    @routes.post(GOSSIP.path, include_in_schema=False)
    async def gossip(request: Request) -> Response:
        return Response(await courier.answer(await read_body(request, MAX_BUNDLE_BYTES)))

    async def check(name: str, spec: Figure) -> None:
        own.check_room(fold(name))
        if spec.query:
            await value_of(context.peers, spec.query)

    def status(name: str) -> dict[str, Any]:
        return {"value": own.value(fold(name)), "fault": own.fault(fold(name))}

    desk = Desk(context.peers, FIGURE, Figure, ("admin",), lambda *_: None, check, status)
    mount(both := APIRouter(), routes, desk.router())
    return both
