"""The dimensions of a tree. A node's **code** begins with that of each of its ancestors.

The root's code is empty. It is also that of a NULL, and of a value that cannot be read.
"""

import ipaddress
import socket
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from narrows.model.errors import BadInput

ANY = "*"

_BITS = {"4": 32, "6": 128}
_MAX_DEPTH = 8


class Hierarchy(ABC):
    levels: int
    """Below the root, and numbered from 1."""
    coarse: Sequence[int]
    """Those that are combined with other dimensions'."""

    @abstractmethod
    def codes(self, values: pa.Array) -> pa.Array:
        """Of distinct texts, none of them NULL."""

    @abstractmethod
    def ancestors(self, codes: pa.Array, level: int) -> pa.Array:
        """NULL where a code has none at that level."""

    @abstractmethod
    def label(self, code: str) -> str: ...

    @abstractmethod
    def code(self, label: str) -> str:
        """Raises ValueError."""


class Addresses(Hierarchy):
    """A code is 4 or 6, and then the prefix's bits."""

    # By level, the prefix's length in IPv4 and in IPv6. They line up where they are coarse.
    _LENGTHS: Sequence[tuple[int | None, int]] = (
        *((length // 4 if length % 4 == 0 else None, length) for length in range(1, 33)),
        *((length // 2 - 8 if length % 2 == 0 else None, length) for length in range(33, 65)),
        *((length // 8 + 16, length) for length in range(72, 129, 8)),
    )
    levels = len(_LENGTHS)
    coarse = (32, 48, 64, levels)

    def codes(self, values: pa.Array) -> pa.Array:
        packed = b"".join(map(_packed, values.to_pylist()))
        rows = np.frombuffer(packed, np.uint8).reshape(-1, 17)
        text = np.column_stack([rows[:, 0], np.unpackbits(rows[:, 1:], axis=1) + ord("0")])
        lengths = np.select([rows[:, 0] == ord(f) for f in _BITS], [1 + n for n in _BITS.values()])
        content = text[np.arange(text.shape[1]) < lengths[:, None]]
        ends = np.append(0, lengths.cumsum()).astype(np.int32)
        return pa.StringArray.from_buffers(len(rows), pa.py_buffer(ends), pa.py_buffer(content))

    def ancestors(self, codes: pa.Array, level: int) -> pa.Array:
        four, six = (_cut(codes, None if n is None else 1 + n) for n in self._LENGTHS[level - 1])
        return pc.if_else(pc.starts_with(codes, "4"), four, six)

    def label(self, code: str) -> str:
        number = int(code[1:].ljust(_BITS[code[0]], "0"), 2)
        network = ipaddress.IPv4Network if code[0] == "4" else ipaddress.IPv6Network
        return str(network((number, len(code) - 1)))

    def code(self, label: str) -> str:
        network = ipaddress.ip_network(label, strict=False)
        bits = f"{int(network.network_address):0{network.max_prefixlen}b}"
        return f"{network.version}{bits[: network.prefixlen]}"


class Ports(Hierarchy):
    """A code is a range's leading bits."""

    levels = 16
    coarse = (levels,)

    def codes(self, values: pa.Array) -> pa.Array:
        digits = pc.if_else(pc.match_substring_regex(values, r"^\d{1,5}$"), values, "65536")
        ports = np.asarray(digits.cast(pa.int32()))
        bits = np.unpackbits(ports.astype(">u2").view(np.uint8)) + ord("0")
        return pc.if_else(ports < 2**16, pa.array(bits.view("S16")).cast(pa.string()), "")

    def ancestors(self, codes: pa.Array, level: int) -> pa.Array:
        return _cut(codes, level)

    def label(self, code: str) -> str:
        first, last = (int(code.ljust(self.levels, bit), 2) for bit in "01")
        return str(first) if first == last else f"{first}-{last}"

    def code(self, label: str) -> str:
        first, _, last = label.partition("-")
        size = int(last or first) - int(first) + 1
        code = f"{int(first):016b}"[: self.levels + 1 - size.bit_length()]
        if (self.label(code) if code else "0-65535") != label:
            raise ValueError("a range of ports is aligned to its size, which is a power of two")
        return code


class Paths(Hierarchy):
    """A code is the path's first parts, each with a slash after it."""

    def __init__(self, depth: int) -> None:
        self.levels, self.coarse = depth, range(1, depth + 1)

    def codes(self, values: pa.Array) -> pa.Array:
        closed = pc.binary_join_element_wise(values, "", "/")
        return pc.utf8_ltrim(pc.replace_substring_regex(closed, "/+", "/"), "/")

    def ancestors(self, codes: pa.Array, level: int) -> pa.Array:
        found = pc.extract_regex(codes, f"^(?P<start>(?:[^/]+/){{{level}}})")
        return pc.struct_field(found, 0)

    def label(self, code: str) -> str:
        return code[:-1]

    def code(self, label: str) -> str:
        return str(self.codes(pa.array([label]))[0])


def hierarchy(name: str) -> Hierarchy:
    """`address`, `port`, `path`, or a path with a depth other than 4, such as `path:6`."""
    depths = {"path": 4} | {f"path:{depth}": depth for depth in range(1, _MAX_DEPTH + 1)}
    if name in depths:
        return Paths(depths[name])
    if name not in ("address", "port"):
        raise ValueError(f"a dimension is address, port, path, or path:1 to path:{_MAX_DEPTH}")
    return Addresses() if name == "address" else Ports()


def code_of(dimension: Hierarchy, label: str) -> str:
    try:
        return "" if label == ANY else dimension.code(label.strip())
    except ValueError as error:
        raise BadInput(f"{label[:100]!r} is no node of the tree: {error}.") from None


def _cut(codes: pa.Array, length: int | None) -> pa.Array:
    if length is None:
        return pa.nulls(len(codes), pa.string())
    start = pc.binary_slice(codes.view(pa.binary()), 0, length).view(pa.string())
    return pc.if_else(pc.greater_equal(pc.binary_length(codes), length), start, None)


def _packed(address: str) -> bytes:
    """Its family's digit, and 16 bytes."""
    try:
        if ":" in address:
            return b"6" + socket.inet_pton(socket.AF_INET6, address)
        return b"4" + socket.inet_pton(socket.AF_INET, address) + bytes(12)
    except (OSError, ValueError):
        return bytes(17)
