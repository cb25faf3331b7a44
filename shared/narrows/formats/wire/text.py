"""Text, as its distinct values in order of appearance and an index for each row."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from narrows.formats.wire.framing import Reader, blob, varint
from narrows.formats.wire.integers import Integers, pack_integers, read_below
from narrows.formats.wire.schema import WORDS


def words_of(values: pa.Array) -> tuple[pa.Array, Integers]:
    """The same for equal text, whatever dictionary it came with. It must have no NULLs."""
    if values.type != WORDS:
        encoded = values.dictionary_encode()
        return encoded.dictionary, np.asarray(encoded.indices, np.int64)
    used = values.indices.dictionary_encode()
    words, places = words_of(values.dictionary.take(used.dictionary))
    return words, places[np.asarray(used.indices)]


def pack_text(values: pa.Array) -> bytes:
    words, indices = words_of(values)
    joined = pc.binary_join(pa.ListArray.from_arrays([0, len(words)], words), "")[0]
    lengths = np.asarray(pc.binary_length(words), np.int64)
    parts = [varint(len(words)), pack_integers(lengths), blob(bytes(joined.as_buffer()))]
    if len(words) < len(values):
        parts.append(pack_integers(indices))
    return b"".join(parts)


def read_text(reader: Reader, count: int, kind: pa.DataType) -> pa.Array:
    distinct = reader.varint(count)
    lengths, joined = read_below(reader, distinct, 2**31), reader.blob()
    if lengths.sum() != len(joined):
        raise ValueError("the lengths of its text do not add up")
    ends = pa.array(np.append(0, lengths.cumsum()), pa.int32()).buffers()[1]
    words = pa.StringArray.from_buffers(distinct, ends, pa.py_buffer(joined))
    words.validate(full=True)
    indices = read_below(reader, count, distinct) if distinct < count else np.arange(count)
    if kind == WORDS:
        return pa.DictionaryArray.from_arrays(indices.astype(np.int32), words)
    reader.allowance.claim_bytes(int(lengths[indices].sum()) - len(joined))
    return words.take(indices)
