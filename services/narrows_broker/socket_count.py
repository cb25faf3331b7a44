"""What a dialled connection costs on the network, as a carrier would bill it."""

import math
import os
import socket
import struct
import sys
from contextlib import suppress

# IP and TCP with timestamps.
_HEADER_BYTES = {socket.AF_INET: 52, socket.AF_INET6: 72}
_SEGMENT_BYTES = 1400
_TLS_RECORD_BYTES = 22
# The options of two SYNs, and the packets that close a connection after its last reading.
_OPEN_AND_CLOSE_BYTES = 250

FAILED_DIAL_BYTES = 500
"""A name lookup and a few SYNs."""
HANDSHAKE_BYTES = 5000
"""Of TLS, with a short chain of certificates."""

# Of Linux's struct tcp_info: bytes_received, segs_out, segs_in, notsent_bytes and bytes_sent.
_TCP_INFO = struct.Struct("=128xQIII52xQ")


def estimated(size: int) -> int:
    """What a message of `size` bytes takes with TLS, packet headers and acknowledgements."""
    segments = math.ceil(size / _SEGMENT_BYTES)
    packets = segments + math.ceil(segments / 2)
    return size + _TLS_RECORD_BYTES + packets * _HEADER_BYTES[socket.AF_INET]


class SocketCount:
    """Reads the kernel's counters, and estimates from the messages where there are none."""

    def __init__(self, fileno: int) -> None:
        # A descriptor of its own can still be read after the transport has closed.
        self._socket = socket.socket(fileno=os.dup(fileno))
        self._header_bytes = _HEADER_BYTES[self._socket.family]
        self._payload = self._segments = 0
        self._due = _OPEN_AND_CLOSE_BYTES
        self._exact = self._read()
        if not self._exact:
            self._due += HANDSHAKE_BYTES

    def saw_message(self, size: int) -> None:
        if not self._exact:
            self._due += estimated(size)

    def take(self) -> int:
        """The bytes since the last call. Those that wait in the kernel count as sent."""
        if self._exact:
            self._read()
        due, self._due = self._due, 0
        return due

    def close(self) -> None:
        self._socket.close()

    def _read(self) -> bool:
        if sys.platform == "linux":
            with suppress(OSError, struct.error):
                info = self._socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
                received, segments_out, segments_in, unsent, sent = _TCP_INFO.unpack(info)
                payload = max(self._payload, received + sent + unsent)
                segments = (segments_out + segments_in - self._segments) % 2**32
                self._due += payload - self._payload + segments * self._header_bytes
                self._payload, self._segments = payload, self._segments + segments
                # Some sandboxes answer with zeros.
                return bool(self._segments)
        return False
