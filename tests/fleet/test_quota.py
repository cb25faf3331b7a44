"""What is evicted, what never is, and what answers make of tiers that hold different things."""

import shutil
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa

from narrows_loadgen.plant import START_S, Plant
from tests.fleet.copying import decisions, fields, load, pin, until_copied
from tests.support.live import ask, eventually, metric, replicas, run, set_policy, write_table


def write_noise(site, stream, columns):
    """Each field takes about 42 kB as a replica."""
    noise, rows = np.random.default_rng(1), 10_000
    values = {name: noise.integers(0, 2**31, rows) for name in columns}
    times = pa.array(np.arange(rows), pa.timestamp("s", "UTC"))
    write_table(site, stream, pa.table({"time": times} | values))
    site.client.flush()


def test_past_the_quota_the_least_read_go_and_never_a_pin_or_a_lost_sites_rows(fleet):
    cloud = fleet.start("cloud")
    plant, other = (fleet.start(name, parent=cloud) for name in ("plant", "other"))
    load(other, "away")
    for stream in ("kept", "cold", "hot", "new"):
        load(plant, stream)
    pin(cloud, "kept", stream="kept")
    for stream in ("away", "hot", "cold"):
        until_copied(cloud, f"FROM {stream}")
    for _ in range(8):
        cloud.client.query("SELECT median(COLUMNS(* EXCLUDE time)) FROM hot")
    eventually(lambda: decisions(cloud, stream="hot")["copies"][0]["reads"] == 9)
    eventually(lambda: len(replicas(cloud)) == 4)

    quota = int(metric(cloud, "narrows_replica_bytes") * 1.1)
    other.stop()
    cloud.stop()
    cloud.restart(max_replica_bytes=quota)
    sql = "FROM new WHERE _site = 'plant'"
    eventually(lambda: cloud.client.query(sql)["stats"]["partitions_replicated"])
    assert {one["stream"] for one in replicas(cloud)} == {"away", "kept", "hot", "new"}
    assert metric(cloud, "narrows_replica_bytes") <= quota
    assert decisions(cloud, stream="cold")["copies"][0]["state"] == "evicted"
    assert cloud.client.query("SELECT count(*) FROM cold WHERE _site = 'plant'")["rows"] == [
        [20_000]
    ]

    cloud.stop()
    cloud.restart(max_replica_bytes=1000)
    eventually(lambda: {one["stream"] for one in replicas(cloud)} == {"away", "kept"})


def test_rows_that_are_evicted_for_the_next_are_not_promised_to_be_here(fleet):
    cloud = fleet.start("cloud")
    plant, source = fleet.start("plant", parent=cloud, partition_rows=20_000), Plant(20)
    set_policy(cloud, "threshold", threshold=0.001)
    load(plant, "m", source)
    until_copied(cloud, "FROM m")
    size = replicas(cloud)[0]["bytes"]
    cloud.stop()
    cloud.restart(max_replica_bytes=int(1.5 * size))
    load(plant, "m", source)
    later = datetime.fromtimestamp(START_S + 1000, UTC).isoformat()
    sql = f"FROM m WHERE time >= '{later}'"
    eventually(lambda: cloud.client.query(sql)["stats"]["partitions_replicated"])
    assert [one["seq"] for one in replicas(cloud)] == [[[2, 2]]]
    plant.kill()
    answer = cloud.client.query("SELECT count(*) FROM m", allow_partial=True)
    assert answer["complete_until"] == {"plant": "2025-01-01T00:00:00Z"}


def test_a_row_counts_once_when_two_tiers_hold_different_fields_of_it(fleet):
    cloud = fleet.start("cloud", replication="ship-only")
    plant = fleet.start("plant", parent=cloud, replication="ship-only")
    line = fleet.start("line", parent=plant)
    load(line, "m", seconds=50)
    for site in (plant, cloud):
        pin(site, "p", stream="m", columns=["flow"])
    eventually(lambda: replicas(cloud))

    # The plant swaps its field for another, while the cloud keeps the first.
    plant.http.delete(f"{plant.url}/v1/resources/pin/p").raise_for_status()
    plant.stop()
    plant.restart(max_replica_bytes=1)
    eventually(lambda: not replicas(plant))
    plant.stop()
    plant.restart(max_replica_bytes=10**9)
    pin(plant, "p", stream="m", columns=["speed"])
    eventually(lambda: replicas(plant))

    set_policy(cloud, "threshold", threshold=0.001)
    both = (
        "SELECT (SELECT count(flow + speed) FROM m), (SELECT count(speed) FROM m WHERE speed > 0)"
    )
    eventually(lambda: all(site["connected"] for site in cloud.client.sites()))
    for sql in (both, "SELECT 1000, count(speed) FROM m", both):
        assert cloud.client.query(sql)["rows"] == [[1000, 1000]]
    assert [fields(one) for one in replicas(cloud)] == [{"flow", "speed"}]


