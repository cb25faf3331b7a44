"""Turning rendered rows into an HTTP answer."""

import json
from collections.abc import Mapping
from typing import Any

import orjson
from fastapi import Request, Response

from narrows.model.batch import rfc3339
from narrows.model.limits import complete_until
from narrows.model.sources import facts_of
from narrows.runtime.http import worth_logging
from narrows_datastore.jobs import Format, Rendered
from narrows_datastore.query.coordinator import Result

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


def result_response(request: Request, result: Result, form: Format, elapsed_s: float) -> Response:
    facts: dict[str, Any] = {"missing_sites": sorted(result.missing)}
    if result.missing:
        facts["complete_until"] = complete_until(result.missing)
    if result.as_of is not None:
        facts["as_of"] = rfc3339(int(result.as_of * 1000) * 1000)
    facts |= facts_of(result.notes)
    facts["stats"] = {
        "link_bytes": result.tally.link_bytes,
        "partitions_replicated": result.tally.replicated,
        "elapsed_ms": round(elapsed_s * 1000, 1),
    }
    if links := result.tally.links:
        facts["stats"]["link_bytes_by_site"] = dict(sorted(links.items()))
    if rounds := result.tally.topk_rounds:
        facts["stats"]["topk_rounds"] = rounds
    worth_logging(request, link_bytes=result.tally.link_bytes, missing=sorted(result.missing))
    return rows_response(result.rendered, form, facts)


def rows_response(rendered: Rendered, form: Format, facts: Mapping[str, Any]) -> Response:
    """`facts` are members of a JSON answer, and headers that hold JSON beside CSV or Arrow."""
    if form != "json":
        headers = {f"narrows-{k.replace('_', '-')}": json.dumps(v) for k, v in facts.items()}
        return Response(rendered.body, headers=headers, media_type=_TYPES_BY_FORMAT[form])
    columns = orjson.dumps([{"name": name, "type": kind} for name, kind in rendered.columns])
    parts = [b'{"columns":', columns, b',"rows":[', rendered.body, b"],", orjson.dumps(facts)[1:]]
    return Response(b"".join(parts), media_type=_TYPES_BY_FORMAT[form])
