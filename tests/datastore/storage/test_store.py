"""Writing: schemas, keys and sources, sealing, compaction and the change feed."""

import os
import random

import pyarrow as pa
import pytest

from narrows.model.coverage import Coverage, Position, Ranges
from narrows.model.errors import BadInput, Conflict, TooLarge, Unavailable
from narrows_datastore.storage import compaction
from narrows_datastore.storage.commit import Key, Source
from narrows_datastore.storage.compaction import choose_run

SEEDS = int(os.environ.get("STORE_SEEDS", 4))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_series_stream_is_a_dictionary_whatever_happens_to_its_files(make_box, seed):
    """So is a consumer of its feed, and so is a replica together with what it does not cover."""
    pick, box = random.Random(seed), make_box(partition_rows=30)
    model, consumer, position = {}, {}, None
    copied, coverage = [], Coverage()

    def by_key(rows):
        keyed = {(r["time"], r.get("_nanos", 0), r.get("a"), r.get("b")): r for r in rows}
        assert len(keyed) == len(rows)
        return {key: {n: r[n] for n in "xy" if n in r} for key, r in keyed.items()}

    for step in range(60):
        size = pick.choice([1, 1, 5, 40])

        def column(*choices, kind=None, size=size):
            return pa.array([pick.choice(choices) for _ in range(size)], kind)

        columns = {
            "time": column(*range(step // 2, step // 2 + 8)),
            "a": column("p", "q", None, kind=pa.string()),
        }
        optional = {
            "b": column("p", "r"),
            "x": column(1, 2, None, kind=pa.int64() if step < 30 else pa.float64()),
            "y": column("on", "off"),
            "_nanos": column(0, 0, 7, kind=pa.int16()),
        }
        columns |= {name: values for name, values in optional.items() if pick.random() < 0.5}
        box.write(columns, tags=("a", "b"), identity="series")
        for row in pa.table(columns).to_pylist():
            ((key, fields),) = by_key([{k: v for k, v in row.items() if v is not None}]).items()
            model[key] = model.get(key, {}) | fields

        action = pick.random()
        if action < 0.4:
            box.sealer.seal("s")
        elif action < 0.5:
            box.sealer.compact("s")
        elif action < 0.6:
            box.reopen(partition_rows=30)
        rows, _ = box.feed()
        assert by_key(rows) == model

        page, position = box.feed(position, pick.choice([3, 100]))
        consumer |= by_key(page)

        verdict = box.stream.judge(box.store.files, coverage)
        held = verdict.vouched(coverage).ranges
        copied = [row for row in copied if Ranges([(row["_seq"],) * 2]) & held]
        assert by_key(copied + [r for r in rows if Ranges([(r["_seq"],) * 2]) - held]) == model
        if box.stream.partitions:
            new = pick.choice(box.stream.partitions).ranges - held
            copied += [row for row in rows if Ranges([(row["_seq"],) * 2]) & new]
            version = verdict.overwrite_version
            coverage = Coverage(
                ranges=Ranges(held + new), positions=(verdict.position,), overwrite_version=version
            )

    assert consumer | by_key(box.feed(position)[0]) == model
    box.sealer.flush("s")
    assert by_key([row for file in box.rows_in_files() for row in file]) == model


def test_an_append_stream_keeps_equal_rows(box):
    box.write({"v": [1, 1]})
    box.sealer.flush("s")
    box.write({"v": [1]})
    assert box.values() == [1, 1, 1]


def test_a_retry_leaves_sealed_rows_and_their_replicas_alone(box):
    rows = {"time": [1, 2], "v": [float("nan"), 0.0]}
    box.write(rows, identity="series")
    box.sealer.flush("s")
    before = box.stream.partitions
    coverage = Coverage(ranges=Ranges([(1, 1)]), positions=(box.stream.position,))
    box.write(rows)
    box.sealer.flush("s")
    assert box.stream.partitions == before
    assert not box.stream.judge(box.store.files, coverage).stale
    box.write({"time": [2], "v": [-0.0]})
    assert box.stream.judge(box.store.files, coverage).stale == ((1, 1),)


def test_changing_a_row_again_does_not_invalidate_the_copy_made_without_it(box):
    box.write({"time": [1, 2], "v": [1, 1]}, identity="series")
    box.sealer.flush("s")
    position = box.write({"time": [2], "v": [2]}).position
    coverage = Coverage(ranges=Ranges([(1, 1)]), positions=(position,), overwrite_version=2)
    box.write({"time": [2], "v": [3]})
    assert not box.stream.judge(box.store.files, coverage).stale
    box.sealer.flush("s")
    assert not box.stream.judge(box.store.files, coverage).stale


def test_a_wide_row_does_not_widen_the_others_in_memory(box):
    box.write({f"c{number}": [1.0] for number in range(900)})
    box.write({"v": range(10_000)})
    assert box.stream.resolved(box.store.files).table.get_total_buffer_size() < 1_000_000


def test_partitions_are_sorted_and_a_wrong_clock_gets_a_span_of_its_own(box):
    box.write({"time": [5, 4 * 10**15, 3, 4], "m": ["b", "a", "b", "a"]}, tags=("m",))
    box.sealer.flush("s")
    (rows,) = box.rows_in_files()
    assert [(r["m"], r["time"]) for r in rows] == [("a", 4), ("a", 4 * 10**15), ("b", 3), ("b", 5)]
    assert box.stream.partitions[0].contents.spans == ((3, 5), (4 * 10**15, 4 * 10**15))


def test_a_large_write_spans_partitions_and_is_recovered_half_sealed(make_box):
    box = make_box(partition_rows=10)
    box.write({"time": range(25), "v": range(25)})
    box.sealer.seal("s")
    box.reopen(partition_rows=10)
    assert box.values() == list(range(25))
    box.sealer.flush("s")
    assert [len(rows) for rows in box.rows_in_files()] == [10, 10, 5]
    assert not list((box.folder / "wal").iterdir())


def test_many_small_writes_share_chunks(box):
    for number in range(200):
        box.write({"v": [number], f"extra{number % 3}": ["x"]})
    assert len(box.stream.head.chunks) < 32
    assert box.values() == list(range(200))


def test_compaction_keeps_positions_and_spares_a_snapshot(box):
    for number in range(5):
        box.write({"v": [number]})
        box.sealer.flush("s")
    before, files = box.feed(), box.store.files
    with files.pinned():
        snapshot = box.stream
        assert box.sealer.compact("s")
        files.delete_retired()
        assert [len(files.read(partition)) for partition in snapshot.partitions] == [1] * 5
    files.delete_retired()
    assert box.feed() == before
    assert len(list(files.folder.iterdir())) == 1


def test_long_rows_are_not_merged_past_the_memory_limit(box, monkeypatch):
    monkeypatch.setattr(compaction, "MAX_DECODED_BYTES", 30_000)
    for _ in range(4):
        box.write({"v": ["x" * 10_000]})
        box.sealer.flush("s")
    assert not box.sealer.compact("s")


def test_compaction_rewrites_each_row_only_a_few_times():
    sizes, rewritten = [], 0
    for _ in range(4096):
        sizes.append(1)
        while run := choose_run(sizes, 1024):
            rewritten += sum(sizes[run])
            sizes[run] = [sum(sizes[run])]
    assert max(sizes) <= 1024
    assert len(sizes) < 30
    assert rewritten <= 4096 * 10


class TestSchema:
    def test_case_does_not_make_another_stream_or_column(self, box):
        box.write({"Temp": [1]})
        box.write({"TEMP": [2]}, stream="S")
        assert box.values("Temp") == [1, 2]

    def test_integers_widen(self, box):
        for value in (1, 1.5, 2):
            box.write({"v": [value]})
        assert box.values() == [1, 1.5, 2]
        assert box.stream.schema.column("v").type == "DOUBLE"

    @pytest.mark.parametrize(
        ("first", "then"),
        [
            ([1], ["a"]),
            ([True], [1]),
            ([2**53 + 1], [0.5]),
            ([0.5], [2**53 + 1]),
            ([0.5], [2**63 - 1]),
            ([2**53 + 1], [2.0**63]),
            ([-1], pa.array([2**63], pa.uint64())),
            (pa.array([1], pa.uint64()), [-1]),
        ],
    )
    def test_a_lossy_change_is_refused_by_name_and_leaves_no_trace(self, box, first, then):
        box.write({"v": first})
        box.sealer.flush("s")
        box.reopen()
        before = box.stream
        with pytest.raises(Conflict, match="'v'"):
            box.write({"new": [1], "v": then})
        assert box.stream is before

    def test_a_field_cannot_become_a_tag(self, box):
        box.write({"m": ["a"]}, identity="series")
        with pytest.raises(Conflict, match=r"'m'.*tag"):
            box.write({"m": ["a"]}, tags=("m",))

    def test_the_first_write_sets_the_identity(self, box):
        box.write({"v": [1]})
        with pytest.raises(Conflict, match="'append'"):
            box.write({"v": [1]}, identity="series")

    def test_limits(self, make_box):
        box = make_box(max_streams=2)
        box.write({f"c{number}": [1] for number in range(1000)})
        with pytest.raises(TooLarge, match="1000"):
            box.write({"one_more": [1]})
        outcomes = box.store.commit([box.request({"v": [1]}, stream=name) for name in "aab"])
        assert [isinstance(one, TooLarge) for one in outcomes] == [False, False, True]


class TestReceipts:
    @pytest.mark.parametrize("seal", [False, True])
    def test_a_key_commits_with_its_rows(self, box, seal):
        first = box.write({"v": [1, 2]}, key=Key("k", "body"))
        if seal:
            box.sealer.flush("s")
        box.reopen()
        assert box.write({"v": [1, 2]}, key=Key("k", "body")) == first._replace(duplicate=True)
        with pytest.raises(Conflict, match="different body"):
            box.write({"v": [3]}, key=Key("k", "other"))
        assert box.values() == [1, 2]

    def test_a_retry_in_the_same_group_is_stored_once(self, box):
        write = box.request({"v": [1]}, key=Key("k", "body"))
        assert [ack.duplicate for ack in box.store.commit([write, write])] == [False, True]
        assert box.values() == [1]

    @pytest.mark.parametrize("seal", [False, True])
    @pytest.mark.parametrize("restart", [False, True])
    def test_a_key_outlasts_a_jump_of_the_clock(self, box, seal, restart):
        box.write({"v": [1]}, key=Key("k", ""))
        if seal:
            box.sealer.flush("s")
        box.now += 400 * 86_400
        if restart:
            box.reopen()
        box.write({"v": [2]}, key=Key("later", ""))
        box.sealer.flush("s")
        assert box.write({"v": [1]}, key=Key("k", "")).duplicate
        assert box.values() == [1, 2]

    def test_a_key_ages_over_several_runs(self, box):
        box.write({"v": [1]}, key=Key("k", ""))
        for is_remembered in (True, False):
            box.running_s += 50_000
            box.write({"v": [2]})
            box.sealer.flush("s")
            box.reopen()
            assert box.write({"v": [1]}, key=Key("k", "")).duplicate == is_remembered

    def test_a_key_expires_and_a_source_does_not(self, box):
        box.write({"v": [1]}, key=Key("k", ""), source=Source("file", 0, "one"))
        box.sealer.flush("s")
        box.running_s += 86_401
        box.write({"v": [2]})
        box.sealer.flush("s")
        assert box.store.catalog.rows("SELECT kind FROM receipts") == [("source",)]
        assert not box.write({"v": [1]}, key=Key("k", "")).duplicate
        with pytest.raises(Conflict) as refusal:
            box.write({"v": [1]}, source=Source("file", 0, "one"))
        assert refusal.value.facts == {"rows": 1, "checkpoint": "one"}
        assert box.write({"v": [3]}, source=Source("file", 1, "two")).rows == 1


class TestFeed:
    def test_a_page_ends_with_a_whole_commit(self, box):
        box.write({"v": [1, 2, 3]})
        box.write({"v": [4]})
        rows, position = box.feed(limit=2)
        assert [row["v"] for row in rows] == [1, 2, 3]
        rows, position = box.feed(position)
        assert [row["v"] for row in rows] == [4]
        assert box.feed(position) == ([], position)

    def test_an_overwritten_row_comes_again_whole(self, box):
        box.write({"v": [1], "w": [1]}, identity="series")
        box.sealer.flush("s")
        _, position = box.feed()
        box.write({"w": [2]})
        assert box.feed(position)[0] == [{"time": 0, "_seq": 2, "v": 1, "w": 2}]

    def test_a_foreign_position_is_refused(self, box):
        box.write({"v": [1]})
        with pytest.raises(Conflict, match="restored"):
            box.feed(Position("other", 1))
        with pytest.raises(BadInput, match="not a position"):
            Position.parse("7")


def test_a_nearly_full_disk_refuses_writes_and_loses_nothing(box):
    box.write({"v": [1]})
    box.reopen(min_free_bytes="1EB")
    with pytest.raises(Unavailable, match="min_free_bytes"):
        box.write({"v": [2]})
    assert box.values() == [1]
