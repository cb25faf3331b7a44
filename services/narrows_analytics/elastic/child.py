"""The parent's end of a worker's process. The parent is the service, or a container's member."""

import asyncio
import signal
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path

from narrows.model.errors import Unavailable
from narrows.runtime.worker_process import WorkerProcess
from narrows_analytics.elastic.wire import MAX_MESSAGE_BYTES, Crashed, Hello, Job

OUT_OF_MEMORY = 12
"""A worker's exit code."""

_LOOK_EVERY_S = 0.1


def cause_of(code: int) -> str:
    """Of an exit code, which is negative for a signal.

    >>> cause_of(-11)
    'It was ended by a signal: Segmentation fault.'
    """
    if code == OUT_OF_MEMORY:
        return "It ran out of memory. Raise scaling.memory."
    if code == -signal.SIGKILL:
        return "It was killed, from outside or for lack of memory."
    if -signal.NSIG < code < 0:
        return f"It was ended by a signal: {signal.strsignal(-code)}."
    return f"It exited with the code {code}."


class Child:
    hello: Hello

    def __init__(self, process: WorkerProcess, threads: ThreadPoolExecutor) -> None:
        self._process, self._threads = process, threads

    async def do(self, content: bytes) -> bytes:
        try:
            return await asyncio.wrap_future(self._threads.submit(self._exchange, content))
        except (EOFError, OSError):
            raise Crashed(await self.ended()) from None

    async def ended(self) -> str:
        while (code := self._process.process.poll()) is None:  # noqa: ASYNC110
            await asyncio.sleep(_LOOK_EVERY_S)
        return cause_of(code)

    def _exchange(self, content: bytes) -> bytes:
        self._process.channel.send_bytes(content)
        return self._process.channel.recv_bytes(2 * MAX_MESSAGE_BYTES)


@asynccontextmanager
async def child(job: Job, folder: Path) -> AsyncIterator[Child]:
    """Entered once it has said hello. Raises Crashed if it ends before."""
    try:
        process = WorkerProcess("narrows_analytics.elastic.worker", folder, job.memory_bytes)
    except OSError as error:
        raise Unavailable(f"Cannot start a worker's process: {error.strerror}.") from error
    threads = ThreadPoolExecutor(1, "worker")
    try:
        one = Child(process, threads)
        one.hello = Hello.model_validate_json(await one.do(job.model_dump_json().encode()))
        yield one
    finally:
        process.process.kill()
        threads.submit(process.channel.close)
        threads.shutdown(wait=False)
        await asyncio.shield(asyncio.to_thread(process.end))
