"""Rows that age or are deleted, as the sites above see them."""

import errno
import json
import os
import subprocess
import time

import pytest

from narrows_loadgen.fleet import Fleet
from tests.support.ageing import START_S, TAGS, Everything, at, readings
from tests.support.live import ask, copy_up, eventually, metric, put, replicas, run, write_table

HOUR_S = 3600
DAILY = "SELECT _site, time::DATE, machine, count(*), sum(v), min(v), max(n) FROM m GROUP BY ALL"
COUNT = "SELECT count(*) FROM m"
BUDGET = 400_000


def write(site, oracle, first_s, seconds=HOUR_S, step_s=2):
    rows = readings(first_s, seconds, step_s)
    write_table(site, "m", rows, tags=TAGS, identity="series")
    oracle.add(rows, site.name)
    site.client.flush()


def own(site):
    return [one for one in site.client.partitions() if one["stream"] == "m" and not one["replica"]]


def settled(site, budget=BUDGET):
    eventually(lambda: sum(one["bytes"] for one in own(site)) <= 0.9 * budget)


def check(site, oracle, sql):
    oracle.check(sql, answer := site.client.query(sql))
    assert answer.get("exact", True), answer["sources"]
    return answer


def lineage(site):
    return json.loads(run("lineage", "m", "--json", "--url", site.url).stdout)["lineage"]


def test_each_row_counts_once_at_every_tier_while_it_is_copied_coarsened_and_killed(fleet):
    cloud = fleet.start("cloud", replication="threshold")
    plant = fleet.start("plant", parent=cloud, replication="threshold")
    line, oracle = fleet.start("line", parent=plant), Everything()
    for site in (cloud, plant):
        put(site, "replication-policy", "eager", strategy="threshold", threshold=0.001)
    put(line, "retention", "m", stream="m", mode="coarsen", max_bytes=BUDGET)
    for hour in range(6):
        write(line, oracle, START_S + hour * HOUR_S)
        if hour == 4:
            line.kill()
            line.restart()
        for site in (plant, cloud):
            site.client.query("SELECT median(v), median(n), mode(status) FROM m")
            check(site, oracle, DAILY)
    settled(line)
    for _ in range(3):
        answer = check(cloud, oracle, DAILY)
    assert {tuple(one["sites"]) for one in answer["sources"]} == {("line",)}
    assert any("resolution_s" in one for one in replicas(cloud, "m"))
    assert not cloud.client.query("FROM m LIMIT 1")["exact"]
    assert not cloud.client.topk("m", "n")["exact"]
    assert cloud.client.topk("m", "machine")["exact"]
    told = run("query", "SELECT median(v) FROM m", "--url", cloud.url).stderr
    assert "Left out: rows of m at line from 2024-01-01T00:00:00Z to" in told
    exported = run("export", fleet.folder / "m.parquet", "--stream", "m", "--url", cloud.url)
    assert "Left out: rows of m at line" in exported.output

    coarse = next(one for one in lineage(cloud) if one["form"] == "coarsened")
    steps = [(step["step"], step["site"]) for step in coarse["steps"]]
    assert steps[:2] == [("written", "line"), ("coarsened", "line")]
    assert steps[-2:] == [("copied", "plant"), ("copied", "cloud")]
    assert "coarsened at line, to buckets of 1m" in run("lineage", "m", "--url", line.url).output

    line.stop()
    eventually(lambda: ask(cloud, COUNT).status_code == 503)
    ((stood_in,),) = cloud.client.query(COUNT, allow_partial=True)["rows"]
    assert 0 < stood_in <= oracle.value(COUNT)


