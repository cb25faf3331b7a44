"""How a task has the service get some work done outside this process."""

import itertools
from collections.abc import Callable
from concurrent.futures import Future

from narrows_analytics.messages import Errand, Returned


class Errands:
    def __init__(self, send: Callable[[Errand], None]) -> None:
        self._send, self._numbers = send, itertools.count()
        self._waiting: dict[int, Future[bytes]] = {}

    def submit(self, box: str, content: bytes) -> Future[bytes]:
        future = self._waiting[number := next(self._numbers)] = Future()
        self._send(Errand(number, box, content))
        return future

    def settle(self, returned: Returned) -> None:
        future = self._waiting.pop(returned.number)
        if isinstance(returned.outcome, bytes):
            future.set_result(returned.outcome)
        else:
            future.set_exception(returned.outcome)
