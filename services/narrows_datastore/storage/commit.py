"""A write as its caller gives it, and as the log records it."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import pyarrow as pa
from pydantic import BaseModel

from narrows.model.batch import Batch
from narrows.model.coverage import Position
from narrows.model.schema import Identity


class Key(NamedTuple):
    """An idempotency key, with a digest of the request that carried it."""

    name: str
    digest: str


class Source(NamedTuple):
    """These rows follow the first `offset` rows of something that grows, such as a file."""

    name: str
    offset: int
    checkpoint: str


@dataclass(frozen=True)
class Write:
    batch: Batch
    identity: Identity | None = None
    """The identity that the stream must have."""
    default_identity: Identity = "append"
    key: Key | None = None
    source: Source | None = None
    any_age: bool = False
    """Take rows that retention has passed."""


class Ack(NamedTuple):
    rows: int
    position: Position
    duplicate: bool = False


class Receipt(BaseModel, frozen=True):
    """What is remembered of a key or a source. It commits with the rows."""

    kind: Literal["key", "source"]
    name: str
    seq: int
    rows: int
    digest: str
    at: float


class Header(BaseModel, frozen=True):
    """The log record's description of its rows."""

    stream: str
    identity: Identity
    tags: tuple[str, ...]
    epoch: str
    first_seq: int
    rows_per_seq: int
    """A large write takes several sequence numbers, so that it can span several partitions."""
    receipts: tuple[Receipt, ...] = ()


@dataclass(frozen=True)
class Record:
    header: Header
    table: pa.Table

    @property
    def last_seq(self) -> int:
        return self.header.first_seq + (len(self.table) - 1) // self.header.rows_per_seq

    def encode(self) -> list[bytes | memoryview]:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, self.table.schema) as writer:
            writer.write_table(self.table)
        header = self.header.model_dump_json(exclude_defaults=True).encode()
        return [len(header).to_bytes(4, "little"), header, memoryview(sink.getvalue())]

    @classmethod
    def decode(cls, record: memoryview) -> Self:
        end = 4 + int.from_bytes(record[:4], "little")
        header = Header.model_validate_json(bytes(record[4:end]))
        # The copy aligns the buffers, and lets the segment's bytes go.
        return cls(header, pa.ipc.open_stream(bytes(record[end:])).read_all())
