"""When bytes cross one direction of a link."""

import math

_MAX_CHUNK_BYTES = 64 * 1024
_CHUNK_S = 0.02


class Line:
    """Sends one chunk after another, for every connection that shares it.

    >>> line = Line(bits_per_s=8000, delay_s=0.25)
    >>> line.send(500, now=0.0), line.send(500, now=0.0)
    (0.5, 1.0)
    """

    def __init__(self, bits_per_s: float = math.inf, delay_s: float = 0) -> None:
        self.reshape(bits_per_s, delay_s)
        self._free_at = -math.inf

    def reshape(self, bits_per_s: float, delay_s: float) -> None:
        """For the chunks that are yet to be sent."""
        self.delay_s = delay_s
        self.chunk_bytes = int(max(1, min(_MAX_CHUNK_BYTES, bits_per_s / 8 * _CHUNK_S)))
        """Few enough that one connection does not keep the others waiting."""
        self._bits_per_s = bits_per_s

    def duration_s(self, size: int) -> float:
        return size * 8 / self._bits_per_s

    def send(self, size: int, now: float) -> float:
        """The time at which the last of `size` bytes has left. It arrives `delay_s` later."""
        self._free_at = max(now, self._free_at) + self.duration_s(size)
        return self._free_at
