"""How many bytes may be on their way, so that an urgent message waits behind few of them.

Bytes handed to TCP cannot be overtaken, and its buffers hold many seconds of a thin link. A fixed
96 KiB would cure that, but would hold a link with a 50 ms round trip to 15 Mbit/s. So the window
grows while receipts come back without queueing delay, in the manner of LEDBAT (RFC 6817).
"""

import math
from collections import deque

from narrows_broker.wire import LinkError

RECEIPT_BYTES = 16 * 1024
MIN_WINDOW_BYTES = 96 * 1024
MAX_WINDOW_BYTES = 4 * 1024 * 1024

_HARMLESS_DELAY_S = 0.025
_HARMLESS_SHARE_OF_ROUND_TRIP = 0.25


class Window:
    """The other end sends one receipt for every RECEIPT_BYTES that reach it."""

    def __init__(self) -> None:
        self.size = MIN_WINDOW_BYTES
        self._in_flight = 0
        self._sent_at: deque[float] = deque()
        self._least_round_trip_s = math.inf

    def is_open(self, limit: float) -> bool:
        return self.is_within(min(self.size, limit))

    def is_within(self, limit: float) -> bool:
        """Whatever the `limit`, enough may leave to earn a receipt."""
        return self._in_flight < max(RECEIPT_BYTES, limit)

    def sent(self, size: int, now: float) -> None:
        self._in_flight += size
        while len(self._sent_at) < self._in_flight // RECEIPT_BYTES:
            self._sent_at.append(now)

    def received_receipt(self, now: float) -> None:
        if not self._sent_at:
            raise LinkError("A receipt came for bytes that were never sent.")
        round_trip_s = now - self._sent_at.popleft()
        least_s = self._least_round_trip_s = min(self._least_round_trip_s, round_trip_s)
        if round_trip_s - least_s > max(_HARMLESS_DELAY_S, least_s * _HARMLESS_SHARE_OF_ROUND_TRIP):
            self.size = max(MIN_WINDOW_BYTES, self.size - RECEIPT_BYTES // 2)
        elif self._in_flight > self.size // 2:
            # Only a window that is in use has shown that the link can take more.
            self.size = min(MAX_WINDOW_BYTES, self.size + RECEIPT_BYTES // 4)
        self._in_flight -= RECEIPT_BYTES
