"""A link's messages: one header byte, then a payload that may be deflated.

docs/formats/link.md specifies the format.
"""

import zlib
from enum import IntEnum
from functools import cache
from typing import Literal, NamedTuple

from narrows.model.link import MAX_MESSAGE_BYTES, Purpose

Role = Literal["parent", "child"]
OTHER_END: dict[Role, Role] = {"parent": "child", "child": "parent"}

_DEFLATED = 0x80
_CODES: dict[Purpose, int] = {"control": 0, "query": 1, "replication": 2, "pipeline": 3}
_PURPOSES = {code: purpose for purpose, code in _CODES.items()}
# Every sync flush ends with these bytes, so they need not travel (as in RFC 7692).
_FLUSH_MARK = b"\x00\x00\xff\xff"


class LinkError(Exception):
    """The link cannot go on, or cannot begin. The message is a sentence that says why."""


class Kind(IntEnum):
    REQUEST = 0
    RESPONSE = 1
    HEARTBEAT = 2
    PROBE = 3
    RECEIPT = 4
    SITES = 5
    NOTICE = 6
    STANDING = 7


class Message(NamedTuple):
    kind: Kind
    purpose: Purpose = "control"
    payload: bytes = b""


class Codec:
    """One end's deflate streams. They last as long as the link, so repeats cost a few bytes.

    Each purpose has its own, so that a transfer cannot push a dashboard's query out of the history.
    """

    def __init__(self) -> None:
        # A deflater takes 256 KiB, and many links never need all four.
        self._deflater = cache(lambda _: zlib.compressobj(wbits=-zlib.MAX_WBITS))
        self._inflater = cache(lambda _: zlib.decompressobj(wbits=-zlib.MAX_WBITS))

    def encode(self, message: Message, deflate: bool = True) -> bytes:
        """The results must be sent in the order of the calls."""
        header, payload = _CODES[message.purpose] << 4 | message.kind, message.payload
        if deflate and payload:
            deflater = self._deflater(message.purpose)
            payload = deflater.compress(payload) + deflater.flush(zlib.Z_SYNC_FLUSH)
            header, payload = header | _DEFLATED, payload.removesuffix(_FLUSH_MARK)
        return bytes([header]) + payload

    def decode(self, data: bytes) -> Message:
        try:
            kind, purpose = Kind(data[0] & 0x0F), _PURPOSES[data[0] >> 4 & 0x07]
        except (LookupError, ValueError):
            raise LinkError(f"A message has the unknown header {data[:1]!r}.") from None
        payload = self._inflate(purpose, data[1:]) if data[0] & _DEFLATED else data[1:]
        return Message(kind, purpose, payload)

    def _inflate(self, purpose: Purpose, deflated: bytes) -> bytes:
        inflater = self._inflater(purpose)
        try:
            payload = inflater.decompress(deflated + _FLUSH_MARK, MAX_MESSAGE_BYTES + 1)
        except zlib.error as error:
            raise LinkError(f"A message does not inflate: {error}.") from error
        if len(payload) > MAX_MESSAGE_BYTES:
            raise LinkError(f"A message inflates past the limit of {MAX_MESSAGE_BYTES} bytes.")
        if inflater.eof:
            raise LinkError("A message ends its deflate stream.")
        return payload


def socket_bytes(size: int, sender: Role) -> int:
    """What a message of `size` bytes takes as one WebSocket frame (RFC 6455, section 5.2)."""
    length = 0 if size < 126 else 2 if size < 2**16 else 8
    mask = 4 if sender == "child" else 0
    return 2 + length + mask + size
