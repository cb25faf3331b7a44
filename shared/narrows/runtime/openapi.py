"""One OpenAPI document for the whole site, however its services are spread over processes."""

import asyncio
import copy
from contextlib import suppress
from typing import Any

from fastapi import APIRouter, FastAPI, Response

from narrows.formats.problems import PROBLEM_JSON
from narrows.model.errors import NarrowsError
from narrows.runtime.auth import SCHEME, needs
from narrows.runtime.http import json_response
from narrows.runtime.peers import Peers

_OWN_DOCUMENT = "/internal/openapi"
_ANSWER_WITHIN_S = 3
_MEMBERS = {"type": "string", "title": "string", "status": "integer", "detail": "string"}
_PROBLEM = {
    "type": "object",
    "properties": {name: {"type": kind} for name, kind in _MEMBERS.items()},
    "required": list(_MEMBERS),
}
_ERROR = {
    "description": "An error, as RFC 9457 problem details",
    "content": {PROBLEM_JSON: {"schema": {"$ref": "#/components/schemas/Problem"}}},
}
_FOREIGN_ERROR = {"description": "An error, in the form that this protocol's clients read"}


def router(app: FastAPI, peers: Peers) -> APIRouter:
    routes = APIRouter(tags=["health"])

    @routes.get("/openapi.json", dependencies=needs("read", "write"))
    async def whole() -> Response:
        """The routes of every service of this site that answers."""
        document = await asyncio.to_thread(_own, app)
        for service, *_ in peers.remote.values():
            with suppress(NarrowsError, ValueError, LookupError):
                answer = await peers.request(service, _OWN_DOCUMENT, within_s=_ANSWER_WITHIN_S)
                theirs = answer.json()
                document["paths"] |= theirs["paths"]
                document["components"]["schemas"] |= theirs["components"]["schemas"]
        return json_response(document)

    @routes.get(_OWN_DOCUMENT, include_in_schema=False)
    def own() -> Response:
        return json_response(_own(app))

    return routes


def _own(app: FastAPI) -> dict[str, Any]:
    document = copy.deepcopy(app.openapi())
    schemas = document.setdefault("components", {}).setdefault("schemas", {})
    for unused in ("HTTPValidationError", "ValidationError"):
        schemas.pop(unused, None)
    schemas["Problem"] = _PROBLEM
    for path, operations in document["paths"].items():
        for operation in operations.values():
            # FastAPI describes a refusal of its own, which is never sent.
            operation["responses"].pop("422", None)
            operation["responses"]["default"] = (
                _FOREIGN_ERROR if path in app.state.error_forms else _ERROR
            )
            # In one requirement, scopes would all be needed, where any one will do.
            scopes = [scope for one in operation.get("security", ()) for scope in one[SCHEME]]
            operation["security"] = [{SCHEME: [scope]} for scope in scopes]
    return document
