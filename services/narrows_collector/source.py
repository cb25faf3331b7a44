"""What a protocol is given, and what it does."""

import asyncio
from dataclasses import dataclass
from typing import Protocol

from narrows.model.subscriptions import Subscription
from narrows.runtime.settings import Settings
from narrows_collector.logins import Login, login_for
from narrows_collector.memory import Memory
from narrows_collector.progress import Progress
from narrows_collector.sink import Sink


@dataclass(frozen=True)
class Job:
    spec: Subscription
    settings: Settings
    memory: Memory
    progress: Progress
    sink: Sink

    async def login(self) -> Login:
        """Before each connection. Raises BadInput."""
        self.spec.check_allowed(self.settings.outside_addresses)
        return await asyncio.to_thread(login_for, self.settings, self.spec.addresses)


class Source(Protocol):
    """Made from a Job, in a thread."""

    async def collect(self) -> None:
        """One connection, until it fails or is cancelled.

        Raises Unavailable, or BadInput where only an operator can help.
        """

    async def leave(self) -> None:
        """End the session at the source, so that nothing is queued there. Raises as `collect`."""
