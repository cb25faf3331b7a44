"""The routes of a kind of resource that its own service checks, and the manager then stores."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import orjson
from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, TypeAdapter, ValidationError

from narrows.formats.documents import MAX_SPEC_BYTES, parse_document
from narrows.model.errors import BadInput, Forbidden, NotFound, StaleVersion
from narrows.model.names import check_name
from narrows.model.resources import Resource
from narrows.model.tokens import Scope
from narrows.runtime.auth import grant_of, needs
from narrows.runtime.http import describe_faults, json_response, read_body, worth_logging
from narrows.runtime.keyring import Grant
from narrows.runtime.peers import Peers

Spec = TypeVar("Spec", bound=BaseModel)

_WITHIN_S = 30
_BODY = {
    "requestBody": {
        "required": True,
        "content": {media: {} for media in ("application/json", "application/yaml")},
    }
}


class _Stored(Resource):
    status: dict[str, Any]


_LISTED = TypeAdapter(list[_Stored])


async def read_spec(request: Request, kind: str, model: type[Spec]) -> Spec:
    """The request's body, in JSON or YAML."""

    def parse(body: bytes) -> Spec:
        document = parse_document(body, request.headers.get("content-type", ""))
        fields = ", ".join(model.model_fields)
        if not isinstance(document, dict):
            raise BadInput(f"A {kind} is a JSON or YAML object. Its fields are {fields}.")
        try:
            orjson.dumps((spec := model.model_validate(document)).model_dump(mode="json"))
        except ValidationError as error:
            faults = describe_faults(error.errors())
            faults += f". Its fields are {fields}" if document.keys() - model.model_fields else ""
            raise BadInput(f"The {kind} is wrong. {faults}.") from None
        except (TypeError, ValueError):
            raise BadInput(f"The {kind} has a value that JSON cannot hold. Correct it.") from None
        return spec

    return await asyncio.to_thread(parse, await read_body(request, MAX_SPEC_BYTES))


def require(grant: Grant, scope: Scope, what: str) -> None:
    if scope not in grant.scopes:
        raise Forbidden(f"{what} needs the scope {scope}, which {grant.name} lacks.")


@dataclass(frozen=True)
class Desk(Generic[Spec]):
    """A token sees, replaces and deletes just those that it could have made."""

    peers: Peers
    kind: str
    spec: type[Spec]
    scopes: tuple[Scope, ...]
    """A caller needs one of them."""
    authorise: Callable[[Grant, Spec], None]
    """Raises Forbidden."""
    check: Callable[[str, Spec], Awaitable[None]]
    """Raises BadInput for one that could not run."""
    status: Callable[[str], dict[str, Any]] = lambda _: {}
    """What the service knows of it, laid over the manager's `state` and `error`."""
    check_deletion: Callable[[Request, str], Awaitable[None]] | None = None
    changed: Callable[[Grant, str, Spec | None], None] = lambda *_: None
    """Told who has put or deleted one."""

    def router(self) -> APIRouter:
        """Mount it after any route below one resource, since a name may hold slashes."""
        routes, kind = (
            APIRouter(tags=[f"{self.kind}s"], dependencies=needs(*self.scopes)),
            self.kind,
        )
        one = f"/v1/{kind}s/{{name:path}}"

        @routes.get(f"/v1/{kind}s", name=f"list_{kind}s", description=f"Each {kind}'s status.")
        async def list_all(request: Request) -> Response:
            stored = await self._stored()
            shown = await asyncio.to_thread(self._visible, grant_of(request), stored)
            return json_response({f"{kind}s": list(map(self._shown, shown))})

        @routes.get(one, name=f"get_{kind}", description="Its version is also its ETag.")
        async def get(request: Request, name: str) -> Response:
            return self._answer(await self._own(request, name))

        @routes.put(one, name=f"put_{kind}", description="Checks it first.", openapi_extra=_BODY)
        async def put(request: Request, name: str) -> Response:
            check_name(kind, name)
            spec = await read_spec(request, kind, self.spec)
            self.authorise(grant_of(request), spec)
            await self.check(name, spec)
            answer = await self._change(request, name, "PUT", spec.model_dump_json().encode())
            self.changed(grant_of(request), name, spec)
            return self._answer(_Stored.model_validate_json(answer))

        @routes.delete(one, name=f"delete_{kind}", description="Stops it.", status_code=204)
        async def delete(request: Request, name: str) -> None:
            if self.check_deletion:
                await self.check_deletion(request, name)
            await self._change(request, name, "DELETE")
            self.changed(grant_of(request), name, None)

        return routes

    async def _change(self, request: Request, name: str, method: str, body: bytes = b"") -> bytes:
        """Conditional on the version that the token was checked against."""
        given = {key: v for key in ("if-match", "if-none-match") if (v := request.headers.get(key))}
        while True:
            try:
                seen = {"if-match": str((await self._own(request, name)).version)}
            except NotFound:
                if method == "DELETE" and not given:
                    raise
                seen = {"if-none-match": "*"}
            try:
                answer = await self._call(method, name, content=body, headers=seen | given)
            except StaleVersion:
                if given:
                    raise
            else:
                worth_logging(request)
                return answer

    async def _own(self, request: Request, name: str) -> _Stored:
        (stored,) = await self._stored(name)
        if not self._visible(grant := grant_of(request), [stored]):
            raise Forbidden(f"The {self.kind} {name!r} reaches beyond {grant.name}. Use another.")
        return stored

    def _visible(self, grant: Grant, stored: list[_Stored]) -> list[_Stored]:
        def may_have(one: _Stored) -> bool:
            try:
                self.authorise(grant, self.spec.model_validate(one.spec))
            except (Forbidden, ValidationError):
                return False
            return True

        return stored if "admin" in grant.scopes else list(filter(may_have, stored))

    async def _stored(self, name: str | None = None) -> list[_Stored]:
        try:
            return await asyncio.to_thread(_LISTED.validate_json, await self._call("GET", name))
        except NotFound:
            kind = self.kind
            raise NotFound(f"There is no {kind} {name!r}. GET /v1/{kind}s lists them.") from None

    async def _call(self, method: str, name: str | None, **options: Any) -> bytes:
        path, params = f"/internal/checked/{self.kind}", {} if name is None else {"name": name}
        answer = await self.peers.request(
            "manager", path, method=method, params=params, within_s=_WITHIN_S, **options
        )
        return answer.content

    def _shown(self, stored: _Stored) -> dict[str, Any]:
        return stored.model_dump(mode="json") | {"status": stored.status | self.status(stored.name)}

    def _answer(self, stored: _Stored) -> Response:
        return json_response(self._shown(stored), etag=f'"{stored.version}"')
