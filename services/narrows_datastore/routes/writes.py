"""Native writes: all of a body's rows are stored, or none."""

import hashlib
import time
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Request, Response

from narrows.formats.bodies import decode_rows
from narrows.model.errors import BadInput, Conflict
from narrows.model.names import fold
from narrows.model.schema import Identity
from narrows.runtime.auth import grant_of, needs
from narrows.runtime.http import json_response
from narrows_datastore.ingest import Ingest
from narrows_datastore.maintenance import Maintenance
from narrows_datastore.routes.paths import check_parameters, stream_name
from narrows_datastore.storage.commit import Key, Source, Write
from narrows_datastore.storage.evolution import Misfit
from narrows_datastore.storage.store import Store

_BODY_TYPES = (
    "text/csv",
    "application/json",
    "application/x-ndjson",
    "application/vnd.apache.arrow.stream",
    "application/vnd.apache.parquet",
)
ROWS_BODY = {"requestBody": {"required": True, "content": {kind: {} for kind in _BODY_TYPES}}}
_PARAMETERS = ("identity", "tags", "precision", "source", "offset", "checkpoint")

SourceName = Annotated[str, Query(min_length=1, max_length=128)]


def router(store: Store, ingest: Ingest, maintenance: Maintenance) -> APIRouter:
    routes = APIRouter(tags=["write"], dependencies=needs("write"))

    @routes.post("/v1/streams/{stream:path}/rows", openapi_extra=ROWS_BODY)
    async def write_rows(
        request: Request,
        stream: str,
        identity: Identity | None = None,
        tags: Annotated[list[str] | None, Query()] = None,
        precision: str | None = None,
        source: Annotated[str | None, Query(min_length=1, max_length=128)] = None,
        offset: Annotated[int, Query(ge=0)] = 0,
        checkpoint: Annotated[str, Query(max_length=1024)] = "",
        idempotency_key: Annotated[str | None, Header(min_length=1, max_length=256)] = None,
    ) -> Response:
        """Store rows durably. They can be queried as soon as this answers."""
        check_parameters(request, _PARAMETERS)
        name, arrival_ns = stream_name(request), time.time_ns()
        known = store.schema(name)

        def decode(body: bytes) -> Write:
            batch = decode_rows(
                body,
                request.headers.get("content-type", ""),
                stream=name,
                known=known,
                tags=tags or (),
                precision=precision,
                arrival_ns=arrival_ns,
                max_bytes=store.settings.max_body_bytes,
            )
            key = (
                Key(idempotency_key, hashlib.sha256(body).hexdigest()) if idempotency_key else None
            )
            return Write(
                batch,
                identity,
                key=key,
                source=Source(source, offset, checkpoint) if source else None,
            )

        async with ingest.admitted(request) as body:
            write = await ingest.decode(lambda: decode(body))
            if not len(write.batch.table):
                return json_response({"rows": 0, "duplicate": False, "position": None})
            (outcome,) = await ingest.commit([write])
            if isinstance(outcome, Misfit):
                row = int(outcome.rows.argmax()) + 1
                raise Conflict(f"Row {row}: {outcome.detail}", row=row, **outcome.facts)
            if isinstance(outcome, BadInput):
                raise outcome
        position = str(outcome.position)
        return json_response(
            {"rows": outcome.rows, "duplicate": outcome.duplicate, "position": position}
        )

    @routes.get("/v1/streams/{stream:path}/sources")
    def read_source(request: Request, stream: str, source: SourceName) -> dict[str, Any]:
        """How many rows of a source the stream has, and the checkpoint written with the last."""
        receipt = store.receipts.find(fold(stream_name(request)), "source", source)
        return {
            "rows": receipt.rows if receipt else 0,
            "checkpoint": receipt.digest if receipt else "",
        }

    @routes.post("/v1/flush")
    async def flush(request: Request) -> dict[str, str]:
        """Seal this site's open rows. Answers when they are partitions."""
        await maintenance.flush(grant_of(request).covers)
        return {"status": "ok"}

    return routes
