"""What forwarding this site's own rows as gzipped line protocol would have cost.

New rows are counted, and priced by a sample of their stream's latest rows.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import orjson
import pyarrow as pa
from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from narrows.formats.wire.baseline import as_lines, gzipped_size
from narrows.model.coverage import Ranges
from narrows.model.gossip import GOSSIP_STREAM
from narrows.model.link import LINK_CHANGES
from narrows.model.names import SEQ, TIME
from narrows_datastore.feeds.cursors import Cursors
from narrows_datastore.storage.files import DamagedFile, Files
from narrows_datastore.storage.store import Store
from narrows_datastore.storage.stream import Stream
from narrows_datastore.storage.tables import concat, integers

ROUND_S = 10
# Many times gzip's window, so that a longer batch would compress hardly better.
_SAMPLE_BYTES = 384 * 1024
_SAMPLE_ROWS = 4096
_PROBE_ROWS = 16
_FIRST_SAMPLES_PER_ROUND = 16
_TOTAL = ""


class _Account(NamedTuple):
    seq: int = 0
    """The last commit that is in the total."""
    row_bytes: float = 0
    sample_rows: int = 0
    sample_is_full: bool = False
    rows_since_sample: int = 0

    @property
    def is_due(self) -> bool:
        return self.rows_since_sample >= self.sample_rows


class Forwarding(Collector):
    def __init__(self, store: Store) -> None:
        self._store = store
        self._cursors = Cursors(store.catalog, "forwarding/")
        self._total = float(self._cursors.get(_TOTAL) or 0)
        self._accounts = {
            key: _Account(*orjson.loads(saved))
            for key in store.streams
            if (saved := self._cursors.get(key))
        }
        self._counted_at = -math.inf

    def count(self) -> None:
        """Blocks. It works once in ROUND_S, and the metric moves only by what has been saved."""
        if abs((now := self._store.clock()) - self._counted_at) < ROUND_S:
            return
        self._counted_at = now
        with self._store.files.pinned():
            accounts, added = self._price_new_rows()
        if accounts:
            places = {key: orjson.dumps(tuple(one)).decode() for key, one in accounts.items()}
            self._cursors.save(places | {_TOTAL: str(self._total + added)})
            self._accounts |= accounts
            self._total += added

    def collect(self) -> Iterator[Metric]:
        meaning = "An estimate of this site's own rows as gzipped line protocol."
        yield CounterMetricFamily("narrows_forwarding_bytes", meaning, round(self._total))

    def _price_new_rows(self) -> tuple[dict[str, _Account], float]:
        streams, files = self._store.streams, self._store.files
        accounts, new_rows = {}, {}
        for key, stream in streams.items():
            one = self._accounts.get(key, _Account())
            if stream.seq != one.seq and key not in (LINK_CHANGES, GOSSIP_STREAM):
                new_rows[key] = _rows_after(stream, files, one.seq)
                since = one.rows_since_sample + new_rows[key]
                accounts[key] = one._replace(seq=stream.seq, rows_since_sample=since)

        due = [key for key, one in accounts.items() if one.is_due]
        due.sort(key=lambda key: -accounts[key].rows_since_sample)
        # A few rows compress badly, so a stream that has outgrown a short sample must wait for
        # another. Of the rest, one is sampled in each round.
        young = [key for key in due if not accounts[key].sample_is_full]
        settled = [key for key in due if accounts[key].sample_is_full]
        for key in young[_FIRST_SAMPLES_PER_ROUND:]:
            del accounts[key]
        for key in young[:_FIRST_SAMPLES_PER_ROUND] + settled[:1]:
            accounts[key] = accounts[key]._replace(rows_since_sample=0)
            with suppress(DamagedFile):
                accounts[key] = _sampled(streams[key], files)
        return accounts, sum(one.row_bytes * new_rows[key] for key, one in accounts.items())


def _rows_after(stream: Stream, files: Files, seq: int) -> int:
    new, rows = Ranges([(seq + 1, max(seq + 1, stream.seq))]), 0
    for partition in stream.partitions.with_commits(new):
        if partition.ranges[0][0] > seq:
            rows += partition.contents.rows
        else:
            with suppress(DamagedFile):
                rows += int((integers(files.read(partition, [SEQ]), SEQ) > seq).sum())
    for chunk in reversed(stream.head.chunks):
        older = np.searchsorted(integers(chunk.table, SEQ), seq, side="right")
        rows += len(chunk.table) - int(older)
        if older:
            break
    return rows


def _sampled(stream: Stream, files: Files) -> _Account:
    rows = _latest_rows(stream, files).drop_columns(SEQ)
    if not len(rows):
        return _Account(stream.seq)
    name, tags = stream.schema.name, [t for t in stream.schema.tags if t in rows.column_names]
    probe = rows[:: -(-len(rows) // _PROBE_ROWS)]
    line_bytes = max(1, len(as_lines(name, probe, tags)) // len(probe))
    wanted = min(_SAMPLE_ROWS, max(1, _SAMPLE_BYTES // line_bytes))
    sample = rows[-wanted:]
    size = gzipped_size(as_lines(name, sample, tags))
    return _Account(stream.seq, size / len(sample), len(sample), len(sample) == wanted)


def _latest_rows(stream: Stream, files: Files) -> pa.Table:
    """In order of arrival, which within a sealed commit is taken to be that of time."""
    last = stream.partitions[-1] if stream.partitions else None
    if last is None or stream.head.rows >= min(_SAMPLE_ROWS, last.contents.rows):
        return stream.head.table(stream.schema)[-_SAMPLE_ROWS:]
    rows = files.read(last)
    order = np.lexsort((integers(rows, TIME), integers(rows, SEQ)))
    return concat(stream.schema, [rows.take(order[-_SAMPLE_ROWS:])])
