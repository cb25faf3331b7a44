"""Rollups climb the tiers in place of their results, and change no answer."""

import json
from types import SimpleNamespace

import pyarrow as pa
import pytest

from tests.support.ageing import START_S, TAGS, Everything, at, readings
from tests.support.live import eventually, metric, put, replicas, run, set_policy, write_table

HOUR_S, HOURS = 3600, 3
MINUTES = "SELECT date_trunc('minute', time), machine, avg(v), max(n) FROM m GROUP BY ALL"
ROLLED_UP = [
    MINUTES,
    "SELECT _site, count(*), count(v), sum(n), stddev(v), min(time) FROM m GROUP BY 1",
    f"SELECT machine, arg_max(v, time) FROM m WHERE time >= {at(HOUR_S + 120)} GROUP BY 1",
    "SELECT machine, sum(n) FROM m GROUP BY 1 ORDER BY 2 DESC LIMIT 2",
    "SELECT (SELECT max(v) FROM m WHERE machine = 'm1'), (SELECT min(n) FROM m)",
]
# The edge falls within a bucket of the middle hour.
CUT = f"SELECT machine, count(*), sum(v) FROM m WHERE time >= {at(HOUR_S + 91)} GROUP BY 1"
OF_ROWS = [CUT, "SELECT count(*) FROM m WHERE v > 1005", "SELECT median(v) FROM m"]


def lineage(site, form):
    listed = site.http.get(f"{site.url}/v1/streams/m/lineage").raise_for_status().json()["lineage"]
    return [one for one in listed if one["form"] == form]


def copies(site):
    return [one for one in replicas(site, "m") if one.get("rollup")]


def rolled_up(line, files):
    eventually(lambda: sum(one["files"] for one in lineage(line, "rollup")) == files)


def eager(*sites):
    for site in sites:
        set_policy(site, "threshold", threshold=0.0001)


def check(site, oracle, *queries):
    for sql in queries:
        oracle.check(sql, answer := site.client.query(sql))
        assert answer.get("exact", True)
    return answer


def fill(line):
    put(line, "requirement", "m", stream="m", resolution="1m")
    oracle = Everything()
    for hour in range(HOURS):
        rows = readings(START_S + hour * HOUR_S, HOUR_S)
        write_table(line, "m", rows, tags=TAGS, identity="series")
        oracle.add(rows, line.name)
        line.client.flush()
    rolled_up(line, HOURS)
    return oracle


@pytest.fixture
def tiers(fleet):
    """Nothing is remembered, so only copies spare the link."""
    common = {"replication": "ship-only", "max_remembered_bytes": 0, "wait": False}
    cloud = fleet.start("cloud", **common)
    plant = fleet.start("plant", parent=cloud, **common)
    # Two hours do not fit in a partition, so no compaction replaces a rollup unbidden.
    line = fleet.start("line", parent=plant, partition_rows=20_000, **common)
    fleet.wait()
    oracle = fill(line)
    eventually(lambda: "line" in [one["name"] for one in cloud.client.sites()])
    return SimpleNamespace(cloud=cloud, plant=plant, line=line, oracle=oracle)


