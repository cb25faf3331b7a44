"""What a site holds: its streams, its partitions and their changes."""

import asyncio
from collections.abc import Iterable
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from narrows.model.batch import rfc3339
from narrows.model.coverage import Position
from narrows.model.errors import NotFound, Unauthorized
from narrows.model.names import RESERVED, SEQ, fold
from narrows.runtime.auth import grant_of, needs
from narrows.runtime.http import MAX_WAIT_S, json_response, long_poll
from narrows.runtime.keyring import Keyring
from narrows_datastore.holdings import Holdings
from narrows_datastore.jobs import RenderRows
from narrows_datastore.replication.ledger import Ledger
from narrows_datastore.replication.set_aside import SetAside
from narrows_datastore.routes.answers import RESPONSES, accepted_format, rows_response
from narrows_datastore.routes.paths import stream_name
from narrows_datastore.storage.feed import changes
from narrows_datastore.storage.partition import Partition
from narrows_datastore.storage.summary import is_derived
from narrows_datastore.view import View
from narrows_datastore.workers import Workers

MAX_PAGE_ROWS = 1_000_000
_REFRESH_S = 2


def router(
    holdings: Holdings, ledger: Ledger, workers: Workers, keyring: Keyring, set_aside: SetAside
) -> APIRouter:
    routes = APIRouter(tags=["catalog"])
    store = holdings.store

    @routes.get("/v1/streams", dependencies=needs("read", "write"))
    async def streams(request: Request) -> Response:
        """Every stream at this site or below it, with the columns that SQL sees."""
        await holdings.directory.refresh_all(await holdings.directory.sites(), _REFRESH_S)
        with holdings.view() as view:
            keys = filter(grant_of(request).covers, view.known())
            return await asyncio.to_thread(lambda: json_response({"streams": _streams(view, keys)}))

    @routes.get("/v1/partitions", dependencies=needs("read"))
    def partitions(request: Request, stream: str | None = None) -> Response:
        """This site's partitions, its replicas of others', and its rows that are not yet sealed."""

        def is_wanted(key: str) -> bool:
            return (stream is None or key == fold(stream)) and grant_of(request).covers(key)

        listed, unsealed = [], []
        with holdings.view() as view:
            for key, own in view.streams.items():
                if is_wanted(key):
                    shipped = ledger.shipped(key)
                    listed += [
                        _partition(p, own.schema.name, view.site)
                        | {"shipped_bytes": round(shipped.of(p.ranges))}
                        for p in own.files
                    ]
                    if own.head.rows:
                        unsealed.append({"stream": own.schema.name, "rows": own.head.rows})
            for (site, key), held in view.held.items():
                if is_wanted(key):
                    listed += [
                        _partition(replica, replica.stream, site)
                        | {"replica": True, "state": replica.state, "lacks": replica.lacks}
                        for replica in held.replicas
                    ]
                    listed += [
                        _partition(copy, copy.stream, site)
                        | {"replica": True, "state": "live", "lacks": (), "rollup": True}
                        for copy in held.rollups
                    ]
        failing = [
            {
                "site": one.origin[0],
                "stream": one.origin[1],
                "seq": list(one.ranges),
                "reason": one.reason,
            }
            for one in set_aside.entries()
            if is_wanted(one.origin[1])
        ]
        return json_response({"partitions": listed, "open": unsealed, "set_aside": failing})

    @routes.get(
        "/v1/streams/{stream:path}/changes", dependencies=needs("read"), responses=RESPONSES
    )
    async def read_changes(
        request: Request,
        stream: str,
        after: str | None = None,
        limit: Annotated[int, Query(ge=1, le=MAX_PAGE_ROWS)] = 10_000,
        wait_s: Annotated[float, Query(ge=0, le=MAX_WAIT_S)] = 0,
    ) -> Response:
        """This site's rows that were written or overwritten after a position, oldest first."""
        key, form = fold(stream_name(request)), accepted_format(request)
        position = None if after is None else Position.parse(after)

        def has_news() -> bool:
            return key in store.streams and store.streams[key].position != position

        await long_poll(request, holdings.changed.until(has_news, wait_s))
        if not keyring.still_grants(grant_of(request)):
            raise Unauthorized("The token has been revoked. Use another.")
        with holdings.view() as view:
            if not view.own(key):
                raise NotFound(f"This site has no stream {stream!r} of its own.")
            rows, reached = await asyncio.to_thread(
                changes, view.streams[key], store.files, position, limit
            )
        rendered = await workers.run(RenderRows(rows, form, store.settings.max_result_bytes))
        return rows_response(rendered, form, {"position": str(reached)})

    return routes


def _streams(view: View, keys: Iterable[str]) -> list[dict[str, Any]]:
    listed = []
    for key in keys:
        table, schemas = view.table(key), view.schemas(key)
        sites = schemas.kept | schemas.sites
        assert table is not None
        tags = {fold(tag) for schema in sites.values() for tag in schema.tags}
        columns = [
            {"name": name, "type": kind, "role": _role(name, tags)}
            | ({"conflict": table.conflicts[name]} if name in table.conflicts else {})
            for name, kind in table.columns.items()
        ]
        at = [{"name": site, "identity": schema.identity} for site, schema in sites.items()]
        listed.append({"name": table.name, "columns": columns, "sites": at})
    return listed


def _role(name: str, tags: set[str]) -> str:
    if name in RESERVED:
        return "system"
    return "tag" if fold(name) in tags else "field"


def _partition(partition: Partition, stream: str, site: str) -> dict[str, Any]:
    spans = partition.contents.spans
    return {
        "stream": stream,
        "site": site,
        "replica": False,
        "file": partition.file,
        "rows": partition.contents.rows,
        "bytes": partition.contents.size,
        "min_time": rfc3339(spans[0][0]) if spans else None,
        "max_time": rfc3339(spans[-1][1]) if spans else None,
        "seq": list(partition.ranges),
        "columns": [
            name for name, _ in partition.contents.columns if name != SEQ and not is_derived(name)
        ],
    } | ({"resolution_s": partition.width_s} if partition.summary else {})
