import io
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from narrows.formats.bodies import decode_rows
from narrows.formats.rows.parquet_size import column_chunks
from narrows.formats.wire.framing import varint
from narrows.model.errors import BadInput, TooLarge

ROWS = pa.table({"n": [*range(3000), None], "word": [f"word {n % 70}" for n in range(3001)]})
DELTAS = {"use_dictionary": False, "column_encoding": {"word": "DELTA_BYTE_ARRAY"}}


def written(rows, **options):
    pq.write_table(rows, file := io.BytesIO(), **options)
    return file.getvalue()


def read(body):
    options = {"known": None, "tags": [], "precision": None, "arrival_ns": 0, "max_bytes": 2**16}
    return decode_rows(body, "application/vnd.apache.parquet", stream="s", **options)


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("options", [{}, DELTAS, {"write_page_checksum": True}])
def test_the_pages_of_a_sound_file_add_up_to_what_its_footer_says(version, options):
    body = written(ROWS, row_group_size=2000, data_page_version=version, **options)
    footer = pq.read_metadata(pa.BufferReader(body))
    stated = [footer.row_group(group).column(n) for group in range(2) for n in range(2)]
    for found, chunk in zip(column_chunks(body), stated, strict=True):
        # The footer counts the pages' headers too.
        assert 0 < chunk.total_uncompressed_size - found.size < 200
        assert bool(found.delta_text) == ("DELTA_BYTE_ARRAY" in chunk.encodings)


def test_a_page_is_held_to_the_limit_whatever_the_footer_says():
    rows = pa.table({"word": pa.DictionaryArray.from_arrays([0], ["a", "b" * 2**24])})
    body = written(rows, compression="zstd", write_statistics=False, store_schema=False)
    size = pq.read_metadata(pa.BufferReader(body)).row_group(0).column(0).total_uncompressed_size
    understated = body.replace(varint(2 * size), b"\x82\x80\x80\0")
    assert size > 2**24 and len(understated) == len(body) and understated != body
    with pytest.raises(TooLarge):
        read(understated)


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("codec", ["none", "snappy", "gzip", "brotli", "zstd", "lz4"])
@pytest.mark.parametrize("coding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_text_in_deltas_is_read(version, codec, coding):
    words = [f"word {n * n % 970}" for n in range(700)]
    gappy = [None if n % 7 == 0 or n > 300 else word for n, word in enumerate(words)]
    schema = pa.schema([pa.field("full", pa.string(), nullable=False), ("gappy", pa.string())])
    options = {"use_dictionary": False, "column_encoding": coding, "max_rows_per_page": 300}
    body = written(
        pa.table([words, gappy], schema=schema),
        data_page_version=version,
        compression=codec,
        **options,
    )
    assert read(body).table.select(["full", "gappy"]).to_pydict() == {"full": words, "gappy": gappy}


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize(
    ("coding", "run"),
    [("DELTA_LENGTH_BYTE_ARRAY", 0), ("DELTA_BYTE_ARRAY", 0), ("DELTA_BYTE_ARRAY", 1)],
)
def test_a_few_bytes_cannot_claim_millions_of_lengths(version, coding, run):
    options = {"use_dictionary": False, "column_encoding": coding, "compression": "none"}
    rows = pa.table({"word": ["a" * 20, "ab" * 15, "abc" * 9]})
    body = written(rows, data_page_version=version, **options)
    at = [found.start() for found in re.finditer(rb"\x80\x01\x04\x03", body)][run]
    claim = b"".join(map(varint, (2**24, 1, 2**24, 0, 0, 0)))
    with pytest.raises(BadInput, match="more values than there are rows"):
        read(body[:at] + claim + body[at + len(claim) :])


def test_statistics_that_contradict_the_schema_are_refused():
    body = written(pa.table({"n": [1, None]}), store_schema=False)
    optional, required = b"\x25\x02\x18\x01n", b"\x25\x00\x18\x01n"
    assert body.count(optional) == 1
    with pytest.raises(BadInput, match="valid Parquet"):
        read(body.replace(optional, required))
