"""Writes one site's rows, each exactly once."""

import asyncio
import time
import uuid
from collections.abc import Callable
from contextlib import suppress

import pyarrow as pa

from narrows.client import stream_path
from narrows.model.errors import Conflict, NarrowsError, TooLarge, Unavailable
from narrows_loadgen.traffic.connection import ARROW, Connection
from narrows_loadgen.traffic.latency import Latencies
from narrows_loadgen.traffic.plan import Plan
from narrows_loadgen.traffic.schedule import Pace, retry_wait_s
from narrows_loadgen.traffic.summary import Written
from narrows_loadgen.traffic.workloads import WORKLOADS

MAX_BATCH_ROWS = 50_000


class Writer:
    """One request is under way at a time, with the rows that are due and not yet stored.

    The run is a source, so each request says how many of its rows the site should have. If an
    answer was lost, the site refuses the next request and gives the true count. Unlike an
    idempotency key, that count outlasts any outage, and it shows when a site has lost rows.
    """

    def __init__(
        self,
        connection: Connection,
        site: str,
        plan: Plan,
        start_s: int,
        stop: asyncio.Event,
        say: Callable[[str], None],
    ) -> None:
        self._connection = connection
        self._site = site
        self._plan = plan
        self._stop = stop
        self._say = say
        self._workload = WORKLOADS[plan.workload]
        self._rows = self._workload.rows(plan.seed, site, plan.rate)
        self._source = f"loadgen-{uuid.uuid4().hex}"
        self._first = (start_s - plan.backfill_s) * plan.rate
        self._history = plan.backfill_s * plan.rate
        self._batch_rows = MAX_BATCH_ROWS

        self._stored = 0
        self._sent = 0
        """The most rows that the site may have."""
        self._retries = 0
        self._failures_in_a_row = 0
        self._trouble: str | None = None
        self._latencies = Latencies()
        self._history_s = 0.0
        self._paced_s = 0.0

    async def backfill(self) -> None:
        began = time.monotonic()
        while self._stored < self._history and not self._stop.is_set():
            await self._advance(self._history)
            self._history_s = time.monotonic() - began

    async def keep_pace(self, began: float) -> None:
        """Until the plan's rows are stored, or the run is stopped."""
        pace, limit = Pace(self._plan.rate), self._plan.paced_rows
        while (done := self._stored - self._history) != limit:
            due_at = began + pace.time_s(done + 1)
            await self._pause(due_at - time.monotonic())
            if self._stop.is_set():
                return
            due = max(pace.due(time.monotonic() - began), done + 1)
            if await self._advance(self._history + (due if limit is None else min(due, limit))):
                self._latencies.add(time.monotonic() - due_at)
            self._paced_s = time.monotonic() - began

    def report(self) -> Written:
        history = min(self._stored, self._history)
        return {
            "url": self._connection.url,
            "site": self._site,
            "rows": self._stored,
            "backfill_rows": history,
            "backfill_rows_per_s": _per_s(history, self._history_s),
            "rows_per_s": _per_s(self._stored - history, self._paced_s),
            "unconfirmed_rows": self._sent - self._stored,
            "retries": self._retries,
            "latency_ms": self._latencies.percentiles_ms(),
        }

    def failure(self) -> str | None:
        """Why a stopped run has left rows in doubt, if it has."""
        if self._sent == self._stored:
            return None
        doubt = f"{self._connection.url} has not confirmed {self._sent - self._stored:,} rows."
        return f"{doubt} {self._trouble}" if self._trouble else doubt

    async def _advance(self, goal: int) -> bool:
        """Make one attempt towards `goal` stored rows, and say whether their count grew."""
        count = min(goal - self._stored, self._batch_rows)
        if self._failures_in_a_row:
            self._retries += 1
        try:
            self._stored = await self._send(count)
        except TooLarge:
            if count == 1:
                raise
            self._batch_rows = count // 2
            return False
        except Unavailable as error:
            if not self._failures_in_a_row:
                self._say(f"{error.detail} Retrying.")
            self._failures_in_a_row += 1
            self._trouble = error.detail
            await self._pause(retry_wait_s(self._failures_in_a_row, error))
            return False
        if self._failures_in_a_row:
            self._say(f"{self._connection.url} takes rows again.")
        self._failures_in_a_row, self._trouble = 0, None
        return True

    async def _send(self, count: int) -> int:
        """How many of the run's rows the site then has."""
        body = await asyncio.to_thread(self._encode, count)
        sent_before, self._sent = self._sent, max(self._sent, self._stored + count)
        try:
            await self._connection.request(
                "POST",
                f"{stream_path(self._plan.stream)}/rows",
                content=body,
                headers={"content-type": ARROW},
                params={
                    "identity": self._workload.identity,
                    "tags": list(self._workload.tags),
                    "source": self._source,
                    "offset": self._stored,
                },
            )
        except NarrowsError as error:
            if error.status < NarrowsError.status:  # Refused, so none of it was stored.
                self._sent = sent_before
            held = error.facts.get("rows")
            if not isinstance(error, Conflict) or not isinstance(held, int):
                raise
            if not self._stored < held <= self._sent:
                raise NarrowsError(
                    f"{self._connection.url} confirmed {self._stored:,} rows of this run, and now "
                    f"has {held:,}. Check whether its data folder was replaced or restored."
                ) from error
            # Any request still on its way starts below this count, and will be refused too.
            self._sent = held
            return held
        self._sent = self._stored + count
        return self._sent

    def _encode(self, count: int) -> bytes:
        table = self._rows.take(self._first + self._stored, count)
        body = pa.BufferOutputStream()
        with pa.ipc.new_stream(body, table.schema) as writer:
            writer.write(table)
        return bytes(body.getvalue())

    async def _pause(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stop.wait(), seconds)


def _per_s(rows: int, seconds: float) -> float | None:
    return round(rows / seconds, 1) if seconds else None
