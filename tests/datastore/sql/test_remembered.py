"""Remembered groups: what is sent is what has changed, and the parent ends up with the whole."""

import random

import pyarrow as pa
import pytest

from narrows.formats.parts import join_parts
from narrows.formats.wire import decode_table, encode_table
from narrows.model.batch import TIME_TYPE
from narrows.model.errors import NarrowsError, TooCostly
from narrows_datastore import jobs
from narrows_datastore.fragment import Fragment, State
from narrows_datastore.query.remembered import Received, Sent
from narrows_datastore.sql.worker import Worker

COLUMNS = {"time": "TIMESTAMPTZ", "m": "VARCHAR", "v": "DOUBLE"}
STATES = [State(kind=kind, arguments=("v",)) for kind in ("sum", "count", "max", "moments")]


@pytest.fixture(scope="module")
def worker():
    return Worker(2**30)


class Link:
    def __init__(self, worker, max_bytes=2**24):
        self.worker, self.sent, self.received = worker, Sent(max_bytes), Received(max_bytes, 2**30)
        pick = random.Random(1)
        self.rows = {(t, m): pick.random() for t in range(600) for m in ("a", "b", None)}

    def ask(self, low, high, *, arrives=True):
        """The keys of the groups that were sent. The parent's result is checked against Python."""
        fragment = Fragment(
            stream="s",
            columns=COLUMNS,
            filters=(f"epoch_us(time) >= {low}", f"epoch_us(time) < {high}"),
            keys=("m", "make_timestamp(epoch_us(time) // 10)"),
            grouped=True,
            states=STATES,
        )
        base = self.received.recall("plant", fragment)
        known = self.sent.recall(fragment, base.version if base else "")
        partial = self._run(fragment, known.table if known else None)
        patch = self.sent.patch(fragment, known, partial)
        if arrives:
            whole = (
                self.received.apply("plant", fragment, base, patch)
                if patch
                else decode_table(partial.payload)
            )
            self._check(whole, low, high)
        rows = decode_table(partial.payload).to_pylist() if partial.payload else []
        return {(row["k0"], row["k1"].microsecond) for row in rows}

    def _run(self, fragment, remembered):
        rows = [{"time": t, "m": m, "v": v} for (t, m), v in self.rows.items()]
        random.Random(len(rows) + self.sent.size).shuffle(rows)  # Sums round another way.
        types = pa.schema({"time": TIME_TYPE, "m": pa.string(), "v": pa.float64()})
        source = jobs.RowSource("plant", pa.Table.from_pylist(rows, types))
        return self.worker.do(jobs.RunFragment(jobs.Input(fragment, (source,)), 2**26, remembered))

    def _check(self, whole, low, high):
        groups = {}
        for (t, m), v in self.rows.items():
            if low <= t < high:
                groups.setdefault((m, t // 10), []).append(v)
        assert len(whole) == len(groups)
        for row in whole.to_pylist():
            values = groups.pop((row["k0"], row["k1"].microsecond))
            assert (row["s1"], row["s2"], row["s3"]["n"]) == (len(values), max(values), len(values))
            assert row["s0"] == pytest.approx(sum(values), rel=1e-12)


def buckets(*numbers):
    return {(m, number) for m in ("a", "b", None) for number in numbers}


def test_a_sliding_window_pays_for_its_edges_and_a_write_for_its_group(worker):
    link = Link(worker)
    assert link.ask(5, 405) == buckets(*range(41))
    assert link.ask(5, 405) == set()
    assert link.ask(15, 415) == buckets(1, 40, 41)
    link.rows[100, "a"] += 1e-9
    link.rows[200, "late"] = 1.0
    assert link.ask(15, 415) == {("a", 10), ("late", 20)}


def test_another_window_of_the_same_panel_costs_only_what_was_never_sent(worker):
    link = Link(worker)
    link.ask(0, 200)
    link.ask(400, 600)
    assert link.ask(0, 600) == buckets(*range(20, 40))
    assert link.ask(100, 300) == set()


def test_a_lost_answer_or_a_forgetful_end_changes_no_result(worker):
    link = Link(worker)
    link.ask(0, 400)
    link.ask(0, 410, arrives=False)
    assert link.ask(0, 410) == buckets(40)
    link.sent = Sent(2**24)
    assert link.ask(0, 410) == buckets(*range(41))
    link.received = Received(2**24, 2**30)
    assert link.ask(0, 410) == buckets(*range(41))


def test_random_windows_and_writes_stay_right_within_a_small_memory(worker):
    link, pick = Link(worker, max_bytes=40_000), random.Random(2)
    for _ in range(40):
        for _ in range(pick.randrange(4)):
            link.rows[pick.randrange(600), pick.choice(["a", "c", None])] = pick.random()
        link.ask(low := pick.randrange(500), low + pick.randrange(10, 400))
        assert max(link.sent.size, link.received.size) <= 40_000
    assert link.received.size


def test_a_patch_for_what_is_not_remembered_is_refused():
    patch = b"".join(join_parts([encode_table(pa.table({"": [3 * 10**12 + jobs.USED]})), b""]))
    with pytest.raises(NarrowsError, match="do not fit"):
        Received(2**20, 2**30).apply("plant", Fragment(stream="s"), None, patch)


def test_a_patch_may_unpack_to_no_more_than_a_querys_memory():
    patch = b"".join(join_parts([b"", encode_table(pa.table({"c0": [7] * 1000}))]))
    assert len(Received(2**20, 8000).apply("plant", Fragment(stream="s"), None, patch)) == 1000
    with pytest.raises(TooCostly, match="Raise query_memory_bytes"):
        Received(2**20, 7999).apply("plant", Fragment(stream="s"), None, patch)
