"""The index of latest rows, against the latest rows worked out in plain Python."""

import random
import shutil

import pyarrow as pa
import pytest

from narrows.model.errors import Unavailable
from narrows_datastore.storage import latest, latest_index
from narrows_datastore.storage.files import DamagedFile, Files


def rows(box, *by, stream=None):
    table = box.store.latest.rows(stream or box.stream, by)
    if table is None:
        return None
    table = table.set_column(0, "time", table["time"].cast(pa.int64())).drop_columns("_seq")
    return [plain(row) for row in table.to_pylist()]


def plain(row):
    return {k: v for k, v in row.items() if v is not None and (k, v) != ("_nanos", 0)}


def latest_times(table, by):
    """For each group and column, when it last had a value."""
    times = {}
    for row in table:
        for name in row.keys() - {"_nanos"}:
            key, at = (*map(row.get, by), name), (row["time"], row.get("_nanos", 0))
            times[key] = max(times.get(key, at), at)
    return times


def settle(box):
    """Do the background work."""
    while box.store.latest.due(box.store.streams):
        box.store.latest.catch_up(box.stream)


def seal_each(box, times, tags=("m",), **columns):
    for time in times:
        box.write({"time": [time], "m": [f"m{time % 2}"], "v": [time], **columns}, tags=tags)
        box.sealer.flush("s")


def values(box, *by, **options):
    found = rows(box, *by, **options)
    return None if found is None else sorted(row["v"] for row in found)


@pytest.fixture
def reads(monkeypatch):
    """The partitions that have been read."""
    seen, read = [], Files.read
    monkeypatch.setattr(Files, "read", lambda *args: seen.append(args[1]) or read(*args))
    return seen


