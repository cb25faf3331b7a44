"""The child's side of rows that it has lost, and that its parent holds in an archive."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import TypeAdapter

from narrows.model.batch import Batch
from narrows.model.coverage import Ranges
from narrows.model.errors import BadInput
from narrows.model.names import INTERNAL_PREFIX, SEQ, TIME, fold
from narrows_datastore.ingest import Ingest
from narrows_datastore.messages import ArchiveAnswer, ArchiveAsk, Restoration
from narrows_datastore.storage.commit import Source, Write
from narrows_datastore.storage.evolution import fit
from narrows_datastore.storage.overwrites import sealed_twins
from narrows_datastore.storage.store import Store
from narrows_datastore.storage.stream import Stream
from narrows_datastore.storage.tables import concat, in_ranges, integers, key_order, spans_of

_SOURCE = f"{INTERNAL_PREFIX} archive"
_MAX_CONTESTED_SPANS = 16
_COMMITS = TypeAdapter(dict[str, Ranges])


class SnapshotBehind(Exception):
    """An archived file has arrived since the snapshot. Take another."""


class Restorer:
    def __init__(self, store: Store, ingest: Ingest, seal_soon: Callable[[str], None]) -> None:
        self._seal_soon = seal_soon
        self._store = store
        self._ingest = ingest
        # An archive's files share no row, so what has come from one contests no other.
        self._restored = defaultdict[str, Ranges](Ranges)

    def regained(self, key: str, stream: Stream | None) -> dict[str, Ranges]:
        """By epoch, the lost commits whose rows this snapshot has got back."""
        receipt = self._store.receipts.find(key, "source", _SOURCE)
        if receipt and receipt.seq > (stream.seq if stream else 0):
            raise SnapshotBehind
        return _COMMITS.validate_json(receipt.digest) if receipt else {}

    def check(self, key: str, stream: Stream | None, ask: ArchiveAsk) -> ArchiveAnswer:
        """This may block, and the stream's files must be pinned."""
        store, seq = self._store, stream.seq if stream else 0
        answer = ArchiveAnswer(run=store.epoch, seq=seq, regained=self.regained(key, stream))
        if stream and stream.schema.identity == "series" and ask.spans:
            checked = ask.checked if ask.run == store.epoch else 0
            unchecked = Ranges([(checked + 1, seq)]) - self._restored[key]
            answer.contested = self._times(stream, unchecked, ask.spans)
        return answer

    async def restore(self, about: Restoration, rows: pa.Table) -> None:
        """Store the rows once. An error with the fact `refused` says that none was stored."""
        try:
            if not {TIME, SEQ} <= set(rows.column_names):
                raise BadInput("An archived file has no times, or no sequence numbers.")
            await self._ingest.exclusively(partial(self._commit, about, rows))
        except BadInput as error:
            raise type(error)(error.detail, refused=True) from error
        # The sender now drops its copy, and can make another only of a partition.
        self._seal_soon(fold(about.stream))

    def _commit(self, about: Restoration, rows: pa.Table) -> int:
        store, key = self._store, fold(about.stream)
        receipt, stream = store.receipts.find(key, "source", _SOURCE), store.streams.get(key)
        regained, new = self.regained(key, stream), []
        own = stream.history.by_epoch(Ranges([(1, stream.seq)])) if stream else {}
        for epoch, sent in about.commits.items():
            before = regained.get(epoch, Ranges())
            new.append(sent - before - own.get(epoch, Ranges()))
            regained[epoch] = Ranges.union([before, new[-1]])
        rows = rows.filter(in_ranges(rows, Ranges.union(new))).drop_columns([SEQ])
        if not len(rows):
            return 0
        if stream and stream.schema.identity == "series":
            with store.files.pinned():
                rows = self._below_later_writes(store.streams[key], about, rows)
        write = Write(
            Batch(about.stream, rows, about.tags),
            default_identity=about.identity,
            any_age=True,
            source=Source(
                _SOURCE, receipt.rows if receipt else 0, _COMMITS.dump_json(regained).decode()
            ),
        )
        (outcome,) = store.commit([write])
        if isinstance(outcome, BadInput):
            raise outcome
        commits = ((stream.seq if stream else 0) + 1, outcome.position.seq)
        self._restored[key] = Ranges([*self._restored[key], commits])
        return outcome.rows

    def _below_later_writes(self, stream: Stream, about: Restoration, rows: pa.Table) -> pa.Table:
        """`rows` with, in place of their own, the values written here since they were lost."""
        schema, _, rows = fit(stream.schema, stream.inexact, rows, about.tags)
        rows = rows.append_column(SEQ, pa.array(np.zeros(len(rows), np.int64)))
        files = self._store.files
        found = sealed_twins(schema, rows, stream.partitions, files)
        sealed = [files.read(p).take(found[p.file]) for p in stream.partitions.named(found)]
        here = concat(schema, [*sealed, stream.resolved(files).table])
        here = here.filter(integers(here, SEQ) > about.lost_after)
        table = concat(schema, [rows, here])
        order, starts = key_order(schema, table)
        firsts, lasts = order[starts], order[np.append(starts[1:], True)]
        twin = np.full(len(rows), -1)
        shared = (firsts < len(rows)) & (lasts >= len(rows))
        twin[firsts[shared]] = lasts[shared]
        twins, table = table.take(pa.array(twin, mask=twin < 0)), table.slice(0, len(rows))
        fields = {column.name for column in schema.columns if column.role == "field"}
        return pa.table(
            {
                name: pc.coalesce(twins[name], values) if name in fields else values
                for name, values in zip(table.column_names, table.columns, strict=True)
                if name != SEQ
            }
        )

    def _times(self, stream: Stream, commits: Ranges, within: Ranges) -> Ranges:
        files = self._store.files
        tables = [stream.resolved(files).table] + [
            files.read(partition, (SEQ, TIME))
            for partition in stream.partitions.with_commits(commits)
            if Ranges(partition.contents.spans) & within
        ]
        chosen = (t.filter(in_ranges(t, commits) & in_ranges(t, within, TIME)) for t in tables)
        times = np.concatenate([integers(table, TIME) for table in chosen])
        return Ranges(spans_of(times, _MAX_CONTESTED_SPANS, 1))
