"""An OPC UA server's variables. What an outage has cost comes from its queues, or its history."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from asyncua import ua
from asyncua.ua.uaerrors import UaError
from pydantic import BaseModel, ValidationError

from narrows.backends.bus.kafka_loop import ClientLoop
from narrows.model.errors import BadInput, NarrowsError, Unavailable
from narrows.model.subscriptions import OpcUa
from narrows_collector.logins import Login
from narrows_collector.opcua.client import connect, start_of
from narrows_collector.opcua.feed import Feed, Silent, Standing
from narrows_collector.opcua.values import TAGS, has_overflowed, reading_of, time_of
from narrows_collector.payloads.messages import Decoded, Letter, letter_of
from narrows_collector.payloads.readings import Reading, tables_of
from narrows_collector.source import Job
from narrows_collector.threads import off_loop

T = TypeVar("T")

# Each request has a timeout of its own, and browsing takes many.
_DEADLINE_S = 600
_SAVE_S, _LOOK_AGAIN_S, _STALL_S, _ANEW_S = 10, 10, 5, 0.5
_REFUSALS = ("Identity", "UserAccess", "Certificate", "Security")


class _State(BaseModel):
    spec: OpcUa | None = None
    started_us: int | None = None
    standing: Standing | None = None
    latest_us: dict[str, int] = {}
    """By variable, a time up to which nothing is missing."""


class OpcUaSource:
    def __init__(self, job: Job) -> None:
        assert job.spec.opcua
        self._job, self._spec = job, job.spec.opcua
        self._where = job.spec.addresses[0].place
        self._state = _State()
        self._good_us: dict[str, int] = {}
        with suppress(ValidationError):
            self._state = _State.model_validate(job.memory.held.state)

    async def collect(self) -> None:
        loop = ClientLoop(partial(self._open, await self._job.login()), name="opcua")
        try:
            if standing := await self._resume(loop):
                self._report(standing)
                await self._back_fill(loop, standing.variables)
            while True:
                with suppress(Silent):
                    await self._follow(loop, standing or await self._create(loop))
                # This raises if it is the connection that has died, and the subscription is kept.
                await self._call(loop, lambda feed: start_of(feed.client))
                standing = None
                await asyncio.sleep(_ANEW_S)
        finally:
            loop.end("The subscription has stopped.")

    async def leave(self) -> None:
        loop = ClientLoop(partial(self._open, await self._job.login()), name="opcua")
        try:
            await self._call(loop, lambda feed: feed.client.disconnect())
        finally:
            loop.end("The subscription has stopped.")

    async def _open(self, login: Login, _: ClientLoop) -> Feed:
        token = self._job.memory.token_path
        client = await connect(self._spec.url, login, token, self._state.started_us)
        return Feed(client, self._spec)

    async def _resume(self, loop: ClientLoop) -> Standing | None:
        state, started_us = self._state, await self._call(loop, lambda f: start_of(f.client))
        if started_us != state.started_us:
            state.started_us, state.standing = started_us, None
            await self._save()
        if state.standing and not await self._call(
            loop, partial(Feed.resume, standing=state.standing)
        ):
            state.standing = None
        return state.standing if state.spec == self._spec else None

    async def _create(self, loop: ClientLoop) -> Standing:
        """Until the history is in, it is remembered only so that it can be deleted."""
        state = self._state
        if old := state.standing:
            await self._call(loop, lambda feed: feed.delete(old))
        state.standing = None
        empty = await self._call(loop, Feed.create)
        state.spec, state.standing = None, empty
        standing = await self._call(loop, lambda feed: feed.monitor(empty))
        self._report(standing)
        names = dict(standing.variables)
        if not standing.faults:
            state.latest_us = {name: us for name, us in state.latest_us.items() if name in names}
        await self._back_fill(loop, standing.variables, "It has subscribed anew")
        state.spec, state.standing = self._spec, standing
        await self._save()
        return standing

    async def _follow(self, loop: ClientLoop, standing: Standing) -> None:
        stored: list[int] = []
        saved_at = looked_at = time.monotonic()
        while True:
            values, stored, has_gap = await self._call(
                loop, partial(Feed.publish, standing=standing, stored=stored)
            )
            variables = standing.variables
            values = [(at, value) for at, value in values if 0 <= at < len(variables)]
            if has_gap:
                await self._back_fill(loop, variables, "A message is missing")
            elif overflowed := {at for at, value in values if has_overflowed(value)}:
                why = "A queue has overflowed"
                await self._back_fill(loop, [variables[at] for at in sorted(overflowed)], why)
            began = time.monotonic()
            await self._store([(variables[at][0], value) for at, value in values])
            if time.monotonic() > began + _STALL_S:
                await self._back_fill(loop, variables)
            if values and time.monotonic() > saved_at + _SAVE_S:
                saved_at = time.monotonic()
                await self._save()
            if standing.faults and time.monotonic() > looked_at + _LOOK_AGAIN_S:
                looked_at = time.monotonic()
                standing = await self._call(loop, partial(Feed.monitor, standing=standing))
                self._report(standing)
                if added := standing.variables[len(variables) :]:
                    await self._back_fill(loop, added, "Some variables were missing")
                self._state.standing = standing
                await self._save()

    async def _back_fill(
        self, loop: ClientLoop, variables: Sequence[tuple[str, str]], why: str | None = None
    ) -> None:
        """Without `why`, it is a precaution: not every server tells of a queue's overflow."""
        known = [each for each in variables if each[0] in self._state.latest_us]
        has = await self._call(loop, lambda feed: feed.with_history([node for _, node in known]))
        lacking = [
            name
            for (name, node), has_history in zip(known, has, strict=True)
            if not (has_history and await self._read_history(loop, name, node))
        ]
        if lacking and why:
            more = f" and {len(lacking) - 1} more" if lacking[1:] else ""
            self._job.progress.gap(f"{why}, and the server gives no history of {lacking[0]}{more}.")

    async def _read_history(self, loop: ClientLoop, name: str, node: str) -> bool:
        since_us, continuation = self._state.latest_us[name], None
        while True:
            asking = partial(Feed.history, node=node, since_us=since_us, continuation=continuation)
            if (page := await self._call(loop, asking)) is None:
                return False
            values, continuation = page
            fresh = [each for each in values if time_of(each.SourceTimestamp) != since_us]
            await self._store([(name, value) for value in fresh])
            # Some servers cut a page short, and give no continuation.
            if not continuation:
                last_us = time_of(values[-1].SourceTimestamp) if values else None
                if last_us is None or last_us <= since_us:
                    return True
                since_us = last_us

    async def _store(self, values: Sequence[tuple[str, ua.DataValue]]) -> None:
        if values:
            decoded, latest_us = await off_loop(self._read, values)
            await self._job.sink.store_decoded(decoded, len(values))
            is_new = not latest_us.keys() <= self._state.latest_us.keys()
            self._state.latest_us |= latest_us
            if is_new:
                await self._save()

    def _read(self, values: Sequence[tuple[str, ua.DataValue]]) -> tuple[Decoded, dict[str, int]]:
        now_us, before = time.time_ns() // 1000, self._state.latest_us
        readings: list[Reading] = []
        letters: list[Letter] = []
        latest_us: dict[str, int] = {}
        for name, value in values:
            try:
                last_us = latest_us.get(name, before.get(name))
                readings.append(reading_of(name, value, now_us, last_us, self._good_us.get(name)))
            except (TypeError, ValueError):
                reason = "Its value cannot be written as JSON."
                letters.append(letter_of(name, reason, ascii(value).encode()))
                continue
            if readings[-1].quality == "good":
                self._good_us[name] = readings[-1].time_us
            # A value with no time of its source says nothing of where the history has got to.
            if source_us := time_of(value.SourceTimestamp):
                latest_us[name] = source_us
            elif name not in before:
                latest_us.setdefault(name, readings[-1].time_us)
        return Decoded(tables_of(str(self._job.spec.stream), TAGS, readings), letters), latest_us

    def _report(self, standing: Standing) -> None:
        faults, progress = standing.faults, self._job.progress
        more = f" and {len(faults) - 3} more" if faults[3:] else ""
        progress.set("connected")
        progress.warn(f"It cannot watch {', '.join(faults[:3])}{more}." if faults else None)

    async def _save(self) -> None:
        state = await off_loop(self._state.model_dump, mode="json")
        with suppress(Unavailable):  # An older state only means more history to read.
            await self._job.memory.update(spec=self._job.spec, state=state)

    async def _call(self, loop: ClientLoop, work: Callable[[Feed], Awaitable[T]]) -> T:
        try:
            return await loop.call(work, _DEADLINE_S)
        except NarrowsError:
            raise
        except (UaError, OSError) as error:
            why = loop.dial_fault or str(error).rstrip(".") or "no answer in time"
            if any(word in type(error).__name__ for word in _REFUSALS):
                raise BadInput(
                    f"{self._where} refuses the session: {why}. Check its login in "
                    "collector_logins, and that the server trusts its cert."
                ) from None
            raise Unavailable(f"Cannot use {self._where}: {why}.") from None
