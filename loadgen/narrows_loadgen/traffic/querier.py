"""Asks a workload's queries on a schedule that does not wait for answers."""

import asyncio
import itertools
import json
import time
from collections import Counter, defaultdict
from collections.abc import Callable

import httpx

from narrows.model.errors import BadInput, NarrowsError, TooCostly, Unavailable
from narrows_loadgen.traffic.connection import ARROW, Connection
from narrows_loadgen.traffic.latency import Latencies
from narrows_loadgen.traffic.plan import Plan
from narrows_loadgen.traffic.schedule import retry_wait_s
from narrows_loadgen.traffic.summary import Queried
from narrows_loadgen.traffic.workloads import WORKLOADS

MAX_WAITING = 64
DEADLINE_S = 60.0


async def ask(connection: Connection, sql: str) -> httpx.Response:
    """The answer comes as Arrow, so that its facts are headers and its rows need no parsing."""
    body = {"sql": sql, "allow_partial": True}
    return await connection.request("POST", "/v1/query", json=body, headers={"accept": ARROW})


class Querier:
    def __init__(
        self, connection: Connection, plan: Plan, start_s: int, say: Callable[[str], None]
    ) -> None:
        self._connection = connection
        self._plan = plan
        self._start_s = start_s
        self._say = say
        self._workload = WORKLOADS[plan.workload]

        self._waiting = 0
        self._asked = 0
        self._failed = 0
        self._partial = 0
        self._retries = 0
        self._missing: set[str] = set()
        self._answered: Counter[str] = Counter()
        self._link_bytes: Counter[str] = Counter()
        self._latencies = Latencies()
        self._latencies_by_name: defaultdict[str, Latencies] = defaultdict(Latencies)
        self._first_failure = ""
        self._troubled = False

    async def keep_pace(self, began: float) -> None:
        """Until the plan's last query is settled. Raises what no later query could get past."""
        span_s = self._plan.span_s
        async with asyncio.TaskGroup() as queries:
            for number in itertools.count():
                # Half a period in, the first rows have had time to make the stream.
                at_s = (number + 0.5) / self._plan.query_rate
                if span_s is not None and at_s > span_s:
                    if number:
                        break
                    at_s = span_s
                await asyncio.sleep(began + at_s - time.monotonic())
                self._asked += 1
                if self._waiting >= MAX_WAITING:
                    self._fail(f"{MAX_WAITING} queries were still waiting, so one was not sent.")
                    continue
                self._waiting += 1
                now_s = self._start_s + int(at_s) + 1
                name, sql = self._workload.query(self._plan.stream, now_s, number)
                queries.create_task(self._settle(name, sql, began + at_s))

    def report(self) -> Queried:
        return {
            "url": self._connection.url,
            "answered": self._answered.total(),
            "partial": self._partial,
            "failed": self._failed,
            "abandoned": self._asked - self._answered.total() - self._failed,
            "retries": self._retries,
            "missing_sites": sorted(self._missing),
            "link_bytes": self._link_bytes.total(),
            "latency_ms": self._latencies.percentiles_ms(),
            "by_name": {
                name: {
                    "answered": answered,
                    "link_bytes": self._link_bytes[name],
                    "latency_ms": self._latencies_by_name[name].percentiles_ms(),
                }
                for name, answered in sorted(self._answered.items())
            },
        }

    def failure(self) -> str | None:
        if not self._failed:
            return None
        return f"{self._failed} of {self._asked} queries failed. The first: {self._first_failure}"

    async def _settle(self, name: str, sql: str, due_at: float) -> None:
        errors: list[NarrowsError] = []
        try:
            async with asyncio.timeout(DEADLINE_S):
                answer = await self._insist(sql, errors)
        except TimeoutError:
            late = f"{self._connection.url} gave no answer in {DEADLINE_S:g} s."
            self._fail(errors[-1].detail if errors else late)
        except asyncio.CancelledError:
            if errors:
                self._fail(errors[-1].detail)
            raise
        except NarrowsError as error:
            self._fail(error.detail)
            if error.status == BadInput.status:
                raise BadInput(
                    f"The query {name!r} was refused. Check that the stream {self._plan.stream!r} "
                    f"holds the workload {self._plan.workload}. {error.detail}"
                ) from error
            if isinstance(error, BadInput) and not isinstance(error, TooCostly):
                raise
        else:
            self._count(name, answer, time.monotonic() - due_at)
        finally:
            self._waiting -= 1

    async def _insist(self, sql: str, errors: list[NarrowsError]) -> httpx.Response:
        """Ask until there is an answer. `errors` gains each failure that is worth a retry."""
        while True:
            try:
                return await ask(self._connection, sql)
            except NarrowsError as error:
                # A stream that is not there may be about to get its first rows.
                if not isinstance(error, Unavailable) and "stream" not in error.facts:
                    raise
                errors.append(error)
                if not self._troubled:
                    self._say(f"{error.detail} Retrying the query.")
                self._troubled = True
            await asyncio.sleep(retry_wait_s(len(errors), errors[-1]))
            self._retries += 1

    def _count(self, name: str, answer: httpx.Response, seconds: float) -> None:
        missing = json.loads(answer.headers["narrows-missing-sites"])
        self._partial += bool(missing)
        self._missing.update(missing)
        self._answered[name] += 1
        self._link_bytes[name] += json.loads(answer.headers["narrows-stats"])["link_bytes"]
        self._latencies.add(seconds)
        self._latencies_by_name[name].add(seconds)
        if self._troubled:
            self._say(f"{self._connection.url} answers queries.")
        self._troubled = False

    def _fail(self, detail: str) -> None:
        self._failed += 1
        self._first_failure = self._first_failure or detail
