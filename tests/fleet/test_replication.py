"""What is copied and when, and what replicas are good for."""

import itertools

import pytest

from narrows_loadgen.plant import Plant, line_protocol
from narrows_loadgen.wire import Wire
from tests.support.live import ask, copy_up, degraded, eventually, metric, replicas, run, set_policy


@pytest.fixture(scope="module")
def pair(shared_fleet):
    cloud = shared_fleet.start("cloud")
    wire = Wire(cloud)
    return cloud, shared_fleet.start("plant", parent=wire), wire


def load(plant, stream, source=None, seconds=400, flush=True):
    plant.client.write_lines(line_protocol(stream, (source or Plant(20)).advance(seconds)))
    if flush:
        plant.client.flush()


def own(plant, stream):
    return [p for p in plant.client.partitions() if p["stream"] == stream]


def read_one_field(cloud, stream):
    return cloud.client.query(f"SELECT median(speed), count(*) FROM {stream}")


def read_until_copied(cloud, stream):
    def copying():
        answer = cloud.client.query(f"FROM {stream}")
        return answer["stats"]["partitions_replicated"] and answer

    return eventually(copying)


def test_a_partition_goes_only_once_shipping_would_have_cost_more(pair):
    cloud, plant, _ = pair
    load(plant, "rent", seconds=2000)
    answers, models = [], itertools.cycle(["press", "lathe", "pump", "conveyor"])
    while not replicas(cloud, "rent"):
        answers.append(
            cloud.client.query(f"SELECT median(speed) FROM rent WHERE model = '{next(models)}'")
        )
        assert len(answers) < 20
    *shipping, copying = [answer["stats"]["link_bytes"] for answer in answers]
    assert len(shipping) >= 2
    assert 0.95 * sum(shipping) <= copying <= sum(shipping) + max(shipping)
    again = read_one_field(cloud, "rent")
    assert again["stats"]["link_bytes"] < 600
    assert again["rows"] == read_one_field(plant, "rent")["rows"]


def test_a_result_that_the_link_reduces_to_nothing_earns_no_copy(pair):
    cloud, plant, _ = pair
    load(plant, "steady")
    sql = "SELECT machine, time_bucket('10 s', time), avg(flow) FROM steady GROUP BY ALL"
    spent = sum(cloud.client.query(sql)["stats"]["link_bytes"] for _ in range(25))
    assert not replicas(cloud, "steady")
    assert 0.4 * spent < own(plant, "steady")[0]["shipped_bytes"] <= spent


def test_only_the_partitions_that_are_read_are_charged(pair):
    cloud, plant, _ = pair
    source = Plant(20)
    for _ in range(2):
        load(plant, "halves", source)
    cloud.client.query("SELECT speed FROM halves WHERE epoch(time) % 3600 >= 400")
    first, second = own(plant, "halves")
    assert first["shipped_bytes"] == 0 < second["shipped_bytes"]


def test_compaction_neither_resends_rows_nor_forgets_their_history(pair):
    cloud, plant, _ = pair
    source = Plant(20)
    load(plant, "merged", source)
    read_until_copied(cloud, "merged")
    load(plant, "merged", source)
    read_one_field(cloud, "merged")
    shipped = own(plant, "merged")[1]["shipped_bytes"]
    for _ in range(2):
        load(plant, "merged", source)
    eventually(lambda: len(own(plant, "merged")) == 1)
    assert own(plant, "merged")[0]["shipped_bytes"] == shipped > 0

    assert len(read_until_copied(cloud, "merged")["rows"]) == 32_000
    assert [(r["rows"], r["seq"]) for r in replicas(cloud, "merged")] == [
        (8000, [[1, 1]]),
        (24_000, [[2, 4]]),
    ]


def test_an_overwrite_withdraws_only_the_commit_that_it_touches(pair):
    cloud, plant, _ = pair
    set_policy(cloud, "replicate-all", name="edits", stream="edits")
    for second in (1, 2, 3):
        plant.client.write_lines(f"edits v={second} {second}", precision="s")
    plant.client.flush()
    eventually(lambda: replicas(cloud, "edits"))
    plant.client.write_lines("edits v=20 2", precision="s")
    assert cloud.client.query("SELECT v FROM edits ORDER BY time")["rows"] == [[1], [20], [3]]
    assert [r["seq"] for r in replicas(cloud, "edits")] == [[[1, 1], [3, 3]]]


def test_unsealed_rows_that_are_read_again_and_again_are_sealed_and_copied(pair):
    cloud, plant, _ = pair
    load(plant, "hot", flush=False)
    assert len(read_until_copied(cloud, "hot")["rows"]) == 8000


def test_small_replicas_are_compacted(pair):
    cloud, plant, _ = pair
    set_policy(cloud, "replicate-all", name="crumbs", stream="crumbs")
    for number in range(8):
        plant.client.write("crumbs", [{"v": number if number < 2 else number + 0.5}])
        plant.client.flush()
        eventually(lambda n=number: sum(r["rows"] for r in replicas(cloud, "crumbs")) > n)
    eventually(lambda: len(replicas(cloud, "crumbs")) < 8)
    assert cloud.client.query("SELECT count(*), sum(v) FROM crumbs")["rows"] == [[8, 31]]