@pytest.mark.parametrize("identity", ["series", "append"])
@pytest.mark.parametrize("seed", range(2))
def test_every_snapshot_gets_live_rows_that_include_the_latest(
    make_box, monkeypatch, identity, seed
):
    monkeypatch.setattr(latest, "_MAX_STEP_PARTITIONS", 2)
    monkeypatch.setattr(latest, "MAX_QUERY_PARTITIONS", 100)
    pick, box = random.Random(seed), make_box(partition_rows=30)
    model, snapshots = {}, []
    groupings = [(), ("a",), ("a", "b"), ("b", "absent")]
    groupings += [("y",), ("a", "n")] if identity == "append" else []

    for step in range(32):
        size = pick.choice([1, 1, 5, 40])

        def column(*choices, kind=None, size=size):
            return pa.array([pick.choice(choices) for _ in range(size)], kind)

        times = range(step // 3 - 4, step // 3 + 2) if pick.random() < 0.9 else [-9, 10**15]
        columns = {"time": column(*times), "a": column("p", "q", None, kind=pa.string())}
        optional = {
            "x": column(1, 2, 3, None, kind=pa.int64() if step < 20 else pa.float64()),
            "y": column("on", "off", None, kind=pa.string()),
            "n": column(7, 8),
            "_nanos": column(0, 0, 7, kind=pa.int16()),
        } | ({"b": column("p", "r")} if step > 10 else {})
        columns |= {name: values for name, values in optional.items() if pick.random() < 0.5}
        box.write(columns, tags=("a", "b"), identity=identity)
        for row in map(plain, pa.table(columns).to_pylist()):
            key = tuple(map(row.get, ("time", "_nanos", "a", "b")))
            key = key if identity == "series" else len(model)
            model[key] = model.get(key, {}) | row
        snapshots.append((box.stream, list(model.values())))

        action = pick.random()
        if action < 0.5:
            box.sealer.seal("s")
        elif action < 0.6:
            box.sealer.compact("s")
        elif action < 0.7:
            box.reopen(partition_rows=30)
            snapshots = []
        elif action < 0.75:
            box.store.latest.forget()
        if pick.random() < 0.5:
            box.store.latest.catch_up(box.stream)

        for stream, live in [(box.stream, list(model.values())), *snapshots[-4::3]]:
            by = pick.choice(groupings)
            found = rows(box, *by, stream=stream)
            assert all(found.count(row) <= live.count(row) for row in found)
            assert latest_times(found, by) == latest_times(live, by)


def test_no_partition_is_read_after_a_seal_a_compaction_or_a_restart(box, reads):
    box.write({"time": [-5], "m": ["silent"], "v": [-5]}, tags=("m",))
    seal_each(box, range(8))
    assert (values(box, "m"), reads) == ([-5, 6, 7], [])
    assert box.sealer.compact("s")
    reads.clear()
    box.reopen()
    settle(box)
    assert (values(box, "m"), reads) == ([-5, 6, 7], [])


def test_a_snapshot_from_before_a_seal_does_not_see_it(box):
    seal_each(box, range(8))
    before = box.stream
    seal_each(box, [8])
    assert values(box, "m", stream=before) == [6, 7]
    seal_each(box, [9])
    assert values(box, "m", stream=before) is None


def test_a_half_built_index_hides_no_row_from_a_snapshot_before_its_overwrite(box, monkeypatch):
    monkeypatch.setattr(latest, "_MAX_STEP_PARTITIONS", 1)
    box.write({"time": [1, 2], "v": [1, 2]}, identity="series")
    box.sealer.flush("s")
    before = box.stream
    box.write({"time": [2], "v": [3]})
    box.sealer.flush("s")
    box.store.latest.forget()
    box.store.latest.catch_up(box.stream)
    assert (values(box, stream=before), values(box)) == ([2], [3])


@pytest.mark.parametrize(
    "spoil",
    [lambda _: b"", lambda c: c[: len(c) // 2], lambda c: c[:-20] + b"\xff" + c[-19:]],
    ids=["emptied", "cut", "changed"],
)
def test_a_damaged_index_is_rebuilt_while_queries_scan(box, spoil):
    seal_each(box, range(8))
    settle(box)
    for path in (box.folder / "latest").glob("*/*"):
        path.write_bytes(spoil(path.read_bytes()))
    assert values(box, "m") is None
    settle(box)
    assert values(box, "m") == [6, 7]


def test_an_index_from_a_lost_history_is_not_believed(box, make_box, tmp_path):
    seal_each(box, [0, 1])
    box.close()
    shutil.copytree(box.folder, tmp_path / "restored")
    box.reopen()
    seal_each(box, [100, 101])
    restored = make_box("restored")
    seal_each(restored, [2, 3])
    shutil.copytree(box.folder / "latest", restored.folder / "latest", dirs_exist_ok=True)
    assert values(restored, "m") == [2, 3]


def test_rows_that_a_salvage_gave_up_leave_the_index(box):
    seal_each(box, range(4))
    (box.store.files.folder / box.stream.partitions[2].file).unlink()
    box.reopen(salvage=True)
    assert values(box, "m") == [0, 3]


def test_a_damaged_partition_fails_a_build_once_and_leaves_queries_to_scan(box):
    seal_each(box, range(2))
    box.store.latest.forget()
    (box.store.files.folder / box.stream.partitions[0].file).write_bytes(b"?")
    assert values(box, "m") is None
    with pytest.raises(DamagedFile):
        settle(box)
    assert not box.store.latest.due(["s"])


def test_an_index_that_cannot_be_written_fails_no_seal(box):
    (box.folder / "latest").write_text("in the way")
    seal_each(box, range(3))
    assert values(box, "m") == [1, 2]
    with pytest.raises(Unavailable, match="Cannot write"):
        settle(box)


def test_an_index_by_a_field_is_built_after_its_first_use_and_then_kept_up(box, reads):
    seal_each(box, range(8), tags=())
    assert values(box, "m") is None
    settle(box)
    reads.clear()
    box.reopen()
    seal_each(box, [8], tags=())
    assert (values(box, "m"), reads) == ([7, 8], [])


def test_a_fifth_extra_index_waits_until_another_is_idle(box):
    seal_each(box, [0], **{name: [1] for name in "abcde"})
    assert [values(box, name) for name in "abcde"] == [[0]] * 4 + [None]
    settle(box)
    box.now += latest.IDLE_S
    assert [values(box, name) for name in "bcdea"] == [[0]] * 4 + [None]
    settle(box)
    assert len(list((box.folder / "latest").glob("*/by-*"))) == 4


@pytest.mark.parametrize(
    ("identity", "by"), [("series", "state"), ("append", "level"), ("append", "_nanos")]
)
def test_groups_that_an_index_cannot_keep_are_scanned(box, identity, by):
    box.write({"state": ["on"], "level": [0.5]}, identity=identity)
    assert rows(box, by) is None


@pytest.mark.parametrize(("limit", "most"), [("MAX_ROWS", 5), ("MAX_BYTES", 250)])
def test_past_its_limit_an_index_is_given_up_for_good(box, reads, monkeypatch, limit, most):
    monkeypatch.setattr(latest_index, limit, most)
    for time in range(10):
        seal_each(box, [time], tags=("m", "lot"), lot=[f"lot-{time}"])
    assert values(box, "m") is values(box, "lot") is None
    settle(box)
    reads.clear()
    box.reopen()
    seal_each(box, [10], tags=("m", "lot"), lot=["another"])
    assert (values(box, "m"), values(box, "lot")) == ([9, 10], None)
    settle(box)
    assert not reads
