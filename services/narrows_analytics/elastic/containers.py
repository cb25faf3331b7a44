"""The scaled-out pool: workers as Docker containers that share a Kafka consumer group."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

from pydantic import ValidationError

from narrows.model.errors import BadInput, NarrowsError, Unavailable
from narrows.runtime.tasks import race
from narrows_analytics.elastic.engines import Engine
from narrows_analytics.elastic.exchange import Exchange, Heard
from narrows_analytics.elastic.group import BEAT_S, Orders
from narrows_analytics.elastic.wire import Crashed, Hello, Job
from narrows_analytics.elastic.yard import Yard

_SILENT_S = 30
_LOOK_EVERY_S = 0.25


class _Container:
    hello: Hello

    def __init__(self, name: str, engine: Engine, exchange: Exchange) -> None:
        self._name, self._engine, self._exchange = name, engine, exchange
        self._heard = exchange.members[name]
        self._is_silent = False
        self.watching = asyncio.create_task(self._watch())

    async def join(self) -> None:
        def has_joined() -> bool:
            return bool((report := self._heard.report) and report.hello and report.partitions)

        parts = self._exchange.changed.until(has_joined, None), self.ended()
        await race(*map(asyncio.create_task, parts))
        if self.watching.done():
            raise Crashed(self.watching.result())
        assert self._heard.report and self._heard.report.hello
        self.hello = self._heard.report.hello

    async def do(self, content: bytes) -> bytes:
        asking = asyncio.create_task(self._exchange.ask(self._name, content))
        if asking in await race(asking, asyncio.create_task(self.ended())):
            return asking.result()
        raise (Unavailable if self._is_silent else Crashed)(self.watching.result())

    async def ended(self) -> str:
        return await asyncio.shield(self.watching)

    async def _watch(self) -> str:
        """One that reports is alive, whether or not its engine answers."""
        heard = self._heard
        while True:
            await self._exchange.changed.until(lambda: heard.report and heard.report.ended, BEAT_S)
            if heard.report and heard.report.ended:
                return heard.report.ended[:500]
            if (silent_s := time.monotonic() - heard.at) > 1.5 * BEAT_S:
                with suppress(Unavailable):
                    if why := await self._engine.ending(self._name):
                        return why
            if heard.report and silent_s > _SILENT_S:
                self._is_silent = True
                return f"It has been silent for {_SILENT_S} s. Check Kafka, and its host."


class Containers:
    def __init__(self, job: Job, yard: Yard, labels: Mapping[str, str], most: int) -> None:
        self.hosts = tuple(yard.engines)
        self._job, self._yard, self._labels = job, yard, labels
        self._group = f"{yard.prefix}{secrets.token_hex(6)}"
        # A member needs a partition, and while workers move, there are two of each.
        self._exchange = Exchange(yard.own_access, self._group, 2 * most)

    async def describe(self) -> Hello:
        """On the first engine that can."""
        faults = list[NarrowsError]()
        for engine in self._yard.engines.values():
            try:
                return await self._describe(engine)
            except (BadInput, Unavailable) as error:
                faults.append(error)
        raise next((one for one in faults if isinstance(one, Unavailable)), faults[0])

    @asynccontextmanager
    async def worker(self, host: str, number: int) -> AsyncIterator[_Container]:
        yard, engine = self._yard, self._yard.engines[host]
        yard.groups.add(self._group)
        await self._exchange.open()
        job = self._job.model_copy(update={"number": number})
        async with yard.named(engine) as name:
            orders = Orders(job=job, access=yard.access, group=self._group, member=name)
            self._exchange.members[name], one = Heard(), None
            try:
                await engine.start(name, orders, self._labels, yard.network)
                one = _Container(name, engine, self._exchange)
                await one.join()
                yield one
            finally:
                del self._exchange.members[name]
                if one and not one.watching.cancel():
                    await engine.log_last_words(name)

    async def close(self) -> None:
        await self._exchange.close()
        self._yard.groups.discard(self._group)

    async def _describe(self, engine: Engine) -> Hello:
        async with self._yard.named(engine) as name:
            await engine.start(name, Orders(job=self._job), self._labels, self._yard.network)
            while not (why := await engine.ending(name)):  # noqa: ASYNC110
                await asyncio.sleep(_LOOK_EVERY_S)
            await engine.log_last_words(name)
            try:
                return Hello.model_validate_json(await engine.last_line(name))
            except ValidationError:
                raise BadInput(
                    f"The image {self._job.image!r} cannot run a worker. {why} Build it on this "
                    "version of narrows."
                ) from None
