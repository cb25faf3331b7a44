"""How many lengths the delta-coded text of a Parquet column claims to have.

Arrow makes room for all of a page's lengths, and decodes them, before it reads the first value.
A few bytes can claim two billion.
"""

from collections.abc import Iterator

import pyarrow as pa

from narrows.formats.rows.parquet_size import Chunk, DeltaPage
from narrows.formats.wire import Allowance
from narrows.formats.wire.framing import Reader

_CODECS = {1: "snappy", 2: "gzip", 4: "brotli", 6: "zstd", 7: "lz4_raw"}
_LEAST_BLOCK, _LEAST_MINIBLOCK = 128, 32
_HEADER_LIMITS = (2**32 - 1,) * 3 + (2**64 - 1,)


def check_lengths(body: bytes, chunk: Chunk, *, optional: bool) -> None:
    """Raises ValueError if they outnumber its rows. It decompresses those pages."""
    claimed = [0, 0]
    for page in chunk.delta_text:
        values = _values(body, chunk.codec, page, optional)
        for run, count in zip(range(1 + page.has_prefixes), _counts(values), strict=False):
            claimed[run] += count
            if claimed[run] > chunk.rows:
                raise ValueError("a column has more values than there are rows")


def _values(body: bytes, codec: int, page: DeltaPage, optional: bool) -> Reader:
    content = body[page.start : page.start + page.packed]
    if codec and page.is_compressed and page.unpacked:
        if codec not in _CODECS:
            raise ValueError("its compression is obsolete")
        content = pa.decompress(content, page.unpacked, _CODECS[codec], asbytes=True)
    values = Reader(content, Allowance(0))
    if optional and page.level_bytes is None:
        values.take(int.from_bytes(values.take(4), "little"))
    elif optional and page.level_bytes:
        values.take(page.level_bytes)
    return values


def _counts(values: Reader) -> Iterator[int]:
    """Of each run of packed deltas, before it is passed over. A page of NULLs may have none."""
    while values.rest:
        block, miniblocks, count, _ = (values.varint(most) for most in _HEADER_LIMITS)
        yield count
        each = block // max(1, miniblocks)
        if not each or block % _LEAST_BLOCK or each % _LEAST_MINIBLOCK:
            raise ValueError("a block of deltas has an impossible size")
        for left in range(count - 1, 0, -block):
            values.varint()
            widths = values.take(miniblocks)[: -(-left // each)]
            values.take(sum(widths) * each // 8)
