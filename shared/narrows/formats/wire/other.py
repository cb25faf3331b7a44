"""A column of a type that has no code, such as a list or an interval, as Arrow IPC."""

import struct

import numpy as np
import pyarrow as pa

from narrows.algorithms.ipc_size import buffer_sizes
from narrows.formats.wire.framing import Reader, blob

_SLOT_BYTES = 8


def pack_other(values: pa.Array) -> bytes:
    # A copy leaves behind what lies outside a slice, so that equal rows give equal bytes.
    table, sink = pa.table({"": values.take(np.arange(len(values)))}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return blob(sink.getvalue().to_pybytes())


def read_other(reader: Reader, rows: int) -> pa.Array:
    content = reader.blob()
    try:
        if sum(buffer_sizes(content)) > len(content):
            raise ValueError("an Arrow stream in it is larger inside than out")
    except struct.error as error:
        raise ValueError("an Arrow stream in it is damaged") from error
    table = pa.ipc.open_stream(content).read_all()
    if table.shape != (rows, 1) or table[0].num_chunks > 1:
        raise ValueError("an Arrow stream in it has the wrong shape")
    table.validate(full=True)
    values = table[0].chunk(0) if rows else pa.nulls(0, table[0].type)
    # A list of NULLs has no buffer that its length would show in.
    reader.allowance.claim_bytes(_SLOT_BYTES * _slots(values))
    return values


def _slots(values: pa.Array) -> int:
    if isinstance(values, pa.StructArray | pa.UnionArray):
        inner = [values.field(number) for number in range(values.type.num_fields)]
    else:
        inner = [getattr(values, part) for part in ("values", "storage") if hasattr(values, part)]
    return len(values) + sum(map(_slots, inner))
