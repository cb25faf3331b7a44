"""A token bucket in which small messages may borrow, so that they do not wait behind bulk.

>>> bucket = Bucket()
>>> bucket.take(16_000, bytes_per_s=8000, now=0)
>>> bucket.wait_s(bulk=True, bytes_per_s=8000, now=0), bucket.wait_s(False, 8000, now=0)
(1.9, 0.0)
"""

import math

_BURST_S = 0.1
# More than one frame of bulk, which is the most that bulk can owe.
_BORROWED_BYTES = 32 * 1024


class Bucket:
    """Holds the time at which all that was sent will have been paid for."""

    def __init__(self) -> None:
        self._paid_at = -math.inf

    def take(self, size: int, bytes_per_s: float, now: float) -> None:
        self._paid_at = max(self._paid_at, now - _BURST_S) + size / bytes_per_s

    def wait_s(self, bulk: bool, bytes_per_s: float, now: float) -> float:
        credit_s = 0 if bulk else _BORROWED_BYTES / bytes_per_s
        return max(0.0, self._paid_at - now - credit_s)
