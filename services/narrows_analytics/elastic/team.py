"""One box's workers. Each takes a slice whenever it is free, and is started again if it crashes."""

import asyncio
import itertools
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from pydantic import ValidationError

from narrows.formats.parts import split_parts
from narrows.model.errors import NarrowsError, Unavailable
from narrows.runtime.tasks import race
from narrows_analytics.elastic.backoff import Backoff
from narrows_analytics.elastic.line import Line, Stopwatch, Ticket
from narrows_analytics.elastic.pool import START_WITHIN_S, Described, Pool, Worker
from narrows_analytics.elastic.wire import Advice, Crashed, Slice, Usage

log = logging.getLogger(__name__)

_UNWANTED_S = 5
"""How long a worker may go on with rows that no one waits for any more."""


@dataclass(eq=False)
class Seat:
    """A place on a host, which one worker after another fills."""

    number: int
    host: str
    replaces: "Seat | None" = None
    state: Literal["starting", "ready", "backing off"] = "starting"
    is_leaving: bool = False
    is_dismissed: bool = False
    """One that is only leaving works on until another has replaced it."""
    fault: str | None = None
    """Why its last worker has ended, or did not start."""
    has_failed_to_start: bool = False
    backoff: Backoff = field(default_factory=Backoff)


class Team:
    """It is the box's Doer."""

    def __init__(
        self, title: str, pool: Pool, signature: Described, gives_up: Callable[[Seat], bool]
    ) -> None:
        """`gives_up` says whether to leave a seat whose worker has not started."""
        self.pool, self.line = pool, Line()
        self.seats: dict[Seat, asyncio.Task[None]] = {}
        self.is_spared = self.is_pressed = False
        """Whether more workers can be had, and whether the pipeline mostly waits for this box."""
        self.is_outdated = False
        self.busy, self.present = Stopwatch(), Stopwatch()
        self.crashes, self.rows, self.cpu_s = 0, 0, 0.0
        self._title, self._signature, self._gives_up = title, signature, gives_up

    async def __call__(self, content: bytes) -> bytes:
        head, rows = split_parts(content)
        had_none = not self.ready
        answer = await self.line.answer(Slice.model_validate_json(head), rows)
        advice = Advice(workers=max(1, self.ready), is_spared=self.is_spared, had_none=had_none)
        return advice.before(answer)

    @property
    def ready(self) -> int:
        return sum(seat.state == "ready" for seat in self.seats)

    @property
    def fault(self) -> str | None:
        for seat in self.seats:
            if seat.has_failed_to_start:
                return f"A worker cannot start, and is backed off. {seat.fault}"
            if seat.backoff.keeps_crashing(time.monotonic(), is_up=seat.state == "ready"):
                return f"A worker keeps crashing, and is backed off. {seat.fault}"
        return None

    def add(self, host: str, replacing: Seat | None = None) -> None:
        taken = {seat.number for seat in self.seats}
        seat = Seat(next(n for n in itertools.count() if n not in taken), host, replacing)
        if replacing:
            replacing.is_leaving = True
        self.seats[seat] = asyncio.create_task(self._fill(seat))
        self.seats[seat].add_done_callback(lambda task: self._vacated(seat, task))

    def dismiss(self, seat: Seat) -> None:
        """It finishes the slice that it has."""
        if seat.state != "ready" and not seat.is_dismissed and seat in self.seats:
            self.seats[seat].cancel()
        seat.is_leaving = seat.is_dismissed = True
        self.line.changed.notify()

    async def close(self) -> None:
        for task in (tasks := list(self.seats.values())):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self.pool.close()

    def _vacated(self, seat: Seat, task: asyncio.Task[None]) -> None:
        del self.seats[seat]
        if seat.replaces and not seat.replaces.is_dismissed:
            seat.replaces.is_leaving = False
        if not task.cancelled() and (error := task.exception()):
            log.error("A worker of %s has been lost.", self._title, exc_info=error)

    async def _fill(self, seat: Seat) -> None:
        while not seat.is_dismissed:
            if (why := await self._life(seat)) is None:
                continue
            if why != seat.fault:
                log.warning("A worker of %s has ended. %s", self._title, why)
            seat.has_failed_to_start = seat.state == "starting"
            seat.state, seat.fault = "backing off", why
            self.crashes += 1
            if seat.is_dismissed or (seat.has_failed_to_start and self._gives_up(seat)):
                return
            await asyncio.sleep(seat.backoff.crashed(time.monotonic()))

    async def _life(self, seat: Seat) -> str | None:
        """Of one worker. Says why it has ended, unless it was made to."""
        seat.state = "starting"
        seat.backoff.starting(time.monotonic())
        try:
            async with (
                asyncio.timeout(START_WITHIN_S) as starting,
                self.pool.worker(seat.host, seat.number) as worker,
            ):
                starting.reschedule(None)
                seat.backoff.started(time.monotonic())
                if Described.of(worker.hello) != self._signature:
                    self.is_outdated = True
                    return "The operator no longer reads and adds what it did."
                seat.state, seat.has_failed_to_start = "ready", False
                if seat.replaces:
                    self.dismiss(seat.replaces)
                    seat.replaces = None
                return await self._serve(seat, worker)
        except TimeoutError:
            return f"It was not ready within {START_WITHIN_S} s."
        except NarrowsError as error:
            return error.detail

    async def _serve(self, seat: Seat, worker: Worker) -> str | None:
        line, ended = self.line, asyncio.create_task(worker.ended())
        ended.add_done_callback(lambda _: line.changed.notify())
        self.present.add(1)
        try:
            while True:
                await line.changed.until(lambda: line or seat.is_dismissed or ended.done(), None)
                if ended.done():
                    return ended.result()
                if seat.is_dismissed or not await self._work(worker, line.take()):
                    return None
                seat.backoff.answered()
        finally:
            ended.cancel()
            self.present.add(-1)

    async def _work(self, worker: Worker, ticket: Ticket) -> bool:
        """False if the worker is stuck. Unless it has crashed, another gets what it fails at."""
        doing = asyncio.create_task(worker.do(ticket.content))
        self.busy.add(1)
        try:
            if doing not in await race(doing, asyncio.create_task(_unwanted(ticket))):
                return False
            self.cpu_s += _usage(answer := doing.result()).cpu_s
            self.rows += ticket.rows
            if not ticket.answer.done():
                ticket.answer.set_result(answer)
        except Crashed as error:
            if not ticket.answer.done():
                ticket.answer.set_exception(error)
            raise
        finally:
            self.busy.add(-1)
            self.line.put_back(ticket)
        return True


async def _unwanted(ticket: Ticket) -> None:
    await asyncio.wait([ticket.answer])
    await asyncio.sleep(_UNWANTED_S)


def _usage(answer: bytes) -> Usage:
    try:
        return Usage.model_validate_json(split_parts(answer)[0])
    except (NarrowsError, ValidationError, IndexError):
        raise Unavailable("Its answer cannot be read. Check its image.") from None
