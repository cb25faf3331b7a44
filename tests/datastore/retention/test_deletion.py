import asyncio

import pytest

from narrows.algorithms.retention import Thinning
from narrows.model.coverage import Coverage, Deletion, Ranges, Verdict
from narrows.model.errors import Conflict
from narrows_datastore.messages import Offer
from narrows_datastore.replication.replicas import Replicas, replica_of
from narrows_datastore.storage.commit import Source
from narrows_datastore.storage.feed import changes
from tests.support.ageing import START_S, at, readings

LATEST = "SELECT machine, arg_max(v, time), max(time) FROM m GROUP BY 1"


def delete(box, since_s, until_s):
    box.deleter.delete_times("m", (START_S + since_s) * 10**6, (START_S + until_s) * 10**6 - 1)
    box.oracle.run(f"DELETE FROM m WHERE time >= {at(since_s)} AND time < {at(until_s)}")


def test_a_range_goes_from_files_the_log_and_the_index_and_can_be_written_again(box):
    for part in range(8):
        box.write(readings(START_S + 100 * part, 100), seal=part < 7)
    box.check(LATEST)
    held = Coverage(ranges=Ranges([(1, 7)]), positions=(box.stream.position,))
    delete(box, 250, 900)
    assert box.stream.judge(box.store.files, held).stale == Ranges([(3, 7)])
    assert len(list(box.store.files.folder.iterdir())) == 3
    assert not list((box.folder / "wal").iterdir())
    box.check(LATEST)
    box.write(readings(START_S + 300, 10, seed=1), seal=False)
    box.reopen()
    for sql in ("FROM m", LATEST):
        assert not box.check(sql)["sources"]
    assert len(changes(box.stream, box.store.files, None, 10**6)[0]) == 3 * 260


def test_a_range_takes_whole_coarse_buckets_and_refuses_to_cut_one(box):
    box.write(readings(START_S, 1200))
    box.retain("coarsen")
    asyncio.run(box.ageing.thin(Thinning("m", 0, (START_S + 600) * 10**6), box.rules["m"]))
    with pytest.raises(Conflict, match="00:01:00Z to 2024-01-01T00:02:00Z"):
        delete(box, 90, 700)
    delete(box, 120, 707)
    box.check("SELECT date_trunc('minute', time), count(*), sum(v) FROM m GROUP BY 1")


@pytest.mark.parametrize("restarts", [False, True])
def test_a_deleted_stream_leaves_its_name_free_and_no_position_to_reissue(box, restarts):
    box.write(readings(START_S, 100), source=Source("file", 0, ""))
    last = box.write(readings(START_S + 100, 100), seal=False).position
    box.deleter.delete_stream("m")
    box.oracle.run("DELETE FROM m")
    if restarts:
        box.reopen(max_streams=1)
    assert box.store.schema("m") is None
    assert not list(box.store.files.folder.iterdir())

    rows = readings(START_S, 5).select(["time", "v"])
    assert (
        box.write(rows, identity="append", seal=False, source=Source("file", 0, "")).position.seq
        > last.seq
    )
    box.reopen()
    assert box.stream.schema.identity == "append"
    assert [column.name for column in box.stream.schema.columns] == ["v"]
    box.check("SELECT time, v FROM m")
    held = Coverage(ranges=Ranges([(1, 1)]), positions=(last,))
    assert box.stream.judge(box.store.files, held).stale == held.ranges


def test_a_query_learns_of_a_deletion_that_another_has_just_made_in_its_replica(box):
    box.write(readings(START_S, 100))
    store, stream, origin = box.store, box.stream, ("line", "m")
    offer = Offer(token="0" * 16, name="", ranges=[(1, 1)], runs=stream.epochs, size=0, sha256="")
    rows, replicas = store.files.read(stream.partitions[0]), Replicas(store.catalog, store.files)
    copied = Verdict(position=stream.position)
    replicas.install(origin, *replica_of(stream.schema, offer, copied, rows))
    seen = replicas.held[origin].live
    deletion = Deletion(2, 1, (START_S * 10**6, (START_S + 9) * 10**6))
    verdict = Verdict(position=stream.position, overwrite_version=2, deletions=(deletion,))
    assert [replicas.delete_rows(origin, seen, verdict) for _ in "ab"] == [True, True]
    (left,) = replicas.held[origin].live
    assert left.contents.rows == 270
    assert not replicas.delete_rows(origin, replicas.held[origin].live, verdict)