@pytest.mark.parametrize("mode", ["coarsen", "drop"])
def test_a_pinned_copy_outlives_the_retention_of_its_source(fleet, mode):
    cloud = fleet.start("cloud")
    plant = fleet.start("plant", parent=cloud, replication="replicate-all")
    line, oracle = fleet.start("line", parent=plant), Everything()
    put(line, "retention", "m", stream="m", mode=mode, max_bytes=BUDGET)
    for hour in range(8):
        write(line, oracle, START_S + hour * HOUR_S)
        copy_up(line)
        settled(line)
    every, steps = "SELECT count(*), median(v), sum(n) FROM m", "SELECT max(d) FROM (SELECT v - "
    steps += "lag(v) OVER (PARTITION BY _site, machine ORDER BY time) AS d FROM m)"
    for sql in (every, DAILY, steps):
        assert "sources" not in check(cloud, oracle, sql)
    assert not line.client.query(every)["exact"]

    # The only copy of rows is not thrown away for a flipped bit.
    oldest = min(replicas(plant, "m"), key=lambda one: one["min_time"])["file"]
    path = plant.folder_of("datastore") / "datastore" / "partitions" / oldest
    sound = path.read_bytes()
    path.write_bytes(sound[:100] + bytes([sound[100] ^ 1]) + sound[101:])
    for site in (plant, cloud):
        assert oldest in ask(site, every).json()["detail"]
    path.write_bytes(sound)
    assert "sources" not in check(cloud, oracle, every)

    (first, *_) = sorted(one["min_time"] for one in own(line) if "resolution_s" not in one)
    refused = line.http.post(
        f"{line.url}/v1/streams/m/rows", json=[{"time": first, "machine": "m0", "v": 1}]
    )
    assert refused.status_code == 409
    assert "archived" in refused.json()["detail"]

    plant.stop()
    plant.restart(replication="ship-only", max_replica_bytes=1000)
    span = "--from", "2024-01-01T01:00", "--to", "2024-01-01T07:30"
    assert run("delete", "m", *span, "--yes", "--url", line.url).exit_code == 0
    oracle.run(f"DELETE FROM m WHERE time >= {at(HOUR_S)} AND time < {at(15 * HOUR_S // 2)}")
    eventually(lambda: sum(one["rows"] for one in replicas(plant, "m")) <= oracle.value(COUNT))
    check(cloud, oracle, every)
    assert {one["replica"] for one in lineage(plant) if "replica" in one} == {"outlived"}


def test_rows_expire_in_real_time_and_older_lines_are_refused_by_name(fleet):
    cloud = fleet.start("cloud")
    plant, oracle = fleet.start("plant", parent=cloud, split=True), Everything()
    now = int(time.time())
    write(plant, oracle, now - 10 * HOUR_S, 10 * HOUR_S, 60)
    put(cloud, "replication-policy", "eager", strategy="threshold", threshold=0.001)
    eventually(lambda: cloud.client.query("FROM m") and replicas(cloud, "m"))
    put(plant, "retention", "m", stream="m", mode="expire", after="150m")
    answer = eventually(lambda: (got := cloud.client.query(COUNT)).get("sources") and got)
    assert 3 * 145 <= answer["rows"][0][0] <= 3 * 150
    assert cloud.client.query(COUNT, max_staleness="1h")["sources"][0]["source"] == "expired"

    lines = f"m,machine=m0 v=1 {now - 3 * HOUR_S}\nm,machine=m0 v=2 {now}"
    answer = plant.http.post(f"{plant.url}/api/v2/write?precision=s", content=lines)
    assert (answer.status_code, answer.json()["line"]) == (422, 1)
    assert "older than the raw rows" in answer.json()["message"]
    assert cloud.client.query("SELECT arg_max(v, time) FROM m")["rows"] == [[2]]


