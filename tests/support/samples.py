"""Prometheus's write requests, encoded without the product's descriptors."""

import struct

import cramjam

STALE = struct.pack("<Q", 0x7FF0000000000002)
HEADERS = {"content-type": "application/x-protobuf", "content-encoding": "snappy"}


def varint(number):
    number, out = number % 2**64, bytearray()
    while number > 127:
        out.append(number & 127 | 128)
        number >>= 7
    return bytes([*out, number])


def nested(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


def series(labels, *samples, more=b""):
    """`labels` is a dict or pairs. A sample is a time in ms, and a float or its eight bytes."""
    parts = []
    for pair in labels.items() if isinstance(labels, dict) else labels:
        texts = [text if isinstance(text, bytes) else text.encode() for text in pair]
        # As in Go, a field that has its default value is left out.
        parts.append(nested(1, b"".join(nested(n, t) for n, t in enumerate(texts, 1) if t)))
    for time_ms, value in samples:
        bits = value if isinstance(value, bytes) else struct.pack("<d", value)
        fields = (b"\x09" + bits) * any(bits) + (b"\x10" + varint(time_ms)) * bool(time_ms)
        parts.append(nested(2, fields))
    return nested(1, b"".join(parts) + more)


def snappy(body):
    return bytes(cramjam.snappy.compress_raw(body))
