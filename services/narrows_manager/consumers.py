"""What each service that uses a kind of resource last said of it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel

from narrows.model.resources import Report, Resource
from narrows.runtime.tasks import Signal

# A consumer that is between two polls, or that has yet to find a new manager, is back within this.
RETURNS_WITHIN_S = 2

State = Literal["applied", "pending", "failed"]


class Status(BaseModel):
    state: State
    error: str | None = None


@dataclass
class _Consumer:
    report: Report = field(default_factory=Report)
    polls: int = 0
    last_poll: float = field(default_factory=time.monotonic)

    @property
    def is_expected(self) -> bool:
        return bool(self.polls) or time.monotonic() - self.last_poll < RETURNS_WITHIN_S


class Consumers:
    def __init__(self, services: Sequence[str]) -> None:
        self._by_service = {service: _Consumer() for service in services}
        self._reported = Signal()

    @contextmanager
    def polling(self, report: Report) -> Iterator[None]:
        consumers = [each for name, each in self._by_service.items() if name in report.services]
        for consumer in consumers:
            consumer.report = report
            consumer.polls += 1
        self._reported.notify()
        try:
            yield
        finally:
            for consumer in consumers:
                consumer.polls -= 1
                consumer.last_poll = time.monotonic()

    def status(self, resource: Resource) -> Status:
        state, error = self.judge(resource)
        return Status(state=state, error=error)

    def judge(self, resource: Resource) -> tuple[State, str | None]:
        """As `status`, and quick enough to ask of thousands."""
        state: State = "applied"
        for consumer in self._by_service.values():
            outcome = consumer.report.outcomes.get(resource.name)
            if outcome is None or outcome.version != resource.version:
                state = "pending"
            elif outcome.error:
                return "failed", outcome.error
        return state, None

    async def wait_for(self, digests: Sequence[str], wait_s: float) -> list[str]:
        """Until all that are there report one of `digests`, which may grow. Returns the rest."""

        def behind() -> list[str]:
            return [n for n, each in self._by_service.items() if each.report.digest not in digests]

        expected = {name for name, each in self._by_service.items() if each.is_expected}
        await self._reported.until(lambda: expected.isdisjoint(behind()), wait_s)
        return behind()
