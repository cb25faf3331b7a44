"""Reference tables: replacing, listing and deleting them."""

from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response

from narrows.formats.rows.options import DateOrder, DecimalMark, ReadOptions
from narrows.formats.table_bodies import decode_reference
from narrows.model.names import fold
from narrows.runtime.auth import grant_of, needs
from narrows.runtime.http import json_response
from narrows_datastore.holdings import Holdings
from narrows_datastore.ingest import Ingest
from narrows_datastore.references.giver import Giver
from narrows_datastore.references.shelf import SQL_TYPES, Kept
from narrows_datastore.routes.paths import check_parameters, table_name
from narrows_datastore.routes.writes import ROWS_BODY

_PARAMETERS = (
    "hand_down",
    "text",
    "number",
    "decimal",
    "date_order",
    "timezone",
    "repeated_hour",
    "skipped_hour",
)

Columns = Annotated[list[str] | None, Query()]


def router(holdings: Holdings, ingest: Ingest, giver: Giver) -> APIRouter:
    routes = APIRouter(tags=["tables"])
    shelf, max_bytes = holdings.shelf, holdings.store.settings.max_table_bytes

    @routes.put("/v1/tables/{name:path}", dependencies=needs("write"), openapi_extra=ROWS_BODY)
    async def put_table(
        request: Request,
        name: str,
        hand_down: bool | None = None,
        text: Columns = None,
        number: Columns = None,
        decimal: DecimalMark | None = None,
        date_order: DateOrder | None = None,
        timezone: str | None = None,
        repeated_hour: Literal["earlier", "later"] | None = None,
        skipped_hour: Literal["forward"] | None = None,
    ) -> Response:
        """Replace a small table, durably and all at once. `hand_down` sends it to all below."""
        check_parameters(request, _PARAMETERS)
        name = table_name(request)
        options = ReadOptions(
            text_columns=tuple(text or ()),
            number_columns=tuple(number or ()),
            decimal=decimal,
            date_order=date_order,
            timezone=timezone,
            repeated_hour=repeated_hour,
            skipped_hour=skipped_hour,
        )

        def decode(body: bytes) -> tuple[Kept, list[str]]:
            shelf.check(name, 0, inherited=False)
            old, content_type = (
                shelf.tables.get(fold(name)),
                request.headers.get("content-type", ""),
            )
            before = old.rows.schema if old else None
            rows, notes = decode_reference(body, content_type, options, before, max_bytes)
            return Kept.of(name, rows), notes

        async with ingest.admitted(request, table=True) as body:
            kept, notes = await ingest.decode(partial(decode, body))
            kept = await ingest.between_writes(partial(shelf.put, kept, hand_down))
        return json_response(_described(kept) | {"notes": notes})

    @routes.get("/v1/tables", dependencies=needs("read", "write"))
    async def list_tables(request: Request) -> Response:
        """This site's tables, its own and those that were handed down to it."""
        listed = []
        for key, kept in sorted(shelf.tables.items()):
            if grant_of(request).covers(key):
                standings = giver.standings(kept.entry.version) if kept.entry.hand_down else []
                children = [one.model_dump(exclude_defaults=True) for one in standings]
                listed.append(_described(kept) | {"children": children})
        return json_response({"tables": listed})

    @routes.delete("/v1/tables/{name:path}", status_code=204, dependencies=needs("write"))
    async def delete_table(request: Request, name: str) -> Response:
        """Delete a table here, and at every site that it was handed down to."""
        await ingest.between_writes(partial(shelf.delete, table_name(request), inherited=False))
        return Response(status_code=204)

    return routes


def _described(kept: Kept) -> dict[str, Any]:
    entry = kept.entry
    return {
        "table": entry.name,
        "rows": len(kept.rows),
        "columns": [{"name": one.name, "type": SQL_TYPES[one.type]} for one in kept.rows.schema],
        "bytes": entry.size,
        "version": entry.version,
        "updated_at": entry.updated_at.strftime("%Y-%m-%dT%H:%M:%SZ"),
        "from": "parent" if entry.inherited else "here",
        "hand_down": entry.hand_down,
    }
