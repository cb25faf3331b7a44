"""The body of a native write, in any of its formats."""

import codecs
import io
import re
from collections.abc import Iterable, Sequence

import pyarrow as pa

from narrows.formats.rows.arrow_reader import read_ipc, read_parquet
from narrows.formats.rows.cells import Budget, Cells, Notes, show
from narrows.formats.rows.csv_reader import CsvReader
from narrows.formats.rows.decoder import Decoder
from narrows.formats.rows.json_reader import JsonReader
from narrows.formats.rows.options import ReadOptions
from narrows.model.batch import NANOS_TYPE, TIME_TYPE, Batch
from narrows.model.errors import BadInput, UnsupportedFormat
from narrows.model.names import NANOS, TIME, fold
from narrows.model.schema import StreamSchema

# Decoded rows may take this many times the limit on a body.
MAX_EXPANSION = 4

# The first type of each format is the one that messages name.
_MEDIA_TYPES = {
    "csv": ("text/csv", "application/csv", "text/x-csv", "text/comma-separated-values"),
    "tsv": ("text/tab-separated-values", "text/tsv"),
    "json": ("application/json", "text/json"),
    "ndjson": (
        "application/x-ndjson",
        "application/ndjson",
        "application/jsonl",
        "application/x-jsonl",
        "application/jsonlines",
        "application/x-jsonlines",
    ),
    "arrow": (
        "application/vnd.apache.arrow.stream",
        "application/vnd.apache.arrow.file",
        "application/x-arrow",
    ),
    "parquet": ("application/vnd.apache.parquet", "application/x-parquet", "application/parquet"),
}
_FORMATS = {media: name for name, types in _MEDIA_TYPES.items() for media in types}
_CHARSET = re.compile(r';\s*charset\s*=\s*"?([^";\s]+)')
_STARTS_AS_JSON = re.compile(rb'\s*+\[?\s*+\{\s*+"')
# Python's other codecs include transforms, such as zlib and punycode.
_CHARSETS = re.compile(r"utf-(8|16|32).*|ascii|iso8859-.*|cp\d+|koi8.*|gb.*|big5|euc_.*|shift_jis")


def decode_rows(
    body: bytes,
    content_type: str,
    *,
    stream: str,
    known: StreamSchema | None,
    tags: Sequence[str],
    precision: str | None,
    arrival_ns: int,
    max_bytes: int,
) -> Batch:
    """All of a body's rows, or BadInput with the `line` and `column` of a fault.

    `known` is the stream's schema so far. The batch's tags are those of its columns that `tags`
    or `known` name as tags. A body may have no rows, such as `[]` or `time,a`. Raises
    TooLarge where the rows would take more than MAX_EXPANSION times `max_bytes`.
    """
    kind, encoding = _read_content_type(content_type)
    if not body or body.isspace():
        raise BadInput("The body is empty. Send at least one row.", line=1)
    options = ReadOptions(encoding=encoding, precision=precision, is_file=False)
    budget, notes, assume_point = Budget(MAX_EXPANSION * max_bytes), Notes(), True
    reader: Iterable[Cells]
    if kind == "arrow":
        reader = read_ipc(body, budget)
    elif kind == "parquet":
        reader = read_parquet(pa.BufferReader(body), budget)
    elif kind in ("json", "ndjson"):
        as_text = {fold(name) for name in (TIME, *tags, *(known.tags if known else ()))}
        reader = JsonReader(io.BytesIO(body), options, notes, as_text, budget)
    else:
        if _STARTS_AS_JSON.match(body):
            raise BadInput("Line 1 is JSON, but Content-Type says CSV. Correct it.", line=1)
        reader = CsvReader(io.BytesIO(body), options, notes, tabs=kind == "tsv")
        assume_point = reader.separator != ";"

    chunks, rows = [], 0
    names: dict[str, None] = {}
    for cells in filter(len, reader):
        rows += len(cells)
        names.update(dict.fromkeys(cells.columns))
        budget.check_cells(rows, len(names))
        chunks.append(cells)
    if isinstance(reader, CsvReader) and not chunks and TIME not in map(fold, reader.names):
        raise BadInput(
            "Line 1 is taken as the header, and no rows follow it. Check that the body is CSV.",
            line=1,
        )
    decoder = Decoder(
        stream,
        options,
        known=known,
        tags=tags,
        time_columns=[name for name in names if fold(name) == TIME][:1],
        # The site's own nanoseconds are not worth a column.
        arrival_us=arrival_ns // 1000,
    )
    for cells in chunks:
        decoder.survey(cells)
    decoder.decide(notes, assume_point=assume_point)
    # Each chunk's text is let go as soon as it is decoded.
    chunks.reverse()
    return _join(stream, [decoder.decode(chunks.pop()) for _ in range(len(chunks))])


def _read_content_type(content_type: str) -> tuple[str, str]:
    """The format and the text encoding."""
    media = content_type.partition(";")[0].strip().lower()
    if media not in _FORMATS:
        supported = ", ".join(types[0] for types in _MEDIA_TYPES.values())
        raise UnsupportedFormat(
            f"Content-Type {show(media)} is not a format for rows. Use one of {supported}."
        )
    charset = match[1] if (match := _CHARSET.search(content_type.lower())) else "utf-8"
    try:
        encoding = codecs.lookup(charset).name
    except (LookupError, ValueError):
        encoding = ""
    if not _CHARSETS.fullmatch(encoding):
        raise UnsupportedFormat(f"The charset {show(charset)} is not supported. Send UTF-8.")
    return _FORMATS[media], encoding


def _join(stream: str, batches: Sequence[Batch]) -> Batch:
    if not batches:
        return Batch(stream, pa.table({TIME: pa.array([], TIME_TYPE)}))
    tables = [batch.table for batch in batches]
    if any(NANOS in table.schema.names for table in tables):
        zero = pa.scalar(0, NANOS_TYPE)
        tables = [
            t if NANOS in t.schema.names else t.add_column(1, NANOS, pa.repeat(zero, len(t)))
            for t in tables
        ]
    return Batch(stream, pa.concat_tables(tables), batches[0].tags)
