"""Crashes at every step, damaged files, failing disks and restored folders."""

import errno
import os
import shutil

import pyarrow.parquet as pq
import pytest

from narrows.model.coverage import Coverage, Ranges
from narrows.model.errors import NarrowsError, Unavailable
from narrows_datastore.storage import wal
from narrows_datastore.storage.files import DamagedFile


def segment(box):
    (path,) = (box.folder / "wal").glob("*.wal")
    return path


def test_a_crash_at_any_step_keeps_exactly_the_acknowledged_rows(make_box, monkeypatch, tmp_path):
    """The folder is copied before each sync, rename, deletion and change shown to readers."""
    box, acknowledged, crashes = make_box(), {}, []

    def crashing_before(owner, name):
        real = getattr(owner, name)

        def step(*arguments, **options):
            shutil.copytree(box.folder, tmp_path / f"crash{len(crashes)}")
            crashes.append((dict(acknowledged), acknowledged | writing))
            return real(*arguments, **options)

        monkeypatch.setattr(owner, name, step)

    for owner, name in ((os, "fsync"), (os, "replace"), (os, "unlink"), (box.store, "update")):
        crashing_before(owner, name)
    for turn in range(5):
        writing = {turn * 2: turn, turn * 2 + 1: turn} | ({1: 99} if turn == 3 else {})
        box.write({"time": list(writing), "v": list(writing.values())}, identity="series")
        acknowledged |= writing
        box.sealer.flush("s")
    assert box.sealer.compact("s")
    box.store.files.delete_retired()
    monkeypatch.undo()

    assert len(crashes) > 30
    for number, allowed in enumerate(crashes):
        recovered = make_box(f"crash{number}")
        rows = sorted(zip(recovered.values("time"), recovered.values(), strict=True))
        assert rows in [sorted(one.items()) for one in allowed], number
        listed = [p.file for s in recovered.store.streams.values() for p in s.partitions]
        assert sorted(path.name for path in recovered.store.files.folder.iterdir()) == sorted(
            listed
        )


def test_a_write_is_synced_before_it_is_acknowledged_with_one_sync_for_a_group(box, monkeypatch):
    box.write({"v": [0]})
    synced = []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd).st_size, box.values())))
    box.store.commit([box.request({"v": [number]}) for number in (1, 2, 3)])
    assert synced == [(segment(box).stat().st_size, [0])]


@pytest.mark.parametrize("tail", ["cut", "cut in its header", "zeroed", "garbled"])
def test_a_torn_last_write_is_dropped_whole(box, tail):
    box.write({"v": [1]})
    sound = segment(box).read_bytes()
    box.write({"v": [2, 3]})
    last = segment(box).read_bytes()[len(sound) :]
    torn = {"cut": last[:-1], "cut in its header": last[:5], "zeroed": bytes(len(last))}
    segment(box).write_bytes(sound + torn.get(tail, last[:40] + b"?" + last[41:]))
    box.reopen()
    box.write({"v": [4]})
    box.reopen()
    assert box.values() == [1, 4]
    assert list((box.folder / "wal").glob("*.torn"))


