"""An answer's rows, as the protocol's messages."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from narrows_postgres.values.binary import as_binary
from narrows_postgres.values.columns import content, joined, packed, sized
from narrows_postgres.values.text import as_text
from narrows_postgres.values.types import column_types


def data_rows(rows: pa.Table, binary: Sequence[bool]) -> bytes:
    """`binary` has the form of each column."""
    columns = zip(rows.columns, column_types(rows.schema), binary, strict=True)
    written = (
        as_binary(column.combine_chunks(), kind) if is_binary else as_text(column.combine_chunks())
        for column, kind, is_binary in columns
    )
    cells = joined(len(binary).to_bytes(2), *map(sized, written))
    sizes = np.asarray(pc.binary_length(cells)) + np.int32(4)
    return content(joined(b"D", packed(sizes), cells)).tobytes()
