"""How large an Arrow IPC body is once decompressed, found without decompressing it.

pyarrow does not tell, so this reads the few fields that do from the FlatBuffers tables that
Arrow's Message.fbs and File.fbs define.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

FILE_MAGIC = b"ARROW1"

_MESSAGE_HEADER = 2
_DICTIONARY_DATA = 1
_BATCH_BUFFERS, _BATCH_COMPRESSION = 2, 3
_FOOTER_BLOCKS = (2, 3)


@dataclass(frozen=True)
class _Table:
    data: bytes
    start: int

    @classmethod
    def root(cls, data: bytes) -> "_Table":
        return cls(data, struct.unpack_from("<I", data)[0])

    def _number(self, layout: str, at: int) -> int:
        if at < 0:
            raise struct.error("an offset points before the message")
        return int(struct.unpack_from(layout, self.data, at)[0])

    def target(self, field: int) -> int | None:
        """Where a field that refers to a table or a vector points."""
        fields = self.start - self._number("<i", self.start)
        slot = 4 + 2 * field
        offset = self._number("<H", fields + slot) if slot < self._number("<H", fields) else 0
        return self.start + offset + self._number("<I", self.start + offset) if offset else None

    def table(self, field: int) -> "_Table":
        start = self.target(field)
        if start is None:
            raise struct.error("a message lacks its header")
        return _Table(self.data, start)

    def structs(self, field: int, layout: str) -> Iterator[tuple[Any, ...]]:
        at = self.target(field)
        size = 0 if at is None else self._number("<I", at) * struct.calcsize(layout)
        start = (at or 0) + 4
        return struct.iter_unpack(layout, self.data[start : start + size])


def buffer_sizes(body: bytes) -> Iterator[int]:
    """The decompressed size of each message. Raises struct.error or ArrowException on damage."""
    for message in _messages(body):
        if message.type not in ("record batch", "dictionary"):
            continue
        batch = _Table.root(message.metadata.to_pybytes()).table(_MESSAGE_HEADER)
        if message.type == "dictionary":
            batch = batch.table(_DICTIONARY_DATA)
        content, size = message.body, 0
        compressed = batch.target(_BATCH_COMPRESSION) is not None
        for offset, length in batch.structs(_BATCH_BUFFERS, "<qq"):
            # A compressed buffer starts with its full length, or -1 if it was left as it was.
            full = struct.unpack_from("<q", content, offset)[0] if compressed and length else 0
            size += max(length, full, 0)
        yield size


def check_texts(schema: pa.Schema) -> None:
    """Raises ValueError for a name or a zone that is not UTF-8, as pyarrow does only on use."""
    for field in schema:
        kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        _ = field.name, getattr(kind, "tz", None)


def _messages(body: bytes) -> Iterator[pa.Message]:
    if not body.startswith(FILE_MAGIC):
        yield from pa.ipc.MessageReader.open_stream(pa.BufferReader(body))
        return
    footer_end = len(body) - len(FILE_MAGIC) - 4
    (footer_size,) = struct.unpack_from("<i", body, footer_end)
    footer = _Table.root(body[footer_end - footer_size : footer_end])
    whole = pa.py_buffer(body)
    for field in _FOOTER_BLOCKS:
        for offset, _, _ in footer.structs(field, "<qi4xq"):
            yield pa.ipc.read_message(whole.slice(offset))