def test_rollups_climb_once_they_have_earned_it_and_follow_every_change(tiers):
    cloud, plant, line, oracle = tiers.cloud, tiers.plant, tiers.line, tiers.oracle
    shipped = check(cloud, oracle, MINUTES)["stats"]["link_bytes"]
    assert not replicas(cloud, "m") + replicas(plant, "m")
    eventually(lambda: "line/1/(rollup)" in run("replication", "trace", url=plant.url).stdout)

    for site in (plant, cloud):
        set_policy(site, "ski-rental")
    # Together they outgrow the link's compressor, to which a repeat would cost nothing.
    kinds = "min", "max", "stddev", "sum"
    panels = [MINUTES.replace("avg(v), max(n)", f"{one}(v), {one}(n)") for one in kinds]
    eventually(lambda: check(cloud, oracle, *panels) and len(copies(cloud)) == HOURS)
    assert replicas(cloud, "m") == copies(cloud)
    assert len(replicas(plant, "m")) == HOURS
    held = cloud.http.get(f"{cloud.url}/v1/replication/holdings").json()["streams"]
    assert [one["replicas"]["count"] for one in held if one["key"] == "m"] == [HOURS]
    assert check(cloud, oracle, MINUTES)["stats"]["link_bytes"] < shipped / 10
    (entry,) = lineage(cloud, "rollup")
    steps = [(step["step"], step["site"]) for step in entry["steps"]]
    assert steps[1:] == [("rolled up", "line"), ("copied", "plant"), ("copied", "cloud")]
    assert "their rollup" in run("replication", "explain", "--url", cloud.url).stdout
    eventually(lambda: metric(cloud, "narrows_replica_saved_bytes_total"))
    told = json.loads(run("replication", "explain", "--json", "--url", cloud.url).stdout)["copies"]
    assert {(one["rollup"], one["state"]) for one in told} == {(True, "held")}
    assert all(one["shipped_bytes"] <= one["copy_bytes"] for one in told)

    for site in (plant, cloud):
        set_policy(site, "ship-only")
    for site in (plant, cloud):
        check(site, oracle, *ROLLED_UP, *OF_ROWS)
    again = readings(START_S + 60, 30, seed=1)
    late = readings(START_S - 600, 60)
    write_table(line, "m", rows := pa.concat_tables([again, late]))
    oracle.upsert(rows, "line")
    check(cloud, oracle, *ROLLED_UP)
    line.client.flush()
    check(cloud, oracle, *ROLLED_UP)
    assert len(copies(cloud)) == len(copies(plant)) == HOURS - 1

    # Raw rows, where they are held, answer in a rollup's place.
    eager(plant, cloud)
    for _ in range(2):
        check(cloud, oracle, "SELECT median(v) FROM m", *ROLLED_UP, *OF_ROWS)
    assert len(replicas(cloud, "m")) > len(copies(cloud))

    held = copies(cloud)
    line.stop()
    line.restart(partition_rows=100_000)
    eventually(lambda: sum(one["stream"] == "m" for one in line.client.partitions()) == 1)
    check(cloud, oracle, *ROLLED_UP)
    assert held and not any(one in held for one in copies(cloud))


def test_copies_survive_a_restart_and_end_with_damage_deletion_and_privacy(tiers):
    cloud, plant, line, oracle = tiers.cloud, tiers.plant, tiers.line, tiers.oracle
    eager(plant, cloud)
    check(cloud, oracle, MINUTES)
    held = copies(cloud)
    assert len(held) == HOURS
    cloud.kill()
    cloud.restart()
    eventually(lambda: all(one["connected"] for one in cloud.client.sites()))
    check(cloud, oracle, MINUTES)
    assert copies(cloud) == held

    (cloud.folder_of("datastore") / "datastore/partitions" / held[0]["file"]).write_bytes(b"bad")
    check(cloud, oracle, MINUTES)
    assert len(copies(cloud)) == HOURS
    assert held[0] not in copies(cloud)

    line.http.delete(f"{line.url}/v1/streams/m?until=2024-01-01T00:30").raise_for_status()
    oracle.run(f"DELETE FROM m WHERE time < {at(1800)}")
    eventually(lambda: not copies(cloud) + copies(plant))
    rolled_up(line, HOURS)
    check(cloud, oracle, MINUTES)
    assert len(copies(cloud)) == HOURS

    put(line, "privacy", "m", stream="m", granularity="1h")
    for hourly in [MINUTES.replace("minute", "hour")] * 2:
        oracle.check(hourly, cloud.client.query(hourly))
    assert not replicas(cloud, "m") + replicas(plant, "m")


def test_equal_rollups_each_count_and_the_quota_holds(fleet):
    cloud = fleet.start("cloud")
    line, oracle = fleet.start("line", parent=cloud), Everything()
    eager(cloud)
    put(line, "requirement", "m", stream="m", resolution="1m")
    for _ in range(HOURS):
        write_table(line, "m", rows := readings(START_S, HOUR_S), tags=TAGS)
        oracle.add(rows, "line")
        line.client.flush()
    rolled_up(line, HOURS)
    check(cloud, oracle, *ROLLED_UP)
    sizes = [one["bytes"] for one in copies(cloud)]
    assert len(sizes) == HOURS

    cloud.stop()
    cloud.restart(max_replica_bytes=sum(sizes) - 1)
    eventually(lambda: len(copies(cloud)) == HOURS - 1)
    eventually(lambda: cloud.client.sites()[0]["connected"])
    check(cloud, oracle, *ROLLED_UP)
    assert sum(one["bytes"] for one in replicas(cloud, "m")) < sum(sizes)

    line.stop()
    eventually(lambda: not cloud.client.sites()[0]["connected"])
    assert run("retire", "line", "--force", url=cloud.url).exit_code == 0
    eventually(lambda: not copies(cloud))
