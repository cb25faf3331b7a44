from dataclasses import dataclass

import pyarrow as pa
import pytest

from narrows.formats.line_protocol import parse, parse_lines, uniform
from narrows.model.names import fold

ARRIVAL_NS = 1_700_000_000_123_456_789


@dataclass
class Outcome:
    """A parsed body in plain Python. A row has its time in nanoseconds, and no NULL cells."""

    rows: dict
    lines: dict
    types: dict
    tags: dict
    errors: list
    refused: int


def outcome(body, precision="ns", stored=()):
    schemas = {fold(schema.name): schema for schema in stored}
    parsed = parse_lines(
        body.encode() if isinstance(body, str) else body,
        precision=precision,
        arrival_ns=ARRIVAL_NS,
        known=lambda name: schemas.get(fold(name)),
    )
    errors = [(error.line, error.column, error.message) for error in parsed.errors]
    result = Outcome({}, {}, {}, {}, errors, parsed.refused)
    for part in parsed.batches:
        stream, table = part.batch.stream, part.batch.table
        table.validate(full=True)
        assert stream not in result.rows
        assert table.schema.field(0) == pa.field("time", pa.timestamp("us", "UTC"))
        rows = table.set_column(0, "time", table["time"].cast(pa.int64())).to_pylist()
        for row in rows:
            row["time"] = row["time"] * 1000 + row.pop("_nanos", 0)
        result.rows[stream] = [{k: v for k, v in row.items() if v is not None} for row in rows]
        result.lines[stream] = part.lines.tolist()
        result.types[stream] = [(field.name, str(field.type)) for field in table.schema][1:]
        result.tags[stream] = part.batch.tags
    return result


@pytest.fixture(scope="session")
def read():
    """Parses a body as the product does."""
    return outcome


@pytest.fixture(scope="session")
def read_every_way():
    """Parses a body with each reader in turn, and checks that they agree in everything."""

    def read(body, block_bytes=200, **options):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(parse, "MIN_VECTORISED_BYTES", 2**62)
            plain = outcome(body, **options)
            patch.setattr(parse, "MIN_VECTORISED_BYTES", 0)
            patch.setattr(uniform, "_MIN_LINES", 2**62)
            assert outcome(body, **options) == plain
            patch.setattr(uniform, "_MIN_LINES", 1)
            assert outcome(body, **options) == plain
            patch.setattr(parse, "BLOCK_BYTES", block_bytes)
            assert outcome(body, **options) == plain
        return plain

    return read
