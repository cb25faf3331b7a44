"""The journal of access records, for the manager, and as a trace for operators."""

import asyncio
import csv
import io
import re
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import StreamingResponse

from narrows.model.accesses import ACCESSES_PATH, Access, Accesses
from narrows.model.names import fold
from narrows.runtime.auth import grant_of, needs
from narrows.runtime.feeds import Lag
from narrows.runtime.http import MAX_WAIT_S, long_poll
from narrows_datastore.feeds.journal import Journal

_HEADER = "time,stream,partition,partition_bytes,result_bytes\n"
_FORMULA = re.compile(r"[=+\-@\t\r]")


class _Csv(StreamingResponse):
    media_type = "text/csv"


def router(kept: Journal) -> APIRouter:
    routes = APIRouter(tags=["replication"])

    @routes.get(ACCESSES_PATH, include_in_schema=False)
    async def accesses(
        request: Request,
        journal: str = "",
        after: Annotated[int, Query(ge=0, lt=2**63)] = 0,
        wait_s: Annotated[float, Query(ge=0, le=MAX_WAIT_S)] = 0,
        lag_s: Lag = 0,
    ) -> Accesses:
        async def news() -> None:
            if await kept.grown.until(lambda: kept.last != after, wait_s):
                await asyncio.sleep(lag_s)

        if journal != kept.name:
            return await kept.read(0)
        if after == kept.last:
            await long_poll(request, news())
        return await kept.read(after)

    @routes.get("/v1/replication/trace", dependencies=needs("read"), response_class=_Csv)
    async def trace(request: Request, stream: str | None = None, site: str | None = None) -> _Csv:
        """The latest reads of partitions below, in order, for `narrows simulate replication`."""
        grant = grant_of(request)
        if stream is not None:
            grant.check(stream)

        def is_wanted(access: Access) -> bool:
            pairs = (stream, access.stream), (site, access.site)
            return (
                access.kind == "read"
                and grant.covers(access.stream)
                and all(asked is None or fold(asked) == fold(name) for asked, name in pairs)
            )

        return _Csv(_trace(kept, is_wanted))

    return routes


async def _trace(journal: Journal, is_wanted: Callable[[Access], bool]) -> AsyncIterator[str]:
    """Up to where the journal stood at the start, or it would never end at a busy site."""
    after, end = 0, journal.last
    yield _HEADER
    while after < end:
        page = await journal.read(after)
        records, after = page.records[: max(0, end - page.after)], page.last
        yield await asyncio.to_thread(_lines, filter(is_wanted, records))


def _lines(reads: Iterable[Access]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        (
            f"{read.time:%Y-%m-%dT%H:%M:%S.%fZ}",
            _as_text(read.stream),
            _as_text(read.partition or ""),
            read.partition_bytes,
            read.size,
        )
        for read in reads
    )
    return text.getvalue()


def _as_text(name: str) -> str:
    """Keeps a spreadsheet from running it. `'=a` gains an apostrophe too, to differ from `=a`."""
    return f"'{name}" if _FORMULA.match(name.lstrip("'")) else name
