"""Seeded damage, to bytes and to the values of a document."""

import copy
import re

_STRETCHED_BYTES = 60_000
_EDGES = [
    *(bytes([one]) for one in b"\0\x01\x7f\x80\xff\n\r\t \"'\\,=;:{}[]-.$"),
    *(b"\xff" * size for size in (2, 4, 8)),
    b"\0\0\0\0",
    b"\xff\xff\xff\x7f",
    b"\x7f\xff\xff\xff",
    b"\xff\xff\xff\xff\x07",
    b"\xff" * 9 + b"\x01",
    b"\xed\xa0\x80",
    b"\\ud800",
    b"\\u0000",
    *(one.encode() for one in "\ufeff٣²İß\u2028😀"),
]
_NUMBERS = [0, -1, 2**31, 2**53 + 1, 2**63 - 1, 2**63, -(2**63), 2**64, 10**40, 1e308, 5e-324]
_WORDS = ["", " ", "\0", "'", '"', "\ud800", "nan", "inf", "٣", "²", "İ", "a" * 300, "{{", "time"]
_TIMES = ["0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59.999999-23:59", "99999999d", "0s"]
ODD_VALUES = [None, True, [], {}, [[]], [None], {"": None}, *_NUMBERS, *_WORDS, *_TIMES]
_DIGITS = re.compile(rb"[0-9]+")


def mutated(content, draw, others=()):
    for _ in range(draw.choice((1, 1, 1, 2, 4))):
        content = _once(content, draw, others or [content])
    return content


def _once(content, draw, others):
    start = draw.randrange(len(content) + 1)
    end = start + draw.choice((1, 1, 2, 4, 16))
    head, part, tail = content[:start], content[start:end], content[end:]
    match draw.randrange(16):
        case 0:
            return head
        case 1:
            return head + tail
        case 2 | 3:
            return head + draw.choice(_EDGES) + part + tail
        case 4 | 5 | 6:
            return head + (edge := draw.choice(_EDGES)) + content[start + len(edge) :]
        case 7:
            other = draw.choice(others)
            return head + other[draw.randrange(len(other) + 1) :]
        case 8 | 9 if found := _DIGITS.search(content, start):
            number = str(draw.choice(_NUMBERS)).encode()
            return content[: found.start()] + number + content[found.end() :]
        case 10 if part and len(content) < _STRETCHED_BYTES:
            # A long run shows deep recursion, and time that grows faster than the input.
            part = draw.choice((part, part[:1], b" "))
            return head + part * (_STRETCHED_BYTES // len(part)) + draw.choice((tail, b""))
    return head + bytes(one ^ 1 << draw.randrange(8) for one in part[:1]) + content[start + 1 :]


def with_odd_value(document, draw):
    """A copy in which one value, at any depth, is replaced."""
    document = copy.deepcopy(document)
    if places := list(_places(document)):
        holder, key = draw.choice(places)
        if isinstance(holder[key], str) and draw.random() < 0.4:
            text = mutated(holder[key].encode(errors="replace"), draw)
            holder[key] = text.decode(errors="replace")
        else:
            holder[key] = draw.choice(ODD_VALUES)
    return document


def _places(node):
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from _places(node[key])
