"""How rows cross a link, as results and as partitions. Every value keeps every bit.

docs/formats/queries.md gives the layout.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pcodec import ChunkConfig, standalone

from narrows.formats.parts import join_parts, split_parts
from narrows.model.errors import NarrowsError

_PACKED = b"P"
_CONFIG = ChunkConfig()

# A smaller table is left to the link, whose compressor remembers the last one like it.
_PACK_FROM_BYTES = 4096


def encode_table(table: pa.Table) -> bytes:
    if table.nbytes < _PACK_FROM_BYTES:
        return _arrow(table.combine_chunks(), None)
    parts = [len(table).to_bytes(8, "little"), table.schema.serialize().to_pybytes()]
    for column in table.unify_dictionaries().columns:
        parts += _pack(column.combine_chunks())
    return b"".join([_PACKED, *join_parts(parts)])


def decode_table(payload: bytes, max_cells: int | None = None) -> pa.Table:
    try:
        if not payload.startswith(_PACKED):
            return _read_arrow(payload)
        parts = iter(split_parts(payload[1:]))
        rows = int.from_bytes(next(parts), "little")
        schema = pa.ipc.read_schema(pa.py_buffer(next(parts)))
        if max_cells is not None and rows * len(schema) > max_cells:
            raise ValueError(f"it has more than {max_cells} cells")
        return _valid(pa.table([_unpack(parts, f.type, rows) for f in schema], schema=schema))
    except MemoryError:
        raise
    except (ValueError, TypeError, IndexError, RuntimeError, StopIteration, OSError) as error:
        raise NarrowsError(f"A site sent rows that cannot be read: {error!r}") from error


def _pack(values: pa.Array) -> list[bytes]:
    """Which values are NULL, and then the others in the way that suits their type."""
    kind = values.type
    nulls = _numbers(np.asarray(values.is_null())) if values.null_count else b""
    values = values.drop_null()
    if _is_number(kind):
        return [nulls, _numbers(np.asarray(values.view(_storage(kind))))]
    if pa.types.is_struct(kind):
        return [nulls, *(part for member in values.flatten() for part in _pack(member))]
    if _is_text(kind):
        if pa.types.is_dictionary(kind):
            # Only the words in use, in order of appearance, so that equal rows give equal bytes.
            indices = values.indices.dictionary_encode()
            words, indices = values.dictionary.take(indices.dictionary), indices.indices
        else:
            words, indices = (encoded := values.dictionary_encode()).dictionary, encoded.indices
        text = pc.binary_join(pa.ListArray.from_arrays([0, len(words)], words), "")[0].as_buffer()
        lengths = _numbers(np.asarray(pc.binary_length(words)))
        count = len(words).to_bytes(4, "little")
        return [
            nulls,
            _numbers(np.asarray(indices)),
            count + lengths,
            pa.compress(text, "zstd", True),
        ]
    return [nulls, _arrow(pa.table({"": values}), "zstd")]


def _unpack(parts: Iterator[bytes], kind: pa.DataType, rows: int) -> pa.Array:
    nulls = _read_numbers(part, np.int32, rows).astype(bool) if (part := next(parts)) else None
    count = rows if nulls is None else rows - int(nulls.sum())
    if _is_number(kind):
        numbers = _read_numbers(next(parts), _storage(kind).to_pandas_dtype(), count)
        values = pa.array(numbers).view(kind)
    elif pa.types.is_struct(kind):
        members = [_unpack(parts, member.type, count) for member in kind]
        values = pa.StructArray.from_arrays(members, fields=list(kind))
    elif _is_text(kind):
        indices, lengths = _read_numbers(next(parts), np.int32, count), next(parts)
        words = min(count, int.from_bytes(lengths[:4], "little"))
        ends = np.append(0, _read_numbers(lengths[4:], np.int32, words).cumsum()).astype(np.int32)
        text = pa.decompress(next(parts), int(ends[-1]), "zstd")
        dictionary = pa.StringArray.from_buffers(words, pa.py_buffer(ends), text)
        dictionary.validate(full=True)
        values = pa.DictionaryArray.from_arrays(indices, dictionary).cast(kind)
    else:
        values = _read_arrow(next(parts))[0].combine_chunks()
    return values if nulls is None else values.take(pa.array(np.cumsum(~nulls) - 1, mask=nulls))


def _is_number(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_timestamp, pa.types.is_date)
    return any(test(kind) for test in tests) and kind.bit_width >= 16


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.dictionary(pa.int32(), pa.string()))


def _storage(kind: pa.DataType) -> pa.DataType:
    return pa.type_for_alias(f"int{kind.bit_width}") if pa.types.is_temporal(kind) else kind


def _numbers(numbers: np.ndarray) -> bytes:
    numbers = numbers.astype(np.int32) if numbers.dtype == bool else numbers
    return bytes(standalone.simple_compress(numbers, _CONFIG))


def _read_numbers(content: bytes, kind: type[np.generic], count: int) -> np.ndarray:
    numbers = np.empty(count, kind)
    if standalone.simple_decompress_into(content, numbers).n_processed != count:
        raise ValueError("a column is cut short")
    return numbers


def _arrow(table: pa.Table, compression: str | None) -> bytes:
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def _read_arrow(content: bytes) -> pa.Table:
    return _valid(pa.ipc.open_stream(content).read_all())


def _valid(table: pa.Table) -> pa.Table:
    table.validate(full=True)
    return table
