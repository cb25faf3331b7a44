"""Counts and byte strings, and a reader that holds a payload to its limits."""

import pyarrow as pa

from narrows.formats.wire.allowance import Allowance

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
    """Raises ValueError where the payload ends early or asks for more than its allowance."""

    def __init__(self, payload: bytes, allowance: Allowance) -> None:
        self.rest, self.allowance = memoryview(payload), allowance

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
        self.allowance.claim_bytes(size)
        return bytes(pa.decompress(self.sized(), size, "zstd", asbytes=True))
