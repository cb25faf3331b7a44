"""What a site and its job say through Kafka. Wire.java is the other end. Numbers are big-endian.

A message is blocks, each after its length in 4 bytes: a header in JSON, and then tables. A table
is its numbers of rows and of columns, in 4 bytes each, and then each column: a letter for its type,
a byte for each row that is 0 for NULL, and the values. Those of text are their lengths in 4 bytes
each, and then all their bytes.

A record to the job is a session in 8 bytes, a byte for its kind, and content. An opening has the
job's digest, and voids all other sessions. Parts, and a last part, join to a message under zlib.
"""

import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from narrows.model.pipelines import CHANGE
from narrows_analytics.messages import ID

_OPENING, _PART, _LAST = range(3)
_PART_BYTES = 2**19
_NUMBERS = {"b": "u1", "l": ">i8", "u": ">u8", "d": ">f8", "s": ">i4"}
_ARROW = {"b": pa.uint8(), "l": pa.int64(), "u": pa.uint64(), "d": pa.float64()}


def letter_of(kind: pa.DataType) -> str:
    return {pa.bool_(): "b", pa.uint64(): "u", pa.float64(): "d", pa.string(): "s"}.get(kind, "l")


def in_sent_order(logged: pa.Schema) -> pa.Schema:
    """An output's columns as the job sends them."""
    return pa.schema(sorted(logged, key=lambda one: (one.name == CHANGE, one.name == ID)))


def opening(session: int, digest: str) -> bytes:
    return struct.pack(">qB", session, _OPENING) + digest.encode()


def records(session: int, header: Mapping[str, Any], tables: Sequence[pa.Table]) -> list[bytes]:
    blocks = [orjson.dumps(header), *(b"".join(_written(table)) for table in tables)]
    whole = zlib.compress(b"".join(struct.pack(">i", len(one)) + one for one in blocks), 1)
    return [
        struct.pack(">qB", session, _LAST if first + _PART_BYTES >= len(whole) else _PART)
        + whole[first : first + _PART_BYTES]
        for first in range(0, len(whole), _PART_BYTES)
    ]


def opened(message: bytes) -> tuple[dict[str, Any], memoryview]:
    """Of a message from the job: its header, and its one table, if any."""
    (size,) = struct.unpack_from(">i", message)
    return orjson.loads(message[4 : 4 + size]), memoryview(message)[8 + size :]


def table_of(block: memoryview, schema: pa.Schema) -> pa.Table:
    (count, _), at, columns = struct.unpack_from(">ii", block), 8, []
    for kind in schema.types:
        letter = letter_of(kind)
        is_null = np.frombuffer(block, "u1", count, at + 1) == 0
        values = np.frombuffer(block, _NUMBERS[letter], count, at + 1 + count)
        at += 1 + count + values.nbytes
        if letter == "s":
            ends = np.cumsum(np.append(0, values), dtype=np.int32)
            texts, at = pa.py_buffer(bytes(block[at : at + ends[-1]])), at + int(ends[-1])
            column = pa.StringArray.from_buffers(count, pa.py_buffer(ends), texts)
            column.validate(full=True)
            columns.append(pc.if_else(is_null, None, column))
        else:
            native = values.astype(values.dtype.newbyteorder("="))
            columns.append(pa.array(native, mask=is_null).cast(kind))
    return pa.table(columns, schema=schema)


def _written(table: pa.Table) -> Iterator[bytes]:
    yield struct.pack(">ii", len(table), table.num_columns)
    for column in table.columns:
        letter = letter_of(column.type)
        yield letter.encode() + np.asarray(column.is_valid(), "u1").tobytes()
        if letter == "s":
            texts = column.fill_null("").combine_chunks()
            yield np.asarray(pc.binary_length(texts)).astype(_NUMBERS[letter]).tobytes()
            whole = pa.ListArray.from_arrays([0, len(texts)], texts.cast(pa.binary()))
            yield pc.binary_join(whole, b"")[0].as_py()
        else:
            values = np.asarray(column.cast(_ARROW[letter]).fill_null(0))
            yield values.astype(_NUMBERS[letter]).tobytes()