def test_a_pin_displaces_loose_fields_and_no_copy_passes_the_quota(fleet):
    cloud = fleet.start("cloud", max_replica_bytes=190_000)
    plants = [fleet.start(name, parent=cloud) for name in ("a", "b")]
    set_policy(cloud, "threshold", threshold=0.001)
    write_noise(plants[0], "w", "pqrst")
    pin(cloud, "one", stream="w", columns="p")
    until_copied(cloud, "SELECT median(p), median(q), median(r), median(s) FROM w")
    assert not cloud.client.query("SELECT median(t) FROM w")["stats"]["partitions_replicated"]
    assert [fields(one) for one in replicas(cloud)] == [set("pqrs")]

    for plant in plants:
        write_noise(plant, "z", "uv")
    eventually(lambda: len(decisions(cloud, stream="z")["streams"]) == 2)
    pin(cloud, "both", stream="z")
    eventually(lambda: replicas(cloud, "z") and "no room" in cloud.log())
    assert [fields(one) for one in replicas(cloud)] == [{"p"}, {"u", "v"}]
    assert metric(cloud, "narrows_replica_bytes") <= 190_000
    sql = "SELECT sum(p), sum(q) FROM w"
    assert cloud.client.query(sql)["rows"] == plants[0].client.query(sql)["rows"]


def test_rows_that_their_site_has_lost_unnoticed_are_archived_and_not_evicted(fleet, tmp_path):
    cloud = fleet.start("cloud", max_replica_bytes=100_000)
    plant = fleet.start("plant", parent=cloud)
    set_policy(cloud, "threshold", threshold=0.001)
    assert run("backup", tmp_path / "old.tar", url=plant.url).exit_code == 0
    write_noise(plant, "old", "ab")
    until_copied(cloud, "FROM old")

    plant.kill()
    shutil.rmtree(folder := plant.folder_of("datastore"))
    assert run("restore", tmp_path / "old.tar", "--data", folder).exit_code == 0
    plant.restart()
    write_noise(plant, "new", "a")
    pin(cloud, "new", stream="new")
    eventually(lambda: [one["state"] for one in replicas(cloud)] == ["archived"])
    assert cloud.client.query("SELECT count(b) FROM old")["rows"] == [[10_000]]


def test_the_top_adds_what_the_middle_has_evicted_of_a_site_that_is_down_or_retired(fleet):
    cloud = fleet.start("cloud", replication="replicate-all")
    plant = fleet.start("plant", parent=cloud, replication="replicate-all")
    line = fleet.start("line", parent=plant)
    for _ in range(3):
        write_noise(line, "m", "a")
    eventually(lambda: len(replicas(cloud, "m")) == 3)

    # A commit whose only row an unsealed write has replaced makes a replica without rows.
    line.client.write_lines("hollow v=1 10", precision="s")
    line.client.flush()
    eventually(lambda: replicas(cloud, "hollow"))
    line.client.write_lines("hollow v=2 10", precision="s")
    pin(plant, "hollow", stream="hollow")
    eventually(lambda: [one["rows"] for one in replicas(plant, "hollow")] == [0])
    assert cloud.client.query("SELECT v FROM hollow")["rows"] == [[2]]

    plant.stop()
    plant.restart(replication="ship-only", max_replica_bytes=70_000)
    eventually(lambda: len(replicas(plant, "m")) == 1)
    line.kill()
    sql = "SELECT count(*), count(a) FROM m"
    assert cloud.client.query(sql, allow_partial=True)["rows"] == [[30_000, 30_000]]
    eventually(lambda: not plant.client.sites()[0]["connected"])
    assert run("retire", "line", url=plant.url).exit_code == 0
    eventually(lambda: [site["name"] for site in cloud.client.sites()] == ["plant"])
    eventually(lambda: ask(cloud, sql).status_code == 200)
    assert cloud.client.query(sql)["rows"] == [[30_000, 30_000]]
