"""The bus's records as Kafka's record batches."""

from collections.abc import Iterator, Sequence
from typing import Any

from aiokafka.errors import CorruptRecordException
from aiokafka.partitioner import murmur2
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords

from narrows.backends.bus import MAX_RECORD_BYTES, Record

_MAX_ROUND_RECORDS = 1000
_FRAMING_BYTES = 32
"""The most that Kafka adds to a record, or to one of its headers."""


def rounds(records: Sequence[Record]) -> Iterator[Sequence[Record]]:
    """`records` in runs that each fit one request."""
    start = size = 0
    for index, record in enumerate(records):
        framed = record.size + _FRAMING_BYTES * (1 + len(record.headers))
        full = size + framed > MAX_RECORD_BYTES or index - start == _MAX_ROUND_RECORDS
        if full and index > start:
            yield records[start:index]
            start, size = index, 0
        size += framed
    if records:
        yield records[start:]


def encode(records: Sequence[Record], partitions: int) -> dict[int, bytes]:
    """A batch for each partition. A key goes where Kafka's own producer would put it."""
    keys = {record.key for record in records}
    places = {key: (murmur2(key.encode()) & 0x7FFFFFFF) % partitions for key in keys}
    return {
        partition: _batch([record for record in records if places[record.key] == partition])
        for partition in set(places.values())
    }


def decode(batches: bytes, offset: int) -> tuple[list[Record], int, int]:
    """The records from `offset` on, the offset after them, and their latest time in ms."""
    records, latest_ms = [], 0
    fetched = MemoryRecords(batches)
    while fetched.has_next():
        batch = fetched.next_batch()
        if not batch.validate_crc():
            raise CorruptRecordException
        if not batch.is_control_batch:
            for each in batch:
                latest_ms = max(latest_ms, each.timestamp)
                if each.offset >= offset:
                    records.append(_record(each))
        offset = max(offset, batch.next_offset)
    return records, offset, latest_ms


def _batch(records: Sequence[Record]) -> bytes:
    builder = DefaultRecordBatchBuilder(
        magic=2,
        compression_type=0,
        is_transactional=0,
        producer_id=-1,
        producer_epoch=-1,
        base_sequence=-1,
        batch_size=2 * MAX_RECORD_BYTES,
    )
    for offset, record in enumerate(records):
        headers = [(name, value.encode()) for name, value in record.headers.items()]
        builder.append(offset, None, record.key.encode(), record.value, headers)
    return bytes(builder.build())


def _record(fetched: Any) -> Record:
    headers = {name: _text(value) for name, value in fetched.headers}
    return Record(_text(fetched.key), fetched.value or b"", headers)


def _text(raw: bytes | None) -> str:
    """Another program may have written anything to the topic."""
    return (raw or b"").decode(errors="replace")
