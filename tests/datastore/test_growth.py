"""Work on the newest rows does not follow the length of the history. It is counted, not timed."""

import pickle
import sys
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from narrows.model.batch import TIME_TYPE, Batch
from narrows.model.coverage import Coverage, Ranges, Verdict
from narrows.model.names import TIME
from narrows.runtime.settings import Settings
from narrows_datastore.fragment import Bound, Fragment
from narrows_datastore.messages import Offer, StreamAsk, Want
from narrows_datastore.query.inputs import own_input, readable
from narrows_datastore.query.offering import Counter
from narrows_datastore.query.origins import OwnAccount
from narrows_datastore.replication.exposure import Exposure
from narrows_datastore.replication.ledger import Ledger
from narrows_datastore.replication.outbox import Outbox
from narrows_datastore.replication.replica import Held
from narrows_datastore.replication.replicas import Replicas, replica_of
from narrows_datastore.storage import partition_list
from narrows_datastore.storage.commit import Write
from narrows_datastore.storage.feed import changes
from narrows_datastore.storage.partition_list import PartitionList
from narrows_datastore.storage.rollups import Entry, Recipe
from narrows_datastore.storage.sealer import Sealer
from narrows_datastore.storage.store import Store
from narrows_datastore.view import View

ORIGIN = "line", "s"
RECIPE = Recipe(width_s=60)


class Site:
    """Each commit is a partition, and a replica, of one row whose time is its number.

    Only the first and the last have files, so whatever reads another one fails.
    """

    def __init__(self, folder, partitions):
        folder.mkdir()
        self.store = store = Store(folder, Settings(site="a", data=folder, partition_rows=1))
        self.sealer, self.exposure = Sealer(store), Exposure(store)
        self.replicas = Replicas(store.catalog, store.files)
        outbox = Outbox(folder, 0)
        self.counter = Counter(store.files, Ledger(store.catalog), outbox, store.epoch, 10**9)
        self.seal(1)
        (first,), copy = self.stream.partitions, self.copy()
        more = [moved(first, seq) for seq in range(2, partitions + 1)]
        store.update("s", lambda s: replace(s.swapped((), more), seq=partitions))
        store.update("s", lambda s: replace(s, sealed_seq=partitions))
        copies = PartitionList([copy, *(moved(copy, seq) for seq in range(2, partitions + 1))])
        self.replicas.held = {ORIGIN: Held(copies)}
        store.rollups.recipes = {"s": RECIPE}
        entry = Entry(recipe=RECIPE, rollup=None)
        store.rollups._swap({one.file: entry for one in self.stream.partitions})

    @property
    def stream(self):
        return self.store.streams["s"]

    @property
    def newest(self):
        bounds = (Bound(column=TIME, low=self.stream.seq),)
        return Fragment(stream="s", columns={"v": "BIGINT"}, bounds=bounds)

    def write(self, times, **columns):
        table = pa.table({"time": pa.array(times, TIME_TYPE), "v": times, **columns})
        self.store.commit([Write(Batch("s", table, tuple(columns)), default_identity="series")])

    def seal(self, time):
        self.write([time])
        self.sealer.flush("s")

    def copy(self):
        stream, last = self.stream, self.stream.partitions[-1]
        offer = Offer(
            token="0" * 16, name="", ranges=last.ranges, runs=stream.epochs, size=0, sha256=""
        )
        made = replica_of(stream.schema, offer, self.verdict, self.store.files.read(last))
        return self.replicas.install(ORIGIN, *made)

    @property
    def verdict(self):
        return Verdict(position=self.stream.position)

    def account(self, upto, *pins):
        held = Coverage(ranges=Ranges([(1, upto)]), positions=(self.stream.position,))
        about, rollups = StreamAsk(pins=pins), self.store.rollups
        return OwnAccount(self.counter, "a", self.stream, about, [held], rollups, private=False)


def moved(partition, seq):
    contents = partition.contents.model_copy(update={"spans": ((seq, seq),)})
    ranges = Ranges([(seq, seq)])
    return partition.model_copy(update={"file": str(seq), "ranges": ranges, "contents": contents})


def one_more_partition(site):
    seq, store = site.stream.seq + 1, site.store
    site.seal(seq)
    assert not site.sealer.compact("s")
    store.rollups.prune(store.streams)
    (due,) = store.rollups.due(site.stream)
    store.rollups.install(due, Entry(recipe=RECIPE, rollup=None))
    assert store.rollups.size_of(site.stream) == 0
    assert len(changes(site.stream, store.files, site.stream.position_of(seq - 1), 10)[0]) == 1
    assert next(site.exposure.collect()).samples[0].value == seq
    assert len(own_input(site.newest, View("a", store.streams, {}, {}), store).sources) == 1

    account = site.account(1)
    assert len(account.sources(site.newest)) == 1
    assert account.answer(None).complete_until == 2
    assert site.account(seq - 1, Want()).offer_pinned(16) == 1

    site.copy()
    assert not site.replicas.compact(ORIGIN, 1)
    held = site.replicas.held[ORIGIN]
    assert (held.coverage.ranges, held.schema.name) == (((1, seq),), "s")
    assert not held.touched_by(site.verdict)
    assert len(readable(site.newest, held.live)) == 1


def lines_run(work):
    lines = 0

    def count(frame, event, argument):
        nonlocal lines
        lines += 1
        return count

    before = sys.gettrace()
    sys.settrace(count)
    try:
        work()
    finally:
        sys.settrace(before)
    return lines


def test_nothing_is_done_for_each_old_partition_when_one_more_is_sealed_read_and_copied(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(partition_list, "BLOCK_FILES", 1000)
    sizes, lines = (2100, 12_100), []
    for size in sizes:
        site = Site(tmp_path / str(size), size)
        one_more_partition(site)
        lines.append(lines_run(lambda site=site: one_more_partition(site)))
        site.store.close()
    # One loop over all of them would add a line or more for each.
    assert lines[1] - lines[0] < sizes[1] - sizes[0]


@pytest.fixture
def site(tmp_path):
    made = Site(tmp_path / "site", 1)
    made.store.settings = made.store.settings.model_copy(update={"partition_rows": 10**6})
    yield made
    made.store.close()


def test_a_history_written_one_series_at_a_time_reads_only_the_partitions_of_a_rows_tags(
    site, monkeypatch
):
    times = list(range(100, 110))
    for machine in "abcdef":
        site.write(times, machine=[machine] * 10)
        site.sealer.flush("s")
    files, read = site.store.files, set()
    monkeypatch.setattr(files, "read", lambda p, *a, _=files.read: read.add(p) or _(p, *a))
    site.write([100, 100, 105], machine=["b", "e", "z"])
    assert not site.stream.resolved(files).superseded
    # The first partition has no machine, and other times.
    assert read == {site.stream.partitions[2], site.stream.partitions[5]}


def test_queries_that_wait_share_the_unsealed_rows_and_a_worker_gets_only_those_of_its_time(site):
    for first in range(10, 100_000, 10_000):
        site.write(np.arange(first, first + 10_000))
    view = View("a", site.store.streams, {}, {})
    fragment = site.newest.model_copy(update={"bounds": (Bound(column=TIME, low=50_010),)})
    own_input(fragment, view, site.store)
    before = pa.total_allocated_bytes()
    waiting = [own_input(fragment, view, site.store) for _ in range(20)]
    assert pa.total_allocated_bytes() - before < 50_000 * 8
    (sent,) = pickle.loads(pickle.dumps(waiting[0])).sources
    assert sent.table["v"].to_pylist() == list(range(50_010, 100_010))
