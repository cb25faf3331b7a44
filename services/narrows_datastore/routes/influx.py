"""The write routes of InfluxDB 1, 2 and 3."""

import hashlib
import time
from typing import Annotated

from fastapi import APIRouter, Header, Request, Response

from narrows.formats.line_protocol import ParsedLines, parse_lines
from narrows.model.errors import BadInput
from narrows.model.schema import StreamSchema
from narrows.runtime.auth import grant_of, needs
from narrows_datastore.ingest import Ingest
from narrows_datastore.routes.dead_letters import DeadLetters, Letter
from narrows_datastore.routes.refused_lines import account_for
from narrows_datastore.routes.sifting import commit_what_fits
from narrows_datastore.storage.commit import Key
from narrows_datastore.storage.store import Store

_BODY = {"requestBody": {"required": True, "content": {"text/plain": {}}}}

IdempotencyKey = Annotated[str | None, Header(min_length=1, max_length=256)]


def router(store: Store, ingest: Ingest, letters: DeadLetters) -> APIRouter:
    routes = APIRouter(tags=["write"], dependencies=needs("write"))

    @routes.post("/write", status_code=204, openapi_extra=_BODY)
    async def write_v1(request: Request, precision: str = "n") -> Response:
        """Store line protocol. The measurement is the stream; `db` and `rp` are ignored."""
        return await write(request, precision or "n")

    @routes.post("/api/v2/write", status_code=204, openapi_extra=_BODY)
    async def write_v2(
        request: Request, precision: str = "ns", idempotency_key: IdempotencyKey = None
    ) -> Response:
        """Store line protocol. The measurement is the stream; `org` and `bucket` are ignored."""
        return await write(request, precision or "ns", idempotency_key)

    @routes.post("/api/v3/write_lp", status_code=204, openapi_extra=_BODY)
    async def write_v3(
        request: Request, precision: str = "auto", accept_partial: bool = True
    ) -> Response:
        """Store line protocol. The measurement is the stream; `db` and `no_sync` are ignored."""
        return await write(request, precision or "auto", whole=not accept_partial)

    async def write(
        request: Request, precision: str, key_name: str | None = None, *, whole: bool = False
    ) -> Response:
        arrival_ns, grant, facts = time.time_ns(), grant_of(request), {"precision": precision[:20]}

        def known(stream: str) -> StreamSchema | None:
            return store.schema(stream) if grant.covers(stream) else None

        def parse() -> tuple[ParsedLines, Key | None]:
            parsed = parse_lines(body, precision=precision, arrival_ns=arrival_ns, known=known)
            return parsed, Key(key_name, hashlib.sha256(body).hexdigest()) if key_name else None

        async with letters.admitted(request, facts) as body:
            try:
                parsed, key = await ingest.decode(parse)
            except BadInput as error:
                letter = Letter(None, error.detail, None, body, facts, is_text=True)
                await letters.keep(request, [letter])
                raise
            for one in parsed.batches:
                grant.check(one.batch.stream)
            batches = [] if whole and parsed.refused else parsed.batches
            faults = await commit_what_fits(ingest, batches, key=key, whole=whole)
            if faults or parsed.refused:
                refusal, refused = await ingest.decode(
                    lambda: account_for(body, parsed, faults, facts, whole=whole)
                )
                await letters.keep(request, refused)
                raise refusal
        return Response(status_code=204)

    return routes
