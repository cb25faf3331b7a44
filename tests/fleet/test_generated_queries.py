"""Generated queries over real sites equal one DuckDB: before, during and after replication."""

import os
import shutil
import threading

import pytest

from narrows_loadgen.wire import Wire
from tests.support.generated import Queries, Rows, as_table
from tests.support.live import copy_up, eventually, metric, replicas, set_policy, write_table
from tests.support.live import run as command
from tests.support.oracle import TAGS, Oracle

RAW = "SELECT * FROM readings UNION ALL BY NAME SELECT * FROM events"
SEEDS = int(os.environ.get("FLEET_SEEDS", "1"))


class Run:
    def __init__(self, cloud, writers, seed):
        self.cloud, self.writers = cloud, writers
        self.rows, self.queries, self.oracle = Rows(seed), Queries(seed), Oracle()

    def write(self, *, flush, size=50):
        for site in self.writers:
            for stream, identity in (("readings", "series"), ("events", "append")):
                batch = self.rows.batch(site.name, stream, size)
                write_table(site, stream, as_table(site.name, batch), identity=identity, tags=TAGS)
                self.oracle.write(site.name, stream, batch)
            if flush:
                site.client.flush()

    def check(self, count):
        """Columns are in order of their first appearance in the fleet, so `*` is not compared."""
        for _ in range(count * SEEDS):
            sql = self.queries.next()
            self.oracle.check(sql, self.cloud.client.query(sql))
        columns = "time, machine, line, id, v, n, w, ok, note, _site"
        sql = f"SELECT {columns} FROM readings UNION ALL SELECT {columns} FROM events"
        self.oracle.check(sql, self.cloud.client.query(sql))

    def all_copied(self):
        sealed = [
            p for site in self.writers for p in site.client.partitions() if site is not self.cloud
        ]
        held = {
            (p["site"], p["stream"], seq)
            for p in self.cloud.client.partitions()
            if p["replica"]
            for first, last in p["seq"]
            for seq in range(first, last + 1)
        }
        return all((p["site"], p["stream"], p["seq"][0][1]) in held for p in sealed)


@pytest.mark.parametrize("split", [False, True], ids=["one process", "separate processes"])
def test_before_during_and_after_replication(fleet, split):
    cloud = fleet.start("cloud", split=split, replication="ship-only")
    wire = Wire(cloud)
    plants = [
        fleet.start(name, parent=parent, split=split, partition_rows=400, wait=False)
        for name, parent in (("plant-a", wire), ("plant-b", cloud), ("plant-empty", cloud))
    ]
    fleet.wait()
    run = Run(cloud, [cloud, *plants[:2]], seed=split)

    for flush in (False, True, True):
        run.write(flush=flush)
        run.check(5)
    assert not replicas(cloud)

    # Queries themselves set off the copies, while compaction and overwrites replace partitions.
    set_policy(cloud, "ski-rental")
    for turn in range(6):
        run.write(flush=turn % 3 != 1)
        run.check(5)
    assert replicas(cloud)
    eventually(
        lambda: metric(plants[0], 'narrows_maintenance_steps_total{outcome="done",step="comp')
    )

    # Now they are copied in the background, with one transfer held up until queries are under way.
    run.write(flush=True, size=300)
    wire.stall_after(3000)
    set_policy(cloud, "replicate-all")
    assert wire.stalled.wait(60)
    mend = threading.Timer(0.5, wire.mend)
    mend.start()
    run.check(5)
    mend.join()
    for _ in range(3):
        run.write(flush=True)
        run.check(3)

    eventually(run.all_copied)
    run.check(10)
    assert cloud.client.query(RAW)["stats"]["link_bytes"] < 2000

    for site in (cloud, plants[0]):
        site.kill()
    for site in (cloud, plants[0]):
        site.restart()
    run.write(flush=False)
    run.check(5)