def test_a_deletion_reaches_every_tiers_replicas_with_no_query_and_after_an_outage(fleet):
    cloud = fleet.start("cloud", replication="replicate-all")
    plant = fleet.start("plant", parent=cloud, replication="replicate-all", parent_may="below")
    line, oracle = fleet.start("line", parent=plant), Everything()

    def held(site):
        return sum(one["rows"] for one in replicas(site, "m"))

    for hour in range(2):
        write(line, oracle, START_S + hour * HOUR_S, step_s=60)
    eventually(lambda: held(cloud) == 360)
    delete = "delete", "m", "--yes", "--url", cloud.url
    assert "Name a site that has: line" in run(*delete).output
    assert "lacks `retention`" in run(*delete, "--site", "line").output
    for wrong in ("since=", "until=2024-13-01", "until=6M", "from=1d", "since=1d&until=2d"):
        assert line.http.delete(f"{line.url}/v1/streams/m?{wrong}").status_code == 400
    line.stop()
    line.restart(parent_may="retention")

    assert run(*delete, "--site", "line", "--to", "2024-01-01 00:30").exit_code == 0
    eventually(lambda: held(plant) == held(cloud) == 270)
    cloud.stop()
    line.http.delete(f"{line.url}/v1/streams/m").raise_for_status()
    cloud.restart()
    eventually(lambda: held(plant) == held(cloud) == 0)
    eventually(lambda: "no stream or table 'm'" in ask(cloud, COUNT).text)
    line.client.write_lines("m other=1")
    assert [c["name"] for c in cloud.client.query("FROM m")["columns"]] == [
        "time",
        "other",
        "_site",
    ]


def test_a_restored_box_and_an_archived_summary_count_no_row_twice(fleet):
    cloud = fleet.start("cloud", replication="ship-only")
    plant, oracle = fleet.start("plant", parent=cloud), Everything()
    for hour in range(6):
        write(plant, oracle, START_S + hour * HOUR_S)
    backup, folder = fleet.folder / "backup.tar", plant.folder_of("datastore")
    assert run("backup", backup, "--url", plant.url).exit_code == 0
    put(plant, "retention", "m", stream="m", mode="coarsen", max_bytes=BUDGET)
    settled(plant)
    put(cloud, "replication-policy", "all", strategy="replicate-all")
    copy_up(plant)
    plant.stop()
    folder.rename(fleet.folder / "lost")
    assert run("restore", backup, "--data", folder).exit_code == 0
    plant.restart()
    check(cloud, oracle, DAILY)


@pytest.fixture
def small_disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=48m", "narrows-test", tmp_path]
    if os.geteuid() or subprocess.run(mount, check=False).returncode:
        pytest.skip("a small file system cannot be mounted: run as root")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def fill(path):
    with path.open("ab", buffering=0) as file, pytest.raises(OSError) as full:
        while True:
            file.write(bytes(4096))
    assert full.value.errno == errno.ENOSPC


def test_on_a_full_disk_writes_wait_while_queries_and_deletion_work(small_disk):
    with Fleet(small_disk) as fleet:
        plant, oracle = fleet.start("plant", min_free_bytes="4MiB"), Everything()
        for hour in range(6):
            write(plant, oracle, START_S + hour * HOUR_S)
        write_table(plant, "m", unsealed := readings(START_S + 6 * HOUR_S, 600), tags=TAGS)
        oracle.add(unsealed)
        write_table(plant, "other", readings(START_S, 600))
        reserve = plant.folder_of("datastore") / "datastore" / "reserve"
        eventually(reserve.exists)

        def attempt():
            return plant.http.post(f"{plant.url}/v1/streams/new/rows", json=[{"v": 1}])

        fill(hog := small_disk / "hog")
        assert (attempt().status_code, "retry-after" in attempt().headers) == (503, True)
        check(plant, oracle, DAILY)
        url = f"{plant.url}/v1/streams"
        span = {"since": "2024-01-01T00:20", "until": "2024-01-01T06:05"}
        plant.http.delete(f"{url}/m", params=span).raise_for_status()
        oracle.run(f"DELETE FROM m WHERE time >= {at(1200)} AND time < {at(6 * HOUR_S + 300)}")
        plant.http.delete(f"{url}/other").raise_for_status()
        check(plant, oracle, DAILY)

        fill(hog)
        assert attempt().status_code == 503
        check(plant, oracle, DAILY)
        hog.unlink()
        assert attempt().status_code == 200
        eventually(reserve.exists)
        plant.kill()
        fill(hog)
        plant.restart()
        check(plant, oracle, DAILY)
        hog.unlink()
        plant.client.flush()
        assert plant.client.query("SELECT count(*) FROM new")["rows"] == [[1]]
        assert metric(plant, "narrows_open_bytes") == 0
