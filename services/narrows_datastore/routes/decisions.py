"""Why this site has copied what it has, and by which thresholds it decides now."""

from collections import defaultdict
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from narrows.model.batch import rfc3339
from narrows.model.names import RESERVED, fold
from narrows.runtime.auth import grant_of, needs
from narrows.runtime.http import json_response
from narrows.runtime.routers import mount
from narrows_datastore.holdings import Holdings
from narrows_datastore.replication.copies import MAX_COPIES, Copies, Copy
from narrows_datastore.replication.policies import Policies
from narrows_datastore.replication.replica import Held
from narrows_datastore.replication.rollup_copy import RollupCopy
from narrows_datastore.routes import heat
from narrows_datastore.view import View


def router(holdings: Holdings, policies: Policies, copies: Copies) -> APIRouter:
    routes = APIRouter(tags=["replication"], dependencies=needs("read"))

    @routes.get("/v1/replication/decisions")
    def decisions(
        request: Request,
        stream: str | None = None,
        site: str | None = None,
        file: Annotated[str | None, Query(description="Only the copies in this replica.")] = None,
        limit: Annotated[int, Query(ge=0, le=MAX_COPIES)] = 100,
    ) -> Response:
        """The threshold in force for each child's streams, and the latest copies."""

        def is_wanted(child: str, key: str) -> bool:
            named = fold(stream or key) == key and fold(site or child) == fold(child)
            return named and grant_of(request).covers(key)

        made = [copy for copy in copies.all() if is_wanted(copy.child, copy.origin[1])]
        by_stream = defaultdict[tuple[str, str], list[Copy]](list)
        for copy in made:
            by_stream[copy.child, copy.origin[1]].append(copy)
        with holdings.view() as view:
            streams = [
                _stream(view, policies, child, key, by_stream[child, key])
                for child, keys in sorted(view.below.items())
                for key in sorted(keys)
                if is_wanted(child, key)
            ]
            if file is not None:
                made = _in_file(view, file, made)
            told = [_copy(copy, view.held.get(copy.origin, Held())) for copy in made[:limit]]
        return json_response({"streams": streams, "copies": told})

    mount(routes, heat.router(holdings, copies))
    return routes


def _in_file(view: View, file: str, made: list[Copy]) -> list[Copy]:
    return [
        copy
        for origin, held in view.held.items()
        for one in held.files
        if one.file == file
        for copy in made
        if copy.origin == origin and copy.rollup == isinstance(one, RollupCopy)
        if copy.held & one.ranges
    ]


def _stream(
    view: View, policies: Policies, child: str, key: str, made: list[Copy]
) -> dict[str, Any]:
    stance, schemas = policies.stance(child, key), view.below[child][key].sites.values()
    pinned = {name for pin in stance.pins for name in pin.fields or ()} - RESERVED
    unknown = sorted(name for name in pinned if not any(one.column(name) for one in schemas))
    return {
        "site": child,
        "stream": key,
        "strategy": stance.strategy,
        "threshold": stance.rule.threshold,
        "pins": 0 if stance.strategy == "replicate-all" else len(stance.pins),
        "notes": [*stance.notes, *(f"{key} has no column {name!r} to pin" for name in unknown)],
        "copies": len(made),
        "copy_bytes": sum(copy.cost for copy in made),
        "saved_bytes": round(sum(copy.saved for copy in made)),
    }


def _copy(copy: Copy, held: Held) -> dict[str, Any]:
    ranges = held.rolled_up if copy.rollup else held.coverage and held.coverage.ranges
    is_held = ranges and copy.held & ranges
    return {
        "time": rfc3339(int(copy.at) * 1_000_000),
        "site": copy.child,
        "origin": copy.origin[0],
        "stream": copy.origin[1],
        "partition": copy.name,
        "seq": list(copy.ranges),
        "fields": copy.fields,
        "rollup": copy.rollup,
        "strategy": copy.strategy,
        "threshold": None if copy.pinned else copy.threshold,
        "shipped_bytes": copy.shipped,
        "copy_bytes": copy.cost,
        "saved_bytes": round(copy.saved),
        "reads": copy.reads,
        "state": "held" if is_held else "evicted" if copy.evicted else "withdrawn",
        "reason": _reason(copy),
    }


def _reason(copy: Copy) -> str:
    if copy.pinned:
        return "Everything is copied." if copy.strategy == "replicate-all" else "It is pinned."
    if copy.threshold:
        times = "" if copy.threshold == 1 else f"{copy.threshold:.3g} times "
        why = (
            f"It had shipped {copy.shipped:,} bytes, and the next result's {copy.result:,} would "
            f"have passed {times}the {copy.cost:,} of a copy."
        )
    else:
        why = f"Under {copy.strategy}, it was due at its next read."
    return " ".join([why, *(f"{note[:1].upper()}{note[1:].rstrip('.')}." for note in copy.notes)])
