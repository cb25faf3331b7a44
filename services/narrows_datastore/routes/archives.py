"""Rows that exist only here, since their site has lost them or has been retired."""

import asyncio
from contextlib import suppress
from typing import Any

from fastapi import APIRouter, Request

from narrows.model.errors import Conflict, NotFound, Unavailable
from narrows.model.link import Site
from narrows.model.names import fold
from narrows.runtime.auth import grant_of, needs
from narrows.runtime.http import worth_logging
from narrows_datastore.holdings import Holdings
from narrows_datastore.query.children import Children
from narrows_datastore.replication.archives import Archives
from narrows_datastore.replication.pieces import rows_in
from narrows_datastore.replication.replica import Origin, Replica

_JUDGE_WITHIN_S = 30


def router(holdings: Holdings, children: Children, archives: Archives) -> APIRouter:
    routes = APIRouter(tags=["archives"])

    def kept(sites: list[Site]) -> dict[Origin, list[Replica]]:
        listed = {site.name for site in sites}
        return {
            origin: replicas
            for origin, held in sorted(holdings.replicas.held.items())
            if (
                replicas := [
                    r for r in held.replicas if r.state != "live" or origin[0] not in listed
                ]
            )
        }

    async def chosen(
        site: str, stream: str | None
    ) -> tuple[Site | None, dict[Origin, list[Replica]]]:
        sites = await holdings.directory.sites()
        found = next((one for one in sites if fold(one.name) == fold(site)), None)
        if found and found.connected and found.via == found.name:
            await judge(found.name)
        of_site = {
            origin: replicas
            for origin, replicas in kept(sites).items()
            if fold(origin[0]) == fold(site) and (stream is None or fold(stream) == origin[1])
        }
        if not of_site:
            raise NotFound(
                f"Nothing like that is archived of {site!r}. See `narrows archive list`."
            )
        return found, of_site

    async def judge(child: str) -> None:
        """A loss shows only when the child is asked, and nobody may have asked it yet."""
        for site, key in list(holdings.replicas.held):
            if site == child:
                # It raises if rows cannot go back, which must not keep them from being discarded.
                with suppress(Unavailable):
                    await children.reconsider(child, (child, key), _JUDGE_WITHIN_S)

    @routes.get("/v1/archives", dependencies=needs("read"))
    async def list_archives(request: Request) -> dict[str, list[dict[str, Any]]]:
        """By site, stream and state: `archived`, `returning`, `retired` or `orphaned`."""
        found = kept(await holdings.directory.sites())
        mine = {
            origin: some for origin, some in found.items() if grant_of(request).covers(origin[1])
        }
        return {"archives": await asyncio.to_thread(summary, mine)}

    def summary(found: dict[Origin, list[Replica]]) -> list[dict[str, Any]]:
        entries = []
        with holdings.store.files.pinned():
            for origin, replicas in found.items():
                for state in dict.fromkeys(map(_state, replicas)):
                    alike = [one for one in replicas if _state(one) == state]
                    entries.append(
                        {
                            "site": origin[0],
                            "stream": alike[0].stream,
                            "state": state,
                            "files": len(alike),
                            "rows": sum(rows_in(holdings.store.files, one) for one in alike),
                            "bytes": sum(one.contents.size for one in alike),
                            "lacks": sorted({name for one in alike for name in one.lacks}),
                            "error": archives.faults.get(origin),
                        }
                    )
        return entries

    @routes.post("/v1/archives/send-back", dependencies=needs("admin"), status_code=202)
    async def send_back(request: Request, site: str, stream: str | None = None) -> dict[str, int]:
        """Begin to send a site the rows that it has lost. That goes on across outages."""
        found, of_site = await chosen(site, stream)
        if found is None:
            raise Conflict(f"Rows can be sent back to {site!r} only once a box has joined as it.")
        files = 0
        for origin, replicas in of_site.items():
            archived = {one.file for one in replicas if one.state != "live"}
            await archives.queue(origin, archived)
            files += len(archived)
        worth_logging(request, site=site)
        return {"files": files}

    @routes.delete("/v1/archives", dependencies=needs("admin"))
    async def discard(request: Request, site: str, stream: str | None = None) -> dict[str, int]:
        """Delete what is archived of a site, for good."""
        _, of_site = await chosen(site, stream)
        for origin, replicas in of_site.items():
            await asyncio.to_thread(holdings.replicas.discard, origin, {r.file for r in replicas})
        holdings.changed.notify()
        worth_logging(request, site=site)
        return {"files": sum(map(len, of_site.values()))}

    return routes


def _state(replica: Replica) -> str:
    if replica.state == "live":
        return "retired"
    return "returning" if replica.turn else replica.state