def test_over_four_tiers(fleet):
    cloud = fleet.start("cloud")
    region = fleet.start("plant-empty", parent=cloud)
    plant = fleet.start("plant-a", parent=region, split=True, partition_rows=400)
    line = fleet.start("plant-b", parent=plant, partition_rows=400)
    run = Run(cloud, [cloud, plant, line], seed=2)
    for turn in range(6):
        run.write(flush=turn != 3, size=100)
        run.check(4)
    assert {p["site"] for p in replicas(plant)} == {"plant-b"}
    eventually(lambda: run.check(1) or len({p["site"] for p in replicas(cloud)}) == 2)

    for site in (plant, region, cloud):
        set_policy(site, "replicate-all")
        run.write(flush=True)
        run.check(4)
    eventually(run.all_copied)
    eventually(lambda: cloud.client.query(RAW)["stats"]["link_bytes"] < 2000)

    # The top now holds what the tier below it does not.
    region.stop()
    shutil.rmtree(region.folder_of("datastore") / "datastore")
    region.restart()
    for flush in (False, True):
        run.write(flush=flush)
        run.check(4)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_with_fields_pins_eviction_and_remembered_groups_at_every_tier(fleet, seed):
    eager = {"replication_window_s": 2, "partition_rows": 400}
    cloud = fleet.start("cloud", max_replica_bytes=30_000, **eager)
    plant = fleet.start("plant-a", parent=cloud, max_replica_bytes=20_000, **eager)
    line = fleet.start("plant-b", parent=plant, partition_rows=400)
    for site in (cloud, plant):
        set_policy(site, "threshold", stream="readings", threshold=0.05)
        spec = {"stream": "events", "columns": ["n"], "until": "2025-03-29T23:00:00Z"}
        site.http.put(f"{site.url}/v1/resources/pin/early", json=spec).raise_for_status()
    run, narrow = Run(cloud, [plant, line], seed=10 + seed), set()
    panel = "SELECT machine, n, count(*), sum(v), stddev(w), max(note) FROM events GROUP BY ALL"
    earlier = []
    for turn in range(8):
        run.write(flush=turn % 4 != 2, size=120)
        fresh = [run.queries.next() for _ in range(6)]
        for sql in (*fresh, *earlier[:3], panel):
            run.oracle.check(sql, cloud.client.query(sql))
        earlier = fresh
        narrow |= {(p["site"], tuple(p["lacks"])) for p in replicas(cloud) if p["lacks"]}
    run.check(3)
    assert {site for site, _ in narrow} == {"plant-a", "plant-b"}
    assert len(narrow) > 3
    for site in (cloud, plant):
        assert metric(site, "narrows_replica_evictions_total")
        assert metric(site, "narrows_remembered_bytes")


@pytest.mark.parametrize("tiers", [2, 3])
def test_after_a_plant_is_restored_from_an_old_backup_and_written_to_again(fleet, tmp_path, tiers):
    everything = {"replication": "replicate-all"}
    cloud = fleet.start("cloud", **everything)
    parent = fleet.start("plant-b", parent=cloud, **everything) if tiers == 3 else cloud
    plant = fleet.start("plant-a", parent=parent, partition_rows=400)
    run = Run(cloud, [plant, parent], seed=tiers)
    for flush in (True, True, False):
        run.write(flush=flush)
    assert command("backup", tmp_path / "old.tar", url=plant.url).exit_code == 0

    for _ in range(3):
        run.write(flush=True)
    copy_up(plant)
    run.check(3)
    plant.kill()
    # These rows never leave the plant, so they are lost with it.
    plant.parent = None
    plant.restart()
    Run(cloud, [plant], seed=9).write(flush=True)

    plant.kill()
    shutil.rmtree(plant.folder_of("datastore"))
    restored = command("restore", tmp_path / "old.tar", "--data", plant.folder_of("datastore"))
    assert restored.exit_code == 0, restored.output
    plant.parent = parent
    plant.restart()
    run.check(8)
    assert any(p["state"] == "archived" for p in replicas(parent, "events"))

    for flush in (False, True, True):
        run.write(flush=flush)
        run.check(4)
    assert command("archive", "send-back", "plant-a", url=parent.url).exit_code == 0
    run.check(5)
    eventually(lambda: all(p["state"] == "live" for p in replicas(parent)))
    run.check(5)
    sql = "SELECT time, id, v FROM events WHERE _site = 'plant-a'"
    run.oracle.check(sql, plant.client.query(sql))


def test_each_answer_is_one_snapshot_while_rows_are_written_sealed_and_copied(fleet):
    """Each write adds 100 rows and overwrites the 100 before, so the count fixes the sum."""
    cloud = fleet.start("cloud")
    plant = fleet.start("plant", parent=cloud, partition_rows=1000, seal_after_s=0.2)
    acknowledged, stop = [], threading.Event()

    def write(turn):
        lines = [f"s,m=m{m} v={m}i {turn}" for m in range(100)]
        lines += [f"s,m=m{m} v={-m if turn % 2 else 0}i {turn - 1}" for m in range(100) if turn]
        plant.client.write_lines("\n".join(lines), precision="s")
        acknowledged.append(turn)

    def keep_writing():
        for turn in range(2, 2000):
            if stop.wait(0.03):
                return
            write(turn)

    write(0), write(1)
    writer = threading.Thread(target=keep_writing)
    writer.start()
    try:
        for number in range(40):
            if number == 25:
                set_policy(cloud, "replicate-all")
            before = len(acknowledged)
            sql = "SELECT count(*), sum(v), (SELECT count(*) FROM s) FROM (FROM s ORDER BY time)"
            ((rows, total, again),) = cloud.client.query(sql)["rows"]
            turns = rows // 100
            assert rows == again == turns * 100
            assert before <= turns <= len(acknowledged) + 1
            assert total == 4950 * (1 - turns // 2)
    finally:
        stop.set()
        writer.join()
    assert metric(cloud, 'narrows_transfers_total{outcome="done"}')
