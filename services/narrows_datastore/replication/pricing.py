"""What a result will cost on the link, which compresses it against the bytes sent just before."""

import zlib
from collections.abc import Iterable

_WINDOW_BYTES = 2**zlib.MAX_WBITS


class Pricing:
    """Without this, a dashboard that the link reduces to almost nothing would earn copies."""

    def __init__(self) -> None:
        self._recent = b""

    def price(self, payload: bytes) -> int:
        if not payload or len(payload) > _WINDOW_BYTES:
            return len(payload)  # A long payload is compressed already.
        compressor = zlib.compressobj(wbits=-zlib.MAX_WBITS, zdict=self._recent)
        return len(compressor.compress(payload) + compressor.flush())

    def sent(self, payloads: Iterable[bytes]) -> None:
        for payload in payloads:
            self._recent = (self._recent + payload[-_WINDOW_BYTES:])[-_WINDOW_BYTES:]
