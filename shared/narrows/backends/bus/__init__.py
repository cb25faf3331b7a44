"""The bus inside a site. It is only a feed: whoever misses a record asks the record's source."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Literal, Protocol

from narrows.model.errors import TooLarge

Topic = Literal["changes", "accesses", "resources"]

MAX_RECORD_BYTES = 900_000
"""A record's key, value and headers together. It fits Kafka's default limits."""


@dataclass(frozen=True)
class Record:
    key: str
    value: bytes
    headers: Mapping[str, str] = field(default_factory=dict)

    @property
    def size(self) -> int:
        texts = [self.key, *self.headers, *self.headers.values()]
        return len(self.value) + sum(len(text.encode()) for text in texts)


def check_sizes(records: Sequence[Record]) -> None:
    for record in records:
        if record.size > MAX_RECORD_BYTES:
            raise TooLarge(
                f"A record of {record.size} bytes is past the bus's limit of {MAX_RECORD_BYTES}. "
                "Split it."
            )


class Subscription(Protocol):
    async def read(self, wait_s: float) -> list[Record]:
        """The next records, or none after `wait_s`.

        Raises Unavailable if the bus is down or has lost this subscriber's place. The subscription
        may then be dead: subscribe again, and ask the source for what was missed.
        """


class Bus(Protocol):
    """Making one does no I/O. After Unavailable, the same object works once the bus is back.

    Records with the same topic and key arrive in order. One may arrive twice, and a subscriber
    who falls far behind loses the oldest or gets Unavailable.
    """

    async def publish(self, topic: Topic, records: Sequence[Record]) -> None:
        """Returns once the bus has them all. After Unavailable, it may have some.

        Raises TooLarge, having sent none, if a record is past MAX_RECORD_BYTES.
        """

    def subscribe(self, topic: Topic) -> AbstractAsyncContextManager[Subscription]:
        """Gives every record that is published after the block has been entered."""

    async def check(self) -> None:
        """Raises Unavailable, with the cause and the remedy, unless the bus works.

        That includes a `publish` or `subscribe` that was refused for a lasting reason, until the
        same call on that topic succeeds. So a caller must not wait for `check` before it retries.
        """

    async def close(self) -> None: ...