def test_damage_before_the_end_stops_the_start_unless_salvaged(box):
    for value in (1, 2, 3):
        box.write({"v": [value]})
    content = bytearray(segment(box).read_bytes())
    content[len(content) // 2] ^= 1
    segment(box).write_bytes(content)
    with pytest.raises(wal.DamagedLog, match=f"at byte {len(content) // 3}.*salvage"):
        box.reopen()
    box.reopen(salvage=True)
    assert box.values() == [1, 3]
    assert segment(box).with_suffix(".damaged").read_bytes() == content


def test_a_write_that_the_disk_refuses_is_not_recovered(box, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    box.write({"v": [1]})
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(Unavailable, match="No space"):
            box.write({"v": [2], "new": [2]})
        with pytest.raises(Unavailable, match="No space"):
            box.sealer.flush("s")
    box.write({"v": [3]})
    box.reopen()
    assert box.values() == [1, 3]
    assert box.stream.schema.column("new") is None


def test_a_quiet_stream_does_not_let_the_log_grow_for_ever(box, monkeypatch):
    monkeypatch.setattr(wal, "SEGMENT_BYTES", 1)
    box.write({"v": [1]})
    for _ in range(40):
        box.write({"v": [1]}, stream="busy")
        for key in ["busy", *box.sealer.due()]:
            box.sealer.seal(key)
        assert len(list((box.folder / "wal").iterdir())) <= 17
    box.reopen()
    assert box.values() == [1]


def test_a_restored_folder_never_reissues_a_position(make_box, tmp_path):
    box = make_box()
    shared = box.write({"v": [1]}).position
    shutil.copytree(box.folder, tmp_path / "restored")
    lost = box.write({"v": [2]}).position

    restored = make_box("restored")
    again = restored.write({"v": [3]}).position
    assert again.seq == lost.seq
    assert again != lost
    for position, vouched in ((shared, True), (lost, False)):
        coverage = Coverage(ranges=Ranges([(1, position.seq)]), positions=(position,))
        assert bool(restored.stream.judge(restored.store.files, coverage).position) == vouched


def test_a_damaged_partition_is_named_and_never_compacted_away(box):
    for number in range(4):
        box.write({"v": range(number, 500 + number)})
        box.sealer.flush("s")
    path = box.store.files.folder / box.stream.partitions[1].file
    content = bytearray(path.read_bytes())
    content[70] ^= 1
    path.write_bytes(content)
    with pytest.raises(DamagedFile, match=path.name):
        box.sealer.compact("s")
    assert len(box.stream.partitions) == 4


@pytest.mark.parametrize("loss", ["deleted", "emptied"])
def test_partitions_are_not_swept_away_with_a_lost_catalog(box, loss):
    box.write({"v": [1]})
    box.sealer.flush("s")
    box.close()
    catalog = box.folder / "catalog.sqlite"
    catalog.unlink() if loss == "deleted" else catalog.write_bytes(b"")
    for _ in range(2):
        with pytest.raises(NarrowsError, match="Restore"):
            box.reopen()
    assert len(list((box.folder / "partitions").iterdir())) == 1


def test_an_older_catalog_does_not_sweep_newer_partitions_away(box):
    catalog = box.folder / "catalog.sqlite"
    for number in range(6):
        box.write({"v": [number]})
        box.sealer.flush("s")
        if number == 2:
            box.reopen()
            older = catalog.read_bytes()
    assert box.sealer.compact("s")
    box.store.files.delete_retired()
    box.close()
    (merged,) = (box.folder / "partitions").iterdir()
    catalog.write_bytes(older)
    with pytest.raises(NarrowsError, match=r"3 partitions .* salvage"):
        box.reopen()
    assert merged.exists()
    box.reopen(salvage=True)
    assert pq.read_table(box.folder / "unlisted" / merged.name)["v"].to_pylist() == list(range(6))


def test_a_missing_segment_is_noticed(box):
    for value in range(3):
        box.write({"v": [value]})
        box.reopen()
    sorted((box.folder / "wal").iterdir())[1].unlink()
    with pytest.raises(wal.DamagedLog, match="commits 2 to 2 of stream 's'"):
        box.reopen()
    box.reopen(salvage=True)
    assert box.values() == [0, 2]


def test_a_stream_that_is_not_sealed_keeps_only_its_own_segments(box, monkeypatch):
    monkeypatch.setattr(wal, "SEGMENT_BYTES", 1)
    box.write({"v": [1]})
    for _ in range(5):
        box.write({"v": [1]}, stream="busy")
        box.sealer.seal("busy")
    assert segment(box).name == "000000000001.wal"
    box.reopen()
    assert box.values() == [1]
