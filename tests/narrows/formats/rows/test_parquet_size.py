import io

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
        assert found.has_delta_text == ("DELTA_BYTE_ARRAY" in chunk.encodings)


def test_a_page_is_held_to_the_limit_whatever_the_footer_says():
    rows = pa.table({"word": pa.DictionaryArray.from_arrays([0], ["a", "b" * 2**24])})
    body = written(rows, compression="zstd", write_statistics=False, store_schema=False)
    size = pq.read_metadata(pa.BufferReader(body)).row_group(0).column(0).total_uncompressed_size
    understated = body.replace(varint(2 * size), b"\x82\x80\x80\0")
    assert size > 2**24 and len(understated) == len(body) and understated != body
    with pytest.raises(TooLarge):
        read(understated)


def test_statistics_that_contradict_the_schema_are_refused():
    body = written(pa.table({"n": [1, None]}), store_schema=False)
    optional, required = b"\x25\x02\x18\x01n", b"\x25\x00\x18\x01n"
    assert body.count(optional) == 1
    with pytest.raises(BadInput, match="valid Parquet"):
        read(body.replace(optional, required))
