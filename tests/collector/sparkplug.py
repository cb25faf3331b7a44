"""Sparkplug B payloads, written byte by byte, so that they share nothing with the reader."""

import struct

INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64 = range(1, 9)
FLOAT, DOUBLE, BOOLEAN, STRING = range(9, 13)
DATASET, BYTES, TEMPLATE = 16, 17, 19

_METRIC = {"name": 1, "alias": 2, "ms": 3, "type": 4, "historical": 5, "transient": 6, "null": 7}
_METRIC |= {"properties": 9, "int": 10, "long": 11, "float": 12, "double": 13, "boolean": 14}
_METRIC |= {"string": 15, "bytes": 16, "dataset": 17, "template": 18}


def field(number, value, single=False):
    if isinstance(value, float):
        kind, packed = (5, struct.pack("<f", value)) if single else (1, struct.pack("<d", value))
    elif isinstance(value, int):
        kind, packed = 0, _varint(value)
    else:
        content = value.encode() if isinstance(value, str) else value
        kind, packed = 2, _varint(len(content)) + content
    return _varint(number << 3 | kind) + packed


def metric(name=None, **members):
    """As a member of a payload, or of a template."""
    members |= {"name": name} if name else {}
    return field(2, b"".join(field(_METRIC[k], v, k == "float") for k, v in members.items()))


def quality(code):
    return field(1, "Quality") + field(2, field(1, INT32) + field(3, code))


def payload(ms, seq, *metrics):
    return field(1, ms) + b"".join(metrics) + (b"" if seq is None else field(3, seq))


def bd_seq(number):
    return metric("bdSeq", type=INT64, long=number)


def _varint(number):
    packed = b""
    while number > 127:
        packed, number = packed + bytes([number & 127 | 128]), number >> 7
    return packed + bytes([number])
