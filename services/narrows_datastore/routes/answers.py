"""Turning rendered rows into an HTTP answer."""

import json
from collections.abc import Mapping
from typing import Any

import orjson
from fastapi import Request, Response

from narrows_datastore.jobs import Format, Rendered

_MEDIA_TYPES: dict[str, Format] = {
    "application/json": "json",
    "text/csv": "csv",
    "application/vnd.apache.arrow.stream": "arrow",
}
_TYPES_BY_FORMAT = {form: media_type for media_type, form in _MEDIA_TYPES.items()}

RESPONSES: dict[int | str, dict[str, Any]] = {200: {"content": {t: {} for t in _MEDIA_TYPES}}}


def accepted_format(request: Request) -> Format:
    """The first format in `Accept` that narrows has, or else JSON."""
    wanted = (
        part.partition(";")[0].strip() for part in request.headers.get("accept", "").split(",")
    )
    return next((_MEDIA_TYPES[t.lower()] for t in wanted if t.lower() in _MEDIA_TYPES), "json")


def rows_response(rendered: Rendered, form: Format, facts: Mapping[str, Any]) -> Response:
    """`facts` are members of a JSON answer, and headers that hold JSON beside CSV or Arrow."""
    if form != "json":
        headers = {f"narrows-{k.replace('_', '-')}": json.dumps(v) for k, v in facts.items()}
        return Response(rendered.body, headers=headers, media_type=_TYPES_BY_FORMAT[form])
    columns = orjson.dumps([{"name": name, "type": kind} for name, kind in rendered.columns])
    parts = [b'{"columns":', columns, b',"rows":[', rendered.body, b"],", orjson.dumps(facts)[1:]]
    return Response(b"".join(parts), media_type=_TYPES_BY_FORMAT[form])
