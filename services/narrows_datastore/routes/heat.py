"""How much of each stream this site holds, and how much each file is read. No child is asked."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from fastapi import APIRouter, Request, Response

from narrows.model.names import fold
from narrows.runtime.auth import grant_of, needs
from narrows.runtime.http import json_response
from narrows_datastore.holdings import Holdings
from narrows_datastore.jobs import Table
from narrows_datastore.replication.copies import Copies
from narrows_datastore.replication.exposure import held_by_parent
from narrows_datastore.storage.partition import Partition
from narrows_datastore.view import View


def router(holdings: Holdings, copies: Copies) -> APIRouter:
    routes = APIRouter(tags=["replication"], dependencies=needs("read"))

    @routes.get("/v1/replication/holdings")
    def list_holdings(request: Request) -> Response:
        """Every stream that is known here, and the room that its partitions and replicas take."""
        with holdings.view() as view:
            replicas = defaultdict[str, list[Partition]](list)
            for (_, key), held in view.held.items():
                replicas[key] += held.files
            streams = [
                _holding(view, key, table, replicas[key])
                for key in filter(grant_of(request).covers, view.known())
                if (table := view.table(key))
            ]
        return json_response({"streams": streams})

    @routes.get("/v1/replication/heat")
    def read_heat(request: Request, stream: str) -> Response:
        """By file: what has been read from each replica, and which partitions the parent holds."""
        grant_of(request).check(stream)
        key = fold(stream)
        copied = held_by_parent(holdings.store.catalog, key)
        with holdings.view() as view:
            replicas = {
                origin: held.files for origin, held in view.held.items() if origin[1] == key
            }
            offered = own.offered if (own := view.own(key)) else []
        at_parent = [one.file for one in offered if not one.ranges - copied]
        worths = copies.worths(replicas, time.time())
        read = {file: round(size) for file, size in worths.items()}
        return json_response({"read_bytes": read, "at_parent": at_parent})

    return routes


def _holding(view: View, key: str, table: Table, replicas: Sequence[Partition]) -> dict[str, Any]:
    schemas, own = view.schemas(key), view.own(key)
    return {
        "name": table.name,
        "key": key,
        "columns": [{"name": name, "type": kind} for name, kind in table.columns.items()],
        "sites": sorted(schemas.sites | schemas.kept),
        "partitions": _total(own.files if own else ()),
        "replicas": _total(replicas),
    }


def _total(files: Sequence[Partition]) -> dict[str, int]:
    return {"count": len(files), "bytes": sum(one.contents.size for one in files)}
