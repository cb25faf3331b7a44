"""What a link asks of its policy. The gate of this module lets everything through."""

import math

from narrows_broker.exchanges import Exchange


class Gate:
    bytes_per_s: float | None = None
    """The most that this end may send."""

    def count(self, size: int, exchange: Exchange | None) -> None:
        """Told of each message, in either direction, with its size as a WebSocket frame."""

    def review(self) -> None:
        """Bring `room` and `refusal` up to date with the count and the time."""

    def room(self, exchange: Exchange) -> float:
        """How many more bytes the link may carry before `exchange` is refused."""
        return math.inf

    def refusal(self, exchange: Exchange) -> str | None:
        """Why `exchange` may not begin or go on, if so."""
        return None