def test_a_damaged_replica_is_dropped_and_a_damaged_partition_is_named(pair):
    cloud, plant, _ = pair
    load(plant, "rot")
    rows = sorted(read_until_copied(cloud, "rot")["rows"])

    def damage(site, listed):
        path = site.folder_of("datastore") / "datastore" / "partitions" / listed["file"]
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 1
        path.write_bytes(content)

    (replica,) = replicas(cloud, "rot")
    damage(cloud, replica)
    assert sorted(cloud.client.query("FROM rot")["rows"]) == rows
    assert replica not in replicas(cloud, "rot")
    (partition,) = own(plant, "rot")
    damage(plant, partition)
    assert partition["file"] in ask(plant, "FROM rot").json()["detail"]


def test_a_damaged_replica_that_compaction_finds_is_copied_again_unasked(fleet):
    cloud = fleet.start("cloud", replication="replicate-all")
    plant, source = fleet.start("plant", parent=cloud), Plant(20)
    load(plant, "m", source, seconds=10)
    (damaged,) = eventually(lambda: replicas(cloud))
    (cloud.folder_of("datastore") / "datastore" / "partitions" / damaged["file"]).write_text("rot")
    # The fourth small replica sets off their compaction.
    for held in (400, 600, 800):
        load(plant, "m", source, seconds=10)
        eventually(lambda held=held: sum(one["rows"] for one in replicas(cloud)) == held)
    eventually(lambda: damaged["file"] not in [one["file"] for one in replicas(cloud)])
    eventually(lambda: sum(one["rows"] for one in replicas(cloud)) == 800)
    plant.kill()
    assert ask(cloud, "SELECT count(*) FROM m", allow_partial=True).json()["rows"] == [[800]]


def test_a_damaged_replica_in_the_middle_tier_fails_no_query_from_above(fleet):
    cloud = fleet.start("cloud", replication="ship-only", wait=False)
    plant = fleet.start("plant", parent=cloud, replication="replicate-all", wait=False)
    line = fleet.start("line", parent=plant, wait=False)
    fleet.wait()
    for second in (1, 2):
        line.client.write_lines(f"m v={second} {second}", precision="s")
    line.client.flush()
    (replica,) = eventually(lambda: replicas(plant, "m"))
    # It loses a commit, so the plant must read it to learn what is left, whatever is asked.
    line.client.write_lines("m v=3 1", precision="s")
    assert plant.client.query("SELECT sum(v) FROM m")["rows"] == [[5]]
    (plant.folder_of("datastore") / "datastore" / "partitions" / replica["file"]).write_text("rot")
    assert cloud.client.query("SELECT v FROM m WHERE time > '2000-01-01'")["rows"] == []
    assert cloud.client.query("SELECT sum(v) FROM m")["rows"] == [[5]]


def test_a_copy_that_is_withdrawn_takes_its_completeness_with_it(fleet):
    cloud = fleet.start("cloud", replication="replicate-all")
    wire = Wire(cloud)
    plant = fleet.start("plant", parent=wire)
    load(plant, "m", seconds=2000)
    plant.client.write_lines("m speed=1 1900000000", precision="s")
    plant.client.flush()
    eventually(lambda: len(replicas(cloud)) == 2)
    wire.stall_after(20_000)
    plant.client.write_lines(
        "m,line=line-00,machine=machine-0000,model=press speed=1 1735689700", precision="s"
    )
    plant.client.flush()
    assert wire.stalled.wait(60)
    plant.kill()
    wire.cut()
    answer = ask(cloud, "SELECT count(*) FROM m", allow_partial=True).json()
    assert (answer["rows"], answer["complete_until"]) == ([[1]], {"plant": "2025-01-01T00:00:00Z"})


def test_a_site_two_tiers_down_is_current_and_counts_once_after_it_moves(fleet):
    cloud = fleet.start("cloud")
    plant = fleet.start("plant", parent=cloud, replication="replicate-all")
    line = fleet.start("line", parent=plant)
    for stream in ("a", "b", "c"):
        line.client.write(stream, [{"v": 1}])
        assert cloud.client.query(f"SELECT v FROM {stream}")["rows"] == [[1]]
    line.client.flush()
    eventually(lambda: replicas(plant, "a"))
    line.stop()
    eventually(lambda: not any(s["connected"] for s in cloud.client.sites() if s["name"] == "line"))
    assert ask(cloud, "FROM unheard_of").json()["missing_sites"] == ["line"]

    line.parent = cloud
    line.restart(wait=False)
    eventually(lambda: all(site["connected"] for site in cloud.client.sites()))
    assert cloud.client.query("SELECT count(*) FROM a")["rows"] == [[1]]


