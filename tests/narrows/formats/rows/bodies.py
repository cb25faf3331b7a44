"""Sending a body to the decoder, and seeing the result as plain Python."""

from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from narrows.formats.bodies import decode_rows
from narrows.model.batch import column_type
from narrows.model.errors import BadInput
from narrows.model.schema import Column, StreamSchema

CSV = "text/csv"
JSON = "application/json"
NDJSON = "application/x-ndjson"
ARROW = "application/vnd.apache.arrow.stream"
PARQUET = "application/vnd.apache.parquet"
ARRIVAL_NS = 1_700_000_000_000_001_000


def decode(body, content_type=CSV, **options):
    defaults = {"known": None, "tags": (), "precision": None, "max_bytes": 64 << 20}
    content = body.encode() if isinstance(body, str) else body
    return decode_rows(
        content, content_type, stream="s", arrival_ns=ARRIVAL_NS, **defaults | options
    )


def refusal(body, content_type=CSV, **options):
    with pytest.raises(BadInput) as caught:
        decode(body, content_type, **options)
    return caught.value


def place(error):
    return error.facts.get("line"), error.facts.get("column")


def times_ns(table):
    nanos = table["_nanos"].to_pylist() if "_nanos" in table.column_names else [0] * len(table)
    return [
        us * 1000 + n
        for us, n in zip(table["time"].cast(pa.int64()).to_pylist(), nanos, strict=True)
    ]


def fields(table):
    return table.drop_columns(
        [n for n in ("time", "_nanos") if n in table.column_names]
    ).to_pydict()


def typed(batch, name):
    return column_type(batch.table[name].type), batch.table[name].to_pylist()


def ns(moment):
    aware = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return (aware - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1) * 1000


def schema(**types):
    columns = [
        Column(name=name, type="VARCHAR", role="tag")
        if kind == "tag"
        else Column(name=name, type=kind)
        for name, kind in types.items()
    ]
    return StreamSchema(name="s", identity="append", columns=tuple(columns))


def ipc(table, opener=pa.ipc.new_stream, compression=None):
    sink = pa.BufferOutputStream()
    with opener(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as out:
        out.write_table(table)
    return sink.getvalue().to_pybytes(), ARROW


def parquet(table, **options):
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd", **options)
    return sink.getvalue().to_pybytes(), PARQUET
