"""What savings are measured against: rows forwarded as gzipped line protocol."""

import zlib
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from narrows.model.names import NANOS, TIME

# The default of gzip, and so of Telegraf.
_GZIP_LEVEL = 6
_GZIP_FRAMING = 16 + zlib.MAX_WBITS


def gzipped_size(lines: bytes) -> int:
    return len(zlib.compress(lines, _GZIP_LEVEL, _GZIP_FRAMING))


def as_lines(measurement: str, table: pa.Table, tags: Sequence[str]) -> bytes:
    """`table` as line protocol in nanoseconds.

    The protocol cannot write NULL, NaN, infinity or an empty tag, so those cells are left out, and
    so is a row that has no other field.
    """
    fields = [name for name in table.column_names if name not in (TIME, NANOS, *tags)]
    if not fields or not table.num_rows:
        return b""
    series = _join(
        _escape(measurement, ", "), *(_cell(name, _tag_text(table[name])) for name in tags)
    )
    values = _join(*(_cell(name, _field_text(table[name])) for name in fields))
    nanos = table[NANOS] if NANOS in table.column_names else 0
    stamps = pc.add(pc.multiply(table[TIME].cast(pa.int64()), 1000), nanos).cast(pa.string())
    lines = _join(series, " ", pc.utf8_ltrim(values, ","), " ", stamps, "\n")
    lines = lines.filter(pc.not_equal(values, "")).cast(pa.large_string()).combine_chunks()
    whole = pa.LargeListArray.from_arrays([0, len(lines)], lines)
    return bytes(pc.binary_join(whole, pa.scalar("", pa.large_string()))[0].as_buffer())


def _join(*parts: str | pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(*parts, "", null_handling="replace")


def _cell(name: str, texts: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(f",{_escape(name, ', =')}=", texts, "")


def _escape(name: str, signs: str) -> str:
    return name.translate({ord(sign): f"\\{sign}" for sign in signs})


def _escape_all(texts: pa.ChunkedArray, signs: str) -> pa.ChunkedArray:
    for sign in signs:
        texts = pc.replace_substring(texts, sign, f"\\{sign}")
    return texts


def _tag_text(values: pa.ChunkedArray) -> pa.ChunkedArray:
    texts = values.cast(pa.string())
    return _escape_all(pc.if_else(pc.equal(texts, ""), None, texts), ", =")


def _field_text(values: pa.ChunkedArray) -> pa.ChunkedArray:
    texts = values.cast(pa.string())
    if pa.types.is_floating(values.type):
        return pc.if_else(pc.is_finite(values), texts, None)
    if pa.types.is_integer(values.type):
        suffix = "i" if pa.types.is_signed_integer(values.type) else "u"
        return pc.binary_join_element_wise(texts, suffix, "")
    if pa.types.is_boolean(values.type):
        return texts
    return pc.binary_join_element_wise('"', _escape_all(texts, '\\"'), '"', "")
