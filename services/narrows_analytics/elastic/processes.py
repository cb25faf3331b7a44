"""The embedded pool: workers as child processes of the service."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from narrows_analytics.elastic.child import child
from narrows_analytics.elastic.pool import Worker
from narrows_analytics.elastic.wire import Crashed, Hello, Job


class Processes:
    hosts = ("local",)

    def __init__(self, job: Job, folder: Path) -> None:
        self._job, self._folder = job, folder

    async def describe(self) -> Hello:
        try:
            async with child(self._job, self._folder) as one:
                return one.hello
        except Crashed as error:
            return Hello.of_a_crash(error)

    @asynccontextmanager
    async def worker(self, host: str, number: int) -> AsyncIterator[Worker]:
        async with child(self._job.model_copy(update={"number": number}), self._folder) as one:
            if one.hello.error:
                raise Crashed(one.hello.error)
            yield one

    async def close(self) -> None:
        """Nothing outlasts a worker."""
