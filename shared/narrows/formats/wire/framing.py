"""Counts and byte strings, and a reader that holds a payload to its limits."""

import pyarrow as pa

BYTES_PER_CELL = 64
"""A limit on cells also limits text, to this much for each."""

# Shorter strings are left to the link, which finds their parts in earlier messages.
_ZSTD_FROM_BYTES = 256
_MAX_VARINT_BYTES = 10


def varint(number: int) -> bytes:
    digits = bytearray()
    while number >= 0x80:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    digits.append(number)
    return bytes(digits)


def sized(content: bytes) -> bytes:
    return varint(len(content)) + content


def blob(content: bytes) -> bytes:
    if len(content) >= _ZSTD_FROM_BYTES:
        compressed = sized(pa.compress(content, "zstd", asbytes=True))
        if len(compressed) < len(content):
            return varint(2 * len(content) + 1) + compressed
    return varint(2 * len(content)) + content


class Reader:
    """Raises ValueError where the payload ends early or asks for more than its limits."""

    def __init__(self, payload: bytes, max_cells: int) -> None:
        self.rest = memoryview(payload)
        self._max_cells = max_cells
        self._cells = 0
        self._bytes = 0

    def claim_cells(self, count: int) -> None:
        self._cells += count
        if self._cells > self._max_cells:
            raise ValueError(f"it has more than {self._max_cells} cells")

    def claim_bytes(self, count: int) -> None:
        self._bytes += count
        if self._bytes > (limit := self._max_cells * BYTES_PER_CELL):
            raise ValueError(f"it unpacks to more than {limit} bytes")

    def take(self, count: int) -> bytes:
        if count > len(self.rest):
            raise ValueError("it is cut short")
        taken, self.rest = self.rest[:count], self.rest[count:]
        return bytes(taken)

    def byte(self) -> int:
        return self.take(1)[0]

    def varint(self, most: int = 2**64 - 1) -> int:
        number = 0
        for place in range(_MAX_VARINT_BYTES):
            digit = self.byte()
            number |= (digit & 0x7F) << 7 * place
            if number > most:
                break
            if digit < 0x80:
                return number
        raise ValueError(f"a number in it is over {most}")

    def sized(self) -> bytes:
        return self.take(self.varint())

    def blob(self) -> bytes:
        size, compressed = divmod(self.varint(), 2)
        if not compressed:
            return self.take(size)
        self.claim_bytes(size)
        return bytes(pa.decompress(self.sized(), size, "zstd", asbytes=True))
