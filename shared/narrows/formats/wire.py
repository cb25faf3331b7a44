"""How results cross a link: a JSON header, then one payload of rows for each fragment."""

import struct
from collections.abc import Sequence

import pyarrow as pa

from narrows.model.errors import NarrowsError

_LENGTH = struct.Struct("<I")

# Smaller payloads are left to the link, whose compressor remembers the schema from last time.
_COMPRESS_FROM_BYTES = 16 * 1024


def encode_table(table: pa.Table) -> bytes:
    """An Arrow IPC stream; no bytes at all for no rows."""
    if not len(table):
        return b""
    codec = pa.Codec("zstd", 3) if table.nbytes >= _COMPRESS_FROM_BYTES else None
    options = pa.ipc.IpcWriteOptions(compression=codec, use_threads=False)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table.combine_chunks())
    return bytes(sink.getvalue())


def decode_table(payload: bytes) -> pa.Table:
    table = pa.ipc.open_stream(payload).read_all()
    table.validate(full=True)
    return table


def join_parts(parts: Sequence[bytes]) -> list[bytes]:
    """The pieces of a message that `split_parts` takes apart again."""
    return [piece for part in parts for piece in (_LENGTH.pack(len(part)), part)]


def split_parts(message: bytes) -> list[bytes]:
    parts, offset = [], 0
    while offset + _LENGTH.size <= len(message):
        start = offset + _LENGTH.size
        offset = start + _LENGTH.unpack_from(message, offset)[0]
        parts.append(message[start:offset])
    if offset != len(message):
        raise NarrowsError("A site's answer does not end where its last part does.")
    return parts
