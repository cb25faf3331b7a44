"""An event loop for one aiokafka client, so that the client can be discarded at any moment.

A client's own `stop` cannot do that. In an outage the producer's waits for ever for what it has
not delivered, and the consumer's can fail halfway and leave tasks running. The
collector runs asyncua's client in one too, which keeps its decoding off the site's loop.
"""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakSet

from narrows.model.errors import Forbidden, Unavailable

log = logging.getLogger(__name__)

T = TypeVar("T")


class ClientLoop(asyncio.SelectorEventLoop):
    """Runs in a thread of its own until `end`. `make` runs at the first call, and fills `stops`."""

    def __init__(
        self,
        make: Callable[["ClientLoop"], Awaitable[Any]],
        *,
        name: str = "kafka",
        check: Callable[[str, int], None] = lambda *_: None,
    ) -> None:
        """`check` raises Forbidden for a host and port that must not be dialled."""
        super().__init__()
        self.stops: list[Callable[[], Awaitable[None]]] = []
        self.ended_by: str | None = None
        self.dial_fault: str | None = None
        """Why the latest attempt to connect failed, which aiokafka does not pass on."""
        self.forbidden: Forbidden | None = None
        self._make, self._check = make, check
        self._client: asyncio.Future[Any] | None = None
        self._turn = asyncio.Lock()
        self._dialled: WeakSet[asyncio.Transport] = WeakSet()
        self.set_exception_handler(lambda _, event: log.debug("%s: %s", name, event["message"]))
        threading.Thread(target=self._serve, name=name, daemon=True).start()

    async def call(self, work: Callable[[Any], Awaitable[T]], deadline_s: float) -> T:
        """Gives the client to one `work` at a time. Raises its error, or TimeoutError."""
        if not self.ended_by:
            result = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._work(work), self))
            try:
                await asyncio.wait([result], timeout=deadline_s)
                if not result.done():
                    raise TimeoutError
                if not result.cancelled() and not self.ended_by:
                    return result.result()
            finally:
                result.cancel()
        raise Unavailable(self.ended_by or "The client has dropped a call. Try again.")

    def end(self, reason: str) -> None:
        """Returns at once. Calls under way, and later ones, raise Unavailable with `reason`."""
        if not self.ended_by:
            self.ended_by = reason
            self.call_soon_threadsafe(self.stop)

    def call_soon_threadsafe(self, *args: Any, **options: Any) -> Any:  # type: ignore[override]
        """A caller may cancel its call just as the loop closes, which leaves nothing to cancel."""
        with suppress(RuntimeError):
            return super().call_soon_threadsafe(*args, **options)

    async def create_connection(self, *args: Any, **options: Any) -> Any:
        self.dial_fault = None
        try:
            self._check(args[1], args[2])
            transport, protocol = await super().create_connection(*args, **options)
        except Forbidden as error:
            self.forbidden = error
            raise PermissionError(error.detail) from None
        except OSError as error:
            self.dial_fault = f"connecting to {args[1]}:{args[2]} gave {error!r}"
            raise
        self._dialled.add(transport)
        if self.ended_by:
            transport.abort()
        return transport, protocol

    async def _work(self, work: Callable[[Any], Awaitable[T]]) -> T:
        async with self._turn:
            self._client = self._client or asyncio.ensure_future(self._make(self))
            # A client that is cancelled as it starts drops a connection unclosed.
            return await work(await asyncio.shield(self._client))

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self) as runner:
            self.run_forever()
            runner.run(self._wind_up())

    async def _wind_up(self) -> None:
        # Connections first: cancelling a task can make aiokafka drop one that is still open.
        for transport in list(self._dialled):
            with suppress(AttributeError):  # From one that has closed already.
                transport.abort()
        for _ in range(5):  # The turns in which its readers learn of that.
            await asyncio.sleep(0)
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=0.05)
        await asyncio.gather(*(stop() for stop in self.stops), return_exceptions=True)
