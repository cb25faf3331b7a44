"""A message made of parts, each with its length before it."""

import struct
from collections.abc import Iterable

from narrows.model.errors import NarrowsError

_LENGTH = struct.Struct("<I")


def join_parts(parts: Iterable[bytes]) -> list[bytes]:
    """The pieces of the message, not yet joined, so that a long one can be streamed."""
    return [piece for part in parts for piece in (_LENGTH.pack(len(part)), part)]


def split_parts(message: bytes) -> list[bytes]:
    parts, offset = [], 0
    while offset + _LENGTH.size <= len(message):
        start = offset + _LENGTH.size
        offset = start + _LENGTH.unpack_from(message, offset)[0]
        parts.append(message[start:offset])
    if offset != len(message):
        raise NarrowsError("A site's message does not end where its last part does.")
    return parts
