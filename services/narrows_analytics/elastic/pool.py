"""Where a box's workers run: in processes of the site, or in containers."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

import pyarrow as pa

from narrows.model.errors import BadInput
from narrows_analytics.elastic.wire import Hello
from narrows_analytics.messages import Signature

START_WITHIN_S = 120


class Described(Signature):
    """By a worker. Other agencies may give signatures too."""

    __slots__ = ()

    @classmethod
    def of(cls, hello: Hello) -> "Described":
        try:
            return cls(hello.reads, pa.ipc.read_schema(pa.py_buffer(hello.adds)))
        except (pa.ArrowException, OSError):
            raise BadInput("Its worker does not say what it adds. Check its image.") from None


class Worker(Protocol):
    hello: Hello

    async def do(self, content: bytes) -> bytes:
        """Its answer to some rows. It takes one call at a time.

        Raises Crashed if a worker has ended over them, and Unavailable if this one is out of reach.
        """

    async def ended(self) -> str:
        """Waits until it has ended unasked, and says why."""


class Pool(Protocol):
    """For one job. Making one does no I/O."""

    @property
    def hosts(self) -> Sequence[str]: ...

    async def describe(self) -> Hello:
        """Makes the operator once, and keeps nothing running. Its error is in the hello."""

    def worker(self, host: str, number: int) -> AbstractAsyncContextManager[Worker]:
        """Entered once it can take rows. Leaving ends it at once.

        Raises Crashed if it fails as it starts, and another NarrowsError if it cannot be started.
        """

    async def close(self) -> None:
        """After its last worker has been left."""