def test_a_ragged_coverage_is_sent_by_version_and_again_after_a_restart(fleet):
    cloud = fleet.start("cloud", replication="replicate-all")
    plant = fleet.start("plant", parent=cloud)
    for second in range(60):
        plant.client.write_lines(f"s v=1 {second}", precision="s")
    plant.client.flush()
    eventually(lambda: replicas(cloud))
    set_policy(cloud, "ship-only")
    plant.client.write_lines("\n".join(f"s v=2 {n}" for n in range(0, 60, 2)), precision="s")
    for restart in (False, False, False, True, False):
        if restart:
            plant.stop()
            plant.restart()
        assert cloud.client.query("SELECT count(*), sum(v) FROM s")["rows"] == [[60, 90]]
    assert len(replicas(cloud)[0]["seq"]) == 30


def test_a_damaged_transfer_is_never_installed(fleet):
    cloud = fleet.start("cloud", replication="ship-only")
    wire = Wire(cloud)
    plant = fleet.start("plant", parent=wire)
    load(plant, "m", seconds=2000)
    wire.stall_after(60_000)
    set_policy(cloud, "replicate-all", stream="m")
    incoming = cloud.folder_of("datastore") / "datastore" / "incoming"
    (part,) = eventually(lambda: [path for path in incoming.glob("*") if path.stat().st_size])
    with part.open("r+b") as file:
        file.write(b"junk")
    wire.mend()
    eventually(lambda: replicas(cloud))
    assert metric(cloud, 'narrows_transfers_total{outcome="failed"}') == 1
    assert read_one_field(cloud, "m")["rows"] == read_one_field(plant, "m")["rows"]


def test_without_room_for_a_replica_results_are_shipped(fleet):
    cloud = fleet.start("cloud", max_replica_bytes=1000)
    plant = fleet.start("plant", parent=cloud)
    load(plant, "m")
    for _ in range(4):
        assert len(cloud.client.query("FROM m")["rows"]) == 8000
    assert not replicas(cloud)
    assert metric(cloud, "narrows_transfers_total") == 0


def test_replicas_answer_for_a_site_that_is_down_and_say_how_far(fleet):
    cloud = fleet.start("cloud", replication="replicate-all")
    plant, other = (fleet.start(name, parent=cloud) for name in ("plant", "other"))
    plant.client.write_lines("s v=1 10\ns v=2 20", precision="s")
    plant.client.flush()
    plant.client.write_lines("s v=4 30", precision="s")
    other.client.write_lines("s v=8 10", precision="s")
    sql = "SELECT sum(v) FROM s"
    assert cloud.client.query(sql)["rows"] == [[15]]

    plant.kill()
    for restart in (False, True):
        if restart:
            cloud.kill()
            cloud.restart()
        refused = ask(cloud, sql)
        assert (refused.status_code, refused.json()["missing_sites"]) == (503, ["plant"])
        assert "retry-after" in refused.headers
        answer = ask(cloud, sql, allow_partial=True).json()
        assert (answer["rows"], answer["missing_sites"]) == ([[11]], ["plant"])
        assert answer["complete_until"] == {"plant": "1970-01-01T00:00:30Z"}
        assert cloud.client.query(f"{sql} WHERE _site = 'other'")["rows"] == [[8]]

    command = ["query", sql, "--url", cloud.url, "--format", "csv"]
    assert "--allow-partial" in run(*command).stderr
    done = run(*command, "--allow-partial")
    assert done.stdout == "sum(v)\n11.0\n"
    assert "plant is out of reach" in done.stderr
    assert "Its rows are complete up to 1970-01-01T00:00:30Z" in done.stderr


def test_the_top_copies_from_two_tiers_down_and_stands_in_for_both(fleet):
    cloud = fleet.start("cloud")
    plant = fleet.start("plant", parent=cloud)
    line = fleet.start("line", parent=plant)
    load(line, "deep")
    rows = sorted(read_until_copied(cloud, "deep")["rows"])
    assert [[p["site"] for p in replicas(site, "deep")] for site in (plant, cloud)] == [
        ["line"]
    ] * 2
    again = cloud.client.query("FROM deep")
    assert (sorted(again["rows"]), again["stats"]["link_bytes"] < 600) == (rows, True)

    for site in (line, plant):
        site.kill()
        eventually(lambda: ask(cloud, "FROM deep").status_code == 503)
        partial = ask(cloud, "FROM deep", allow_partial=True).json()
        assert sorted(partial["rows"]) == rows
        assert partial["complete_until"]["line"] > max(row[0] for row in rows)[:19]


def test_a_transfer_that_keeps_failing_is_set_aside_and_blocks_nothing(fleet):
    cloud = fleet.start("cloud", replication="ship-only")
    plant = fleet.start("plant", parent=cloud, partition_rows=8000)
    source = Plant(20)
    for _ in range(3):
        load(plant, "m", source)
    first = own(plant, "m")[0]
    (plant.folder_of("datastore") / "datastore" / "partitions" / first["file"]).write_text("rot")
    set_policy(cloud, "replicate-all")
    eventually(lambda: len(replicas(cloud, "m")) == 2)
    load(plant, "m", source)
    eventually(lambda: len(replicas(cloud, "m")) == 3)
    assert first["file"] in degraded(cloud)["transfers"]
    assert metric(cloud, "narrows_transfers_set_aside") == 1
    assert "Set aside: commits [[1, 1]] of m from plant" in run("status", url=cloud.url).stdout
    copy_up(plant, but_rows=8000)
