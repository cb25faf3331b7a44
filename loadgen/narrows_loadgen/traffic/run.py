"""One run, from its first request to its summary."""

import asyncio
import itertools
import signal
import ssl
import time
from collections.abc import Callable, Coroutine, Iterable
from contextlib import AsyncExitStack, aclosing
from datetime import UTC, datetime
from typing import Any

from narrows.model.errors import BadInput, NarrowsError, Unavailable
from narrows.runtime.tls import trusting
from narrows_loadgen.traffic.connection import Connection, NoAnswer
from narrows_loadgen.traffic.plan import Plan
from narrows_loadgen.traffic.querier import Querier, ask
from narrows_loadgen.traffic.schedule import retry_wait_s
from narrows_loadgen.traffic.summary import Summary
from narrows_loadgen.traffic.writer import Writer

GRACE_S = 5.0
"""How long a write that is under way may take once the run is stopped."""

Work = Coroutine[Any, Any, None]


def run(plan: Plan, say: Callable[[str], None]) -> Summary:
    """Carry out `plan`, until its end or until SIGINT or SIGTERM."""
    this = Run(plan, trusting(plan.ca), say)

    async def main() -> Summary:
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, this.interrupt)
        return await this.perform()

    return asyncio.run(main())


class Run:
    def __init__(self, plan: Plan, trust: ssl.SSLContext, say: Callable[[str], None]) -> None:
        self._plan = plan
        self._say = say
        self._writing = [Connection(target, trust, "--token") for target in plan.writes]
        self._reading = Connection(plan.reads, trust, "--query-token") if plan.reads else None
        self._sites: dict[Connection, str] = {}
        self._writers: list[Writer] = []
        self._querier: Querier | None = None
        self._stop = asyncio.Event()
        self._interrupted = False
        self._fatal: NarrowsError | None = None

    def interrupt(self) -> None:
        self._interrupted = True
        self._stop.set()

    async def perform(self) -> Summary:
        """Raises NarrowsError if the run cannot begin. A later failure is in the summary."""
        async with AsyncExitStack() as stack:
            for connection in filter(None, [*self._writing, self._reading]):
                await stack.enter_async_context(aclosing(connection))
            await self._meet_sites()

            plan, began = self._plan, time.monotonic()
            start_s = int(time.time()) if plan.start_s is None else plan.start_s
            self._writers = [
                Writer(connection, self._sites[connection], plan, start_s, self._stop, self._say)
                for connection in self._writing
            ]
            if self._reading:
                self._querier = Querier(self._reading, plan, start_s, self._say)
            await self._load()
            return self._summary(start_s, time.monotonic() - began)

    async def _meet_sites(self) -> None:
        """Try every URL and token before anything is written."""
        give_up_at = time.monotonic() + self._plan.wait_s
        connections = filter(None, [*self._writing, self._reading])
        await self._together(self._until_stopped(self._meet(c, give_up_at)) for c in connections)
        if self._stop.is_set():
            raise self._fatal or NarrowsError("Stopped before every site had answered.")
        urls: dict[str, str] = {}
        for connection in self._writing:
            if (site := self._sites[connection]) in urls:
                raise BadInput(
                    f"{urls[site]} and {connection.url} are both the site {site!r}, and would get "
                    "the same rows. Give each site once."
                )
            urls[site] = connection.url

    async def _meet(self, connection: Connection, give_up_at: float) -> None:
        for failures in itertools.count(1):
            try:
                self._sites[connection] = await connection.site_name()
                if connection is self._reading:
                    await ask(connection, "SELECT 1")
                else:
                    await connection.request("GET", "/v1/streams")
                return
            except Unavailable as error:
                # Any other such error comes from a site that is starting, or from its proxy.
                if isinstance(error, NoAnswer) and time.monotonic() >= give_up_at:
                    raise NoAnswer(
                        f"{error.detail} Check the URL, with its http or https, and that the site "
                        "is running. --wait gives a site time to start."
                    ) from error
                if failures == 1:
                    self._say(f"{error.detail} Waiting for it.")
                await asyncio.sleep(retry_wait_s(failures, error))

    async def _load(self) -> None:
        plan = self._plan
        if plan.backfill_s:
            self._say(f"Writing {plan.backfill_s * plan.rate:,} rows of history to each site.")
            await self._together(self._until_stopped(w.backfill(), GRACE_S) for w in self._writers)
        if self._stop.is_set() or plan.span_s == 0:
            return
        began = time.monotonic()
        work = [self._until_stopped(w.keep_pace(began), GRACE_S) for w in self._writers]
        if self._writers:
            sites = ", ".join(repr(self._sites[connection]) for connection in self._writing)
            self._say(f"Writing to {plan.stream!r} at {sites}, {plan.rate:,} a second.")
        if self._querier and self._reading:
            work.append(self._until_stopped(self._querier.keep_pace(began)))
            self._say(f"Querying {self._sites[self._reading]!r}, {plan.query_rate:g} a second.")
        await self._together(work)

    @staticmethod
    async def _together(work: Iterable[Work]) -> None:
        async with asyncio.TaskGroup() as group:
            for one in work:
                group.create_task(one)

    async def _until_stopped(self, work: Work, grace_s: float = 0) -> None:
        """Do `work`, for at most `grace_s` after the run is stopped. Its failure stops the run."""

        async def cancel_when_stopped() -> None:
            await self._stop.wait()
            await asyncio.sleep(grace_s)
            task.cancel()

        try:
            async with asyncio.TaskGroup() as group:
                task = group.create_task(work)
                watcher = group.create_task(cancel_when_stopped())
                task.add_done_callback(lambda _: watcher.cancel())
        except* NarrowsError as errors:
            self._fatal = self._fatal or _first(errors)
            self._stop.set()

    def _summary(self, start_s: int, elapsed_s: float) -> Summary:
        parts = filter(None, [*self._writers, self._querier])
        failures = [self._fatal.detail] if self._fatal else [part.failure() for part in parts]
        writes = [writer.report() for writer in self._writers]
        return {
            "workload": self._plan.workload,
            "stream": self._plan.stream,
            "seed": self._plan.seed,
            "rate": self._plan.rate,
            "start": f"{datetime.fromtimestamp(start_s, UTC):%Y-%m-%dT%H:%M:%SZ}",
            "elapsed_s": round(elapsed_s, 1),
            "interrupted": self._interrupted,
            "rows": sum(written["rows"] for written in writes),
            "writes": writes,
            "queries": self._querier.report() if self._querier else None,
            "failure": " ".join(filter(None, failures)) or None,
        }


def _first(errors: BaseExceptionGroup[NarrowsError]) -> NarrowsError:
    first = errors.exceptions[0]
    return first if isinstance(first, NarrowsError) else _first(first)
