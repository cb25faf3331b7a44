"""Deciding a group of writes: each is checked as if those before it had committed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from narrows.model.coverage import Position
from narrows.model.errors import Conflict, TooLarge
from narrows.model.firings import DEAD_LETTERS, LETTER_COLUMNS
from narrows.model.names import check_name, fold
from narrows.model.schema import StreamSchema
from narrows.runtime.settings import Settings
from narrows_datastore.storage.commit import Ack, Header, Receipt, Record, Write
from narrows_datastore.storage.evolution import fit
from narrows_datastore.storage.fence import check_age, check_not_handed
from narrows_datastore.storage.files import Files
from narrows_datastore.storage.receipts import Receipts
from narrows_datastore.storage.stream import Stream


@dataclass(frozen=True)
class Accepted:
    """A record, and its stream's schema once it has committed."""

    record: Record
    schema: StreamSchema
    inexact: frozenset[str]

    def advance(self, stream: Stream | None) -> Stream:
        first = Position(self.record.header.epoch, self.record.header.first_seq)
        stream = stream or Stream(self.schema)
        return stream.advanced(self.schema, self.inexact, first, self.record.last_seq)


class Group:
    """Changes nothing outside itself, so a group that the log refuses leaves no trace."""

    def __init__(
        self,
        settings: Settings,
        streams: Mapping[str, Stream],
        receipts: Receipts,
        epoch: str,
        now: float,
        files: Files,
        max_ages_s: Mapping[str, int],
    ) -> None:
        self._files = files
        self._max_ages_s = max_ages_s
        self._settings = settings
        self._streams = streams
        self._receipts = receipts
        self._epoch = epoch
        self._now = now
        self._new_streams = 0
        self._advanced: dict[str, Stream] = {}
        self._issued: dict[tuple[str, str, str], Receipt] = {}
        self.accepted: list[Accepted] = []

    def add(self, write: Write) -> Ack:
        """Raises BadInput, having changed nothing, where the write cannot commit."""
        batch, key = write.batch, fold(write.batch.stream)
        stream = self._advanced.get(key) or self._streams.get(key)
        if is_new := stream is None or stream.aged.is_deleted:
            schema = self._new_schema(write)
            stream = replace(stream, schema=schema) if stream else Stream(schema)
        assert stream is not None
        if write.identity not in (None, stream.schema.identity):
            raise Conflict(
                f"Stream {batch.stream!r} has the identity {stream.schema.identity!r}, set by its "
                f"first write. Write to another stream for {write.identity!r}."
            )
        if earlier := self._earlier_attempt(key, write):
            return Ack(earlier.rows, stream.position_of(earlier.seq), duplicate=True)
        self._check_source(key, write)
        schema, inexact, table = fit(stream.schema, stream.inexact, batch.table, batch.tags)
        if key == DEAD_LETTERS:
            _check_letters(schema)
        if not write.any_age:
            age_s = self._max_ages_s.get(key)
            check_age(stream, table, age_s and int((self._now - age_s) * 10**6))
            check_not_handed(stream, schema, table, self._files)

        rows_per_seq = Stream(schema).partition_rows(self._settings.partition_rows)
        last_seq = stream.seq + 1 + (len(table) - 1) // rows_per_seq
        header = Header(
            stream=schema.name,
            identity=schema.identity,
            tags=batch.tags,
            epoch=self._epoch,
            first_seq=stream.seq + 1,
            rows_per_seq=rows_per_seq,
            receipts=self._issue(key, write, last_seq),
        )
        self.accepted.append(Accepted(Record(header, table), schema, inexact))
        self._advanced[key] = self.accepted[-1].advance(stream)
        self._new_streams += is_new
        return Ack(len(table), Position(self._epoch, last_seq))

    @cached_property
    def _live_streams(self) -> int:
        return sum(not stream.aged.is_deleted for stream in self._streams.values())

    def _new_schema(self, write: Write) -> StreamSchema:
        name = check_name("stream", write.batch.stream)
        is_full = self._live_streams + self._new_streams >= self._settings.max_streams
        if is_full and fold(name) != DEAD_LETTERS:
            raise TooLarge(
                f"Stream {name!r} would be past the limit of {self._settings.max_streams} streams. "
                "Put what varies in a tag, or raise max_streams.",
                limit="streams",
            )
        return StreamSchema(name=name, identity=write.identity or write.default_identity)

    def _receipt(self, stream: str, kind: str, name: str) -> Receipt | None:
        return self._issued.get((stream, kind, name)) or self._receipts.find(stream, kind, name)

    def _earlier_attempt(self, stream: str, write: Write) -> Receipt | None:
        if write.key is None:
            return None
        receipt = self._receipt(stream, "key", write.key.name)
        window_s = self._settings.idempotency_window_s
        if receipt is None or receipt.at < self._receipts.now() - window_s:
            return None
        if receipt.digest != write.key.digest:
            raise Conflict(
                f"The Idempotency-Key {write.key.name!r} was used for a different body. "
                "Give each write a key of its own."
            )
        return receipt

    def _check_source(self, stream: str, write: Write) -> None:
        if write.source is None:
            return
        receipt = self._receipt(stream, "source", write.source.name)
        rows, checkpoint = (receipt.rows, receipt.digest) if receipt else (0, "")
        if write.source.offset != rows:
            raise Conflict(
                f"The stream has {rows} rows of this source, and the write starts after "
                f"{write.source.offset}. Continue from offset {rows}.",
                rows=rows,
                checkpoint=checkpoint,
            )

    def _issue(self, stream: str, write: Write, seq: int) -> tuple[Receipt, ...]:
        rows, now, issued = len(write.batch.table), self._receipts.now(), []
        if write.key:
            name, digest = write.key
            issued.append(Receipt(kind="key", name=name, seq=seq, rows=rows, digest=digest, at=now))
        if write.source:
            name, offset, digest = write.source
            rows += offset
            issued.append(
                Receipt(kind="source", name=name, seq=seq, rows=rows, digest=digest, at=now)
            )
        self._issued.update({(stream, r.kind, r.name): r for r in issued})
        return tuple(issued)


def _check_letters(schema: StreamSchema) -> None:
    """Every service writes these, so a stray write must not change what the stream can take."""
    kinds = ((LETTER_COLUMNS.get(one.name), one.type) for one in schema.columns)
    if schema.identity != "append" or any(wanted != found for wanted, found in kinds):
        raise Conflict(f"{DEAD_LETTERS} is the site's own. Write to another stream.")
