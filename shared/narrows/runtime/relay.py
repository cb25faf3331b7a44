"""How a broker hands a far site's answer to another service of its own site.

The answer travels as records, so that it can state its cost as it goes, and end with a verdict.
"""

import struct
from collections.abc import AsyncIterable, AsyncIterator
from enum import IntEnum
from typing import NamedTuple

RELAY_PATH = "/internal/relay"

_HEAD = struct.Struct(">BQI")


class Part(IntEnum):
    STATUS = 0
    BODY = 1
    END = 2
    LOST = 3


class Record(NamedTuple):
    part: int
    link_bytes: int
    """What the call has put on the link so far."""
    content: bytes = b""

    def encode(self) -> bytes:
        return _HEAD.pack(self.part, self.link_bytes, len(self.content)) + self.content


async def read_records(chunks: AsyncIterable[bytes]) -> AsyncIterator[Record]:
    """The whole records in `chunks`, however those are cut."""
    buffer = bytearray()
    async for chunk in chunks:
        buffer += chunk
        while len(buffer) >= _HEAD.size:
            part, link_bytes, size = _HEAD.unpack_from(buffer)
            end = _HEAD.size + size
            if len(buffer) < end:
                break
            yield Record(part, link_bytes, bytes(buffer[_HEAD.size : end]))
            del buffer[:end]
