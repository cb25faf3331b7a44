"""InfluxDB's write routes, with its own forms of success and failure."""

import time
from collections.abc import Sequence

import numpy as np
from fastapi import APIRouter, Request, Response

from narrows.formats.line_protocol import LineBatch, parse_lines
from narrows.model.batch import Batch
from narrows.model.errors import BadInput, NarrowsError
from narrows.model.schema import StreamSchema
from narrows.runtime.auth import grant_of, needs
from narrows.runtime.http import error_headers, json_response
from narrows_datastore.ingest import Ingest
from narrows_datastore.storage.commit import Write
from narrows_datastore.storage.evolution import Misfit
from narrows_datastore.storage.store import Store

_BODY = {"requestBody": {"required": True, "content": {"text/plain": {}}}}
_FAULTS_SHOWN = 10
_CODES = {
    401: "unauthorized",
    403: "forbidden",
    413: "request too large",
    415: "unsupported media type",
    422: "unprocessable entity",
}


class _PartialWrite(BadInput):
    status = 422


def _v2_failure(error: NarrowsError) -> Response:
    code = _CODES.get(error.status, "invalid" if error.status < 500 else "unavailable")
    return _failure({"code": code, "message": error.detail, **error.facts}, error.status)


def _v1_failure(error: NarrowsError) -> Response:
    status = 400 if isinstance(error, _PartialWrite) else error.status
    return _failure({"error": error.detail, **error.facts}, status)


ERROR_FORMS = {"/api/v2/write": _v2_failure, "/write": _v1_failure}


def router(store: Store, ingest: Ingest) -> APIRouter:
    routes = APIRouter(tags=["write"], dependencies=needs("write"))

    @routes.post("/api/v2/write", status_code=204, openapi_extra=_BODY)
    async def write_v2(request: Request, precision: str = "ns") -> Response:
        """Store line protocol. The measurement is the stream; `org` and `bucket` are ignored."""
        return await write(request, precision)

    @routes.post("/write", status_code=204, openapi_extra=_BODY)
    async def write_v1(request: Request, precision: str = "n") -> Response:
        """Store line protocol. The measurement is the stream; `db` is ignored."""
        return await write(request, precision)

    async def write(request: Request, precision: str) -> Response:
        arrival_ns, grant = time.time_ns(), grant_of(request)

        def known(stream: str) -> StreamSchema | None:
            return store.schema(stream) if grant.covers(stream) else None

        async with ingest.admitted(request) as body:
            parsed = await ingest.decode(
                lambda: parse_lines(
                    body, precision=precision or "ns", arrival_ns=arrival_ns, known=known
                )
            )
            for one in parsed.batches:
                grant.check(one.batch.stream)
            faults, refused = await _commit(ingest, parsed.batches)
            faults += [(e.line, f", column {e.column}: {e.message}") for e in parsed.errors]
            if refused := refused + parsed.refused:
                faults.sort()
                shown = "\n".join(f"line {line}{fault}" for line, fault in faults[:_FAULTS_SHOWN])
                raise _PartialWrite(
                    f"partial write: {refused} line{'s' * (refused > 1)} refused, and any others "
                    f"stored.\n{shown}",
                    line=faults[0][0],
                )
        return Response(status_code=204)

    return routes


async def _commit(
    ingest: Ingest, batches: Sequence[LineBatch]
) -> tuple[list[tuple[int, str]], int]:
    """Store every line that fits its stream. Returns the faults by line, and the lines refused."""
    faults, refused = [], 0
    while batches:
        writes = [Write(one.batch, default_identity="series") for one in batches]
        again = []
        for one, outcome in zip(batches, await ingest.commit(writes), strict=True):
            if not isinstance(outcome, BadInput):
                continue
            bad = outcome.rows if isinstance(outcome, Misfit) else np.ones(len(one.lines), bool)
            faults.append((int(one.lines[bad][0]), f": {outcome.detail}"))
            refused += int(bad.sum())
            if not bad.all():
                rest = Batch(one.batch.stream, one.batch.table.filter(~bad), one.batch.tags)
                again.append(LineBatch(rest, one.lines[~bad]))
        batches = again
    return faults, refused


def _failure(body: dict[str, object], status: int) -> Response:
    return json_response(body, status, **error_headers(status))
