"""What InfluxDB's clients ask before they write."""

import re
from datetime import UTC, datetime
from typing import Any
from urllib.parse import parse_qsl

from fastapi import APIRouter, Request, Response

from narrows.model.errors import BadInput
from narrows.runtime.auth import needs
from narrows.runtime.http import json_response, read_body

OPEN_PATHS = ("/ping", "/health", "/ready")

# The release of InfluxDB that had the write routes of both 1 and 2.
_VERSION = "1.8.0-narrows"
_HEADERS = {"x-influxdb-version": _VERSION, "x-influxdb-build": "narrows"}
_MAX_FORM_BYTES = 64 * 1024
_CREATE = re.compile(
    r'\s*CREATE\s+DATABASE\s+(?:"(?:[^"\\]|\\.)+"|\w+)(?P<options>\s+WITH\s[^;]*+)?[\s;]*+', re.I
)
_SHOW = re.compile(r"\s*SHOW\s+DATABASES[\s;]*", re.I)
_NO_OPTIONS = "narrows ignores what follows WITH. Give the streams a retention instead."


def router() -> APIRouter:
    routes, started = APIRouter(tags=["write"]), datetime.now(UTC)

    @routes.head("/ping", include_in_schema=False)
    @routes.get("/ping", status_code=204)
    async def ping(verbose: str = "") -> Response:
        """For InfluxDB's clients."""
        if verbose in ("", "0", "false"):
            return Response(status_code=204, headers=_HEADERS)
        return json_response({"version": _VERSION}, 200, **_HEADERS)

    @routes.get("/health")
    async def health() -> Response:
        """For InfluxDB's clients. `/v1/status` tells how the site really is."""
        answer = {"name": "narrows", "message": "ready for writes", "status": "pass"}
        return json_response(answer | {"checks": [], "version": _VERSION}, 200, **_HEADERS)

    @routes.get("/ready")
    async def ready() -> Response:
        """For InfluxDB's clients."""
        up_s = int((datetime.now(UTC) - started).total_seconds())
        return json_response({"status": "ready", "started": started, "up": f"{up_s}s"})

    @routes.get("/query", dependencies=needs("write"))
    @routes.post("/query", dependencies=needs("write"))
    async def influxql(request: Request) -> Response:
        """Takes InfluxQL's `CREATE DATABASE` and `SHOW DATABASES`, as `q`, and changes nothing."""
        form = (await read_body(request, _MAX_FORM_BYTES)).decode(errors="replace")
        given = {**request.query_params, **dict(parse_qsl(form))}
        result = _result(given.get("q", ""), given.get("db"))
        return json_response({"results": [{"statement_id": 0, **result}]}, 200, **_HEADERS)

    return routes


def _result(statement: str, database: str | None) -> dict[str, Any]:
    """A site has no databases, so any that a client names is as good as there."""
    if created := _CREATE.fullmatch(statement):
        warned = {"messages": [{"level": "warning", "text": _NO_OPTIONS}]}
        return warned if created["options"] else {}
    if _SHOW.fullmatch(statement):
        values = [[database]] if database else []
        return {"series": [{"name": "databases", "columns": ["name"], "values": values}]}
    raise BadInput(
        "narrows does not run InfluxQL, but for one CREATE DATABASE or SHOW DATABASES in `q`. "
        "Send SQL to POST /v1/query."
    )
