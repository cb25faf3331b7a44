"""What a Parquet file's pages take once decompressed, read without decompressing them.

Arrow believes each page's header, whatever the footer says. It also ends the process when it is
asked to describe a column chunk whose statistics are damaged. The field numbers are those of
parquet.thrift.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)
_FIXED_BYTES = {_TRUE: 1, _FALSE: 1, _BYTE: 1, _DOUBLE: 8}
_MAX_DEPTH = 16
_DATA_PAGE, _DICTIONARY_PAGE, _DATA_PAGE_V2 = 0, 2, 3
_BIT_PACKED, _DELTA_LENGTHS, _DELTA_PREFIXES = 4, 6, 7
_WORD_BYTES = 4

_Struct = dict[tuple[int, int], Any]
"""By number and type, since Thrift passes over a field of another type."""


class DeltaPage(NamedTuple):
    """Its part that may be compressed."""

    start: int
    packed: int
    unpacked: int
    is_compressed: bool
    level_bytes: int | None
    """What an optional column has before its values. None if the page itself says."""
    has_prefixes: bool


class Chunk(NamedTuple):
    column: int
    rows: int
    codec: int
    size: int
    delta_text: list[DeltaPage]


def column_chunks(body: bytes) -> Iterator[Chunk]:
    """Raises ValueError or LookupError for a file that is damaged."""
    reader = _Thrift(body)
    footer = reader.struct_at(len(body) - 8 - int.from_bytes(body[-8:-4], "little"))
    for group in _structs(footer[4, _LIST]):
        for column, chunk in enumerate(_structs(group[1, _LIST])):
            about = chunk[3, _STRUCT]
            yield Chunk(column, group[3, _I64], about[4, _I32], *_measure(reader, about))


def _structs(members: list[Any]) -> list[_Struct]:
    if not all(isinstance(one, dict) for one in members):
        raise ValueError("its footer has a list of the wrong type")
    return members


def _measure(reader: "_Thrift", chunk: _Struct) -> tuple[int, list[DeltaPage]]:
    values, start, size, delta_text = chunk[5, _I64], chunk[9, _I64], 0, []
    if 0 < (dictionary := chunk.get((11, _I64), 0)) < start:
        start = dictionary
    while values > 0:
        page = reader.struct_at(start)
        kind, unpacked, packed = (page[number, _I32] for number in (1, 2, 3))
        if min(unpacked, packed) < 0:
            raise ValueError("a page has a negative size")
        start, size = reader.at + packed, size + unpacked
        if kind == _DICTIONARY_PAGE:
            # Room is made for its entries before they are read.
            size += max(0, _WORD_BYTES * page[7, _STRUCT][1, _I32] - unpacked)
        elif kind in (_DATA_PAGE, _DATA_PAGE_V2):
            about = page[5 if kind == _DATA_PAGE else 8, _STRUCT]
            values -= about[1, _I32]
            coding = about[2 if kind == _DATA_PAGE else 4, _I32]
            if coding in (_DELTA_LENGTHS, _DELTA_PREFIXES):
                found = DeltaPage(
                    reader.at, packed, unpacked, True, None, coding == _DELTA_PREFIXES
                )
                delta_text.append(_with_levels(found, kind, about))
    return size, delta_text


def _with_levels(page: DeltaPage, kind: int, about: _Struct) -> DeltaPage:
    if kind == _DATA_PAGE:
        is_bare = about[3, _I32] == _BIT_PACKED
        return page._replace(level_bytes=-(-max(0, about[1, _I32]) // 8)) if is_bare else page
    sizes = about[5, _I32], about[6, _I32]
    if min(sizes) < 0 or (levels := sum(sizes)) > min(page.packed, page.unpacked):
        raise ValueError("a page's levels do not fit in it")
    return page._replace(
        start=page.start + levels,
        packed=page.packed - levels,
        unpacked=page.unpacked - levels,
        is_compressed=about.get((7, _TRUE), True),
        level_bytes=0,
    )


class _Thrift:
    """Thrift's compact protocol. It keeps flags, integers, lists and structs, and no more."""

    def __init__(self, body: bytes) -> None:
        self.at = 0
        self._body = body
        self._unread = len(body)

    def struct_at(self, start: int) -> _Struct:
        if start < 0:
            raise ValueError("an offset is negative")
        self.at = start
        found = self._struct(0)
        self._unread -= self.at - start
        if self._unread < 0:
            raise ValueError("its columns share pages")
        return found

    def _struct(self, depth: int) -> _Struct:
        fields, number = {}, 0
        while kind := (head := self._byte()) & 0x0F:
            number = number + (head >> 4) if head >> 4 else self._value(_I16, depth)
            if kind in (_TRUE, _FALSE):
                fields[number, _TRUE] = kind == _TRUE
            else:
                fields[number, kind] = self._value(kind, depth + 1)
        return fields

    def _value(self, kind: int, depth: int) -> Any:
        if kind in (_I16, _I32, _I64):
            return (number := self._varint()) >> 1 ^ -(number & 1)
        if depth > _MAX_DEPTH:
            raise ValueError("its metadata is nested too deeply")
        if kind == _STRUCT:
            return self._struct(depth)
        if kind in (_LIST, _SET):
            count, member = divmod(self._byte(), 16)
            count = self._varint() if count == 15 else count
            return [self._value(member, depth + 1) for _ in range(count)]
        if kind != _BINARY and kind not in _FIXED_BYTES:
            raise ValueError("its metadata has a type that Parquet does not use")
        size = self._varint() if kind == _BINARY else _FIXED_BYTES[kind]
        self.at += size
        if self.at > len(self._body):
            raise ValueError("its metadata is cut short")
        return None

    def _varint(self) -> int:
        number = 0
        for shift in range(0, 70, 7):
            number |= ((digit := self._byte()) & 0x7F) << shift
            if digit < 0x80:
                return number
        raise ValueError("a number is too long")

    def _byte(self) -> int:
        self.at += 1
        return self._body[self.at - 1]
