"""Prometheus's remote write, version 1.0."""

import re
from collections.abc import Sequence

import numpy as np
from fastapi import APIRouter, Request, Response

from narrows.formats.remote_write import MAX_BYTES, Decoded, as_body, compressed, decode_samples
from narrows.model.errors import BadInput, Forbidden, UnsupportedFormat
from narrows.model.names import check_name
from narrows.model.wording import counted
from narrows.runtime.auth import grant_of, needs
from narrows_datastore.ingest import Ingest
from narrows_datastore.metrics import Metrics
from narrows_datastore.routes.dead_letters import (
    MAX_CONTENT_BYTES,
    MAX_LETTERS,
    DeadLetters,
    Letter,
)
from narrows_datastore.routes.sifting import Fault, commit_what_fits

_BODY = {"requestBody": {"required": True, "content": {"application/x-protobuf": {}}}}
_MESSAGE = re.compile(r';\s*proto\s*=\s*"?([^";\s]*)', re.I)
_VERSION_1 = "prometheus.WriteRequest"
_LABELS_SHOWN = 30
_SHOWN_CHARACTERS = 100


def router(ingest: Ingest, letters: DeadLetters, metrics: Metrics) -> APIRouter:
    routes = APIRouter(tags=["write"], dependencies=needs("write"))

    @routes.post("/api/v1/prom/write", status_code=204, openapi_extra=_BODY)
    @routes.post("/api/v1/write", status_code=204, openapi_extra=_BODY)
    async def remote_write(request: Request, stream: str | None = None) -> Response:
        """Store Prometheus's samples. Each metric is a stream, unless `stream` takes them all."""
        _check_version(request)
        grant, facts = grant_of(request), {"stream": stream} if stream else {}
        if stream is not None:
            grant.check(check_name("stream", stream))
        async with letters.admitted(request, facts, MAX_BYTES) as body:
            try:
                decoded = await ingest.decode(lambda: decode_samples(body, stream))
            except BadInput as error:
                content = await ingest.decode(lambda: compressed(body))
                await letters.keep(request, [Letter(None, error.detail, None, content, facts)])
                raise
            allowed = [one for one in decoded.batches if grant.covers(one.batch.stream)]
            faults = [Fault(one.stream, one.reason, one.series) for one in decoded.refusals]
            faults += await commit_what_fits(ingest, allowed, identity="series")
            metrics.not_stored.labels("exemplars").inc(decoded.request.exemplars)
            metrics.not_stored.labels("metadata").inc(decoded.request.metadata)
            if faults:
                await letters.keep(
                    request, await ingest.decode(lambda: _letters(decoded, faults, facts))
                )
            if barred := [one for one in decoded.batches if not grant.covers(one.batch.stream)]:
                metrics.rows_refused.inc(count := sum(len(one.lines) for one in barred))
                raise Forbidden(
                    f"{_refused(count)} The stream {barred[0].batch.stream!r} is not among those "
                    f"of {grant.name}. Use another token, or drop the metric by relabelling."
                )
            if faults:
                count, first = sum(len(fault.lines) for fault in faults), faults[0]
                where = f" In {first.stream[:_SHOWN_CHARACTERS]!r}:" if first.stream else ""
                raise BadInput(f"{_refused(count)}{where} {first.reason}")
        return Response(status_code=204)

    return routes


def _check_version(request: Request) -> None:
    """Version 2.0 names its message in Content-Type. Read as 1.0, it would seem to be empty."""
    named = _MESSAGE.search(request.headers.get("content-type", ""))
    if named and named[1] != _VERSION_1:
        raise UnsupportedFormat(
            f"Only remote write 1.0 is supported. Set protobuf_message to {_VERSION_1}."
        )


def _refused(count: int) -> str:
    return f"{counted(count, 'sample')} refused, and any others stored."


def _letters(decoded: Decoded, faults: Sequence[Fault], facts: dict[str, str]) -> list[Letter]:
    encoded, letters, room = decoded.request.encoded, [], MAX_CONTENT_BYTES // 2
    for fault in faults[: MAX_LETTERS - 1]:
        series = np.unique(fault.lines).tolist()
        sizes = np.cumsum([len(encoded[number]) for number in series])
        kept = series[: np.searchsorted(sizes, room, side="right")]
        room -= int(sizes[len(kept) - 1]) if kept else 0
        labels = list(decoded.labels_of(series[0]).items())[:_LABELS_SHOWN]
        first = {name[:_SHOWN_CHARACTERS]: value[:_SHOWN_CHARACTERS] for name, value in labels}
        content = as_body([encoded[number] for number in kept]) if kept else b""
        told = fault.stream, fault.reason, len(fault.lines)
        letters.append(Letter(*told, content, facts | {"labels": first}, len(kept) < len(series)))
    if rest := faults[MAX_LETTERS - 1 :]:
        letters.append(Letter.for_the_rest(sum(len(fault.lines) for fault in rest)))
    return letters
