"""Backups, and what becomes of a site's rows when it is restored, replaced or retired."""

import gzip
import io
import itertools
import json
import shutil
import tarfile
import threading

import pytest

from narrows_loadgen.wire import Wire
from tests.support.live import ask, copy_up, eventually, replicas, run


def succeeds(*arguments, **variables):
    done = run(*arguments, **variables)
    assert done.exit_code == 0, done.output
    return done.stdout


def archived(site):
    listed = json.loads(succeeds("archive", "list", "--json", url=site.url))["archives"]
    listed = [one for one in listed if one["stream"] != "narrows_links"]
    return [(one["site"], one["stream"], one["state"], one["rows"]) for one in listed]


def values(site, sql):
    return [row[0] if len(row) == 1 else row for row in site.client.query(sql)["rows"]]


def replace_box(plant, backup=None, **settings):
    plant.kill()
    shutil.rmtree(plant.folder_of("datastore"))
    if backup:
        succeeds("restore", backup, "--data", plant.folder_of("datastore"))
    plant.restart(**settings)


@pytest.mark.parametrize("split", [False, True], ids=["together", "apart"])
def test_a_backup_taken_under_load_has_every_row_acknowledged_before_it(fleet, tmp_path, split):
    busy = {"partition_rows": 200, "seal_after_s": 0.05, "token": "root"}
    site = fleet.start("plant", split=split, **busy)
    reader = site.create_token("reader", "read")
    acknowledged, stop = [], threading.Event()

    def keep_writing():
        for turn in itertools.takewhile(lambda _: not stop.is_set(), range(100_000)):
            site.client.write("m", [{"turn": turn}] * 10, idempotency_key=str(turn))
            acknowledged.append(turn)

    writer = threading.Thread(target=keep_writing)
    writer.start()
    try:
        floors = []
        for number in range(3):
            eventually(lambda n=number: len(acknowledged) > 60 * (n + 1))
            floors.append(len(acknowledged))
            succeeds("backup", tmp_path / f"{number}.tar", url=site.url, token="root")
    finally:
        stop.set()
        writer.join()
    assert (tmp_path / "0.tar").stat().st_mode & 0o077 == 0

    copy = fleet.start("plant", token="root")
    for number, floor in enumerate(floors):
        replace_box(copy, tmp_path / f"{number}.tar")
        turns = values(copy, "SELECT turn, count(*) FROM m GROUP BY 1 ORDER BY 1")
        assert turns == [[turn, 10] for turn in range(max(floor, len(turns)))]
    assert copy.client.write("m", [{"turn": 0}] * 10, idempotency_key="0")["duplicate"]
    assert "plant" in succeeds("status", url=copy.url, token=reader)

    if split:
        site.kill("broker")
        before = (tmp_path / "0.tar").read_bytes()
        assert (
            "lack the broker"
            in run("backup", tmp_path / "0.tar", url=site.url, token="root").stderr
        )
        assert (tmp_path / "0.tar").read_bytes() == before


def test_only_a_whole_backup_is_restored_and_never_over_data(fleet, tmp_path):
    site = fleet.start("plant")
    site.client.write("m", [{"text": "findable"}])
    succeeds("backup", tmp_path / "good.tar", url=site.url)
    good, data = (tmp_path / "good.tar").read_bytes(), tmp_path / "data"

    def holding(name, **fields):
        member, content = tarfile.TarInfo(name), io.BytesIO()
        for field, value in fields.items():
            setattr(member, field, value)
        with tarfile.open(fileobj=content, mode="w") as archive:
            archive.addfile(member)
        return content.getvalue()[:512] + good

    for content in [
        b"",
        b"not a backup" * 100,
        good[: len(good) // 2],
        good[: good.rindex(b"backup.json")],
        good.replace(b"findable", b"changed!"),
        gzip.compress(good)[:-2000],
        gzip.compress(good)[:3],
        holding("datastore/../../outside"),
        holding("/outside"),
        holding("datastore/link", type=tarfile.SYMTYPE, linkname="/"),
        holding("datastore/extra"),
    ]:
        (tmp_path / "bad.tar").write_bytes(content)
        assert (
            "is not a whole backup" in run("restore", tmp_path / "bad.tar", "--data", data).stderr
        )
        assert list(data.iterdir()) == []

    (tmp_path / "good.tgz").write_bytes(gzip.compress(good))
    assert "whole backup of the site plant" in succeeds(
        "restore", tmp_path / "good.tgz", "--dry-run"
    )
    succeeds("restore", tmp_path / "good.tgz", "--data", data, "--services", "broker")
    assert "exists" in run("restore", tmp_path / "good.tar", "--data", data).stderr
    assert [path.name for path in data.iterdir()] == ["broker"]


@pytest.fixture
def pair(fleet):
    cloud = fleet.start("cloud", replication="replicate-all")
    return cloud, fleet.start("plant", parent=Wire(cloud))


def test_a_new_box_takes_over_and_gets_its_rows_back_once(pair):
    cloud, plant = pair
    for number in range(3):
        plant.client.write("Events", [{"n": number, "old": "x"}] * 5000)
        copy_up(plant)
    replace_box(plant)
    count = "SELECT count(*), count(old), sum(n) FROM events WHERE _site = 'plant'"
    assert values(cloud, count) == [[15_000, 15_000, 15_000]]
    plant.client.write("events", [{"n": 0.5}])
    copy_up(plant)
    expected = [[15_001, 15_000, 15_000.5]]
    assert values(cloud, count) == expected
    assert archived(cloud) == [("plant", "Events", "archived", 15_000)]

    # The cloud dies as soon as the plant has stored a file.
    succeeds("archive", "send-back", "PLANT", "--stream", "events", url=cloud.url)
    eventually(lambda: values(plant, "SELECT count(*) FROM events") > [1])
    cloud.kill()
    cloud.restart()
    while archived(cloud):
        assert values(cloud, count) == expected
    assert values(cloud, count) == values(plant, count) == expected


def test_rows_sent_back_are_copied_again_and_count_once_at_a_restored_parent(pair, tmp_path):
    cloud, plant = pair
    plant.client.write("m", [{"n": 1}, {"n": 2}])
    copy_up(plant)
    succeeds("backup", tmp_path / "before.tar", url=cloud.url)
    replace_box(plant)
    assert values(cloud, "SELECT sum(n) FROM m") == [3]
    succeeds("backup", tmp_path / "archived.tar", url=cloud.url)
    succeeds("archive", "send-back", "plant", "--stream", "m", url=cloud.url)
    eventually(lambda: [one["state"] for one in replicas(cloud, "m")] == ["live"])

    for backup in ("before.tar", "archived.tar"):
        replace_box(cloud, tmp_path / backup)
        assert values(cloud, "SELECT sum(n) FROM m") == [3]
        assert archived(cloud) == []


@pytest.mark.parametrize("middle_lost", [False, True])
def test_the_top_sends_its_copy_back_through_the_middle(fleet, middle_lost):
    cloud = fleet.start("cloud", replication="replicate-all")
    plant = fleet.start("plant", parent=cloud, replication="replicate-all")
    line = fleet.start("line", parent=plant)
    line.client.write("m", [{"n": 1}, {"n": 2}])
    copy_up(line)
    eventually(lambda: replicas(cloud, "m"))
    replace_box(line)
    line.client.write("m", [{"n": 4}])
    assert values(cloud, "SELECT sum(n) FROM m") == [7]
    assert archived(cloud) == [("line", "m", "orphaned", 2)]
    if middle_lost:
        replace_box(plant)

    succeeds("archive", "send-back", "line", "--stream", "m", url=cloud.url)
    eventually(lambda: not archived(cloud))
    for site in (line, plant, cloud):
        assert values(site, "SELECT sum(n) FROM m") == [7]
    assert archived(plant) == []


def test_a_site_that_died_with_its_parent_is_retired_above_the_new_box(fleet):
    cloud = fleet.start("cloud")
    plant = fleet.start("plant", parent=cloud)
    line = fleet.start("line", parent=plant)
    line.client.write("m", [{"n": 1}])
    assert values(cloud, "SELECT n FROM m") == [1]
    line.kill()
    assert "Retire it there" in run("retire", "line", "--force", url=cloud.url).stderr
    replace_box(plant)
    plant.client.write("m", [{"n": 2}])
    assert ask(cloud, "SELECT n FROM m").json()["missing_sites"] == ["line"]
    succeeds("retire", "line", url=cloud.url)
    eventually(lambda: ask(cloud, "SELECT n FROM m").json().get("rows") == [[2]])

    # Once the plant knows a site of that name again, its absence is not passed over.
    line.restart()
    assert values(cloud, "SELECT n FROM m ORDER BY n") == [1, 2]
    line.kill()
    assert ask(cloud, "SELECT n FROM m").json()["missing_sites"] == ["line"]


def test_series_rows_merge_in_the_order_in_which_they_were_written(pair, tmp_path):
    cloud, plant = pair

    def write(*lines):
        plant.client.write_lines("\n".join(lines), precision="s")

    write("m a=1,b=1 10", "m a=1,b=1 20")
    succeeds("backup", tmp_path / "old.tar", url=plant.url)
    write("m a=2 10", "m a=2,b=2 30")
    copy_up(plant)
    write("m a=2,b=2 100000")
    copy_up(plant)
    plant.kill()
    wire, plant.parent = plant.parent, None
    replace_box(plant, tmp_path / "old.tar")
    write("m b=3 30", "m a=3 40")
    plant.kill()
    plant.parent = wire
    plant.restart(parent_may="none")

    sql = "SELECT epoch(time), a, b FROM m ORDER BY 1"
    refused = ask(cloud, sql).json()
    assert (refused["missing_sites"], "parent_may" in refused["detail"]) == (["plant"], True)
    plant.kill()
    plant.restart(parent_may="restore")
    assert values(cloud, sql) == [[10, 2, 1], [20, 1, 1], [30, 2, 3], [40, 3, None], [1e5, 2, 2]]
    assert archived(cloud) == [("plant", "m", "archived", 1)]
    write("m b=4 100000")
    assert values(cloud, sql)[-2:] == [[40, 3, None], [1e5, 2, 4]]


def test_a_box_that_started_on_the_wrong_folder_loses_and_doubles_nothing(pair, tmp_path):
    cloud, plant = pair
    plant.client.write("m", [{"n": 1}])
    copy_up(plant)
    (held,) = replicas(cloud, "m")
    plant.kill()
    shutil.copytree(plant.folder_of("datastore"), tmp_path / "right")
    replace_box(plant)
    plant.client.write("m", [{"n": 2}])
    copy_up(plant)
    assert values(cloud, "SELECT sum(n) FROM m") == [3]

    plant.kill()
    shutil.rmtree(plant.folder_of("datastore"))
    shutil.copytree(tmp_path / "right", plant.folder_of("datastore"))
    plant.restart()
    assert values(cloud, "SELECT sum(n) FROM m") == [3]
    assert held in replicas(cloud, "m")
    assert run("archive", "discard", "plant", url=cloud.url).exit_code == 1
    succeeds("archive", "discard", "plant", "--stream", "m", "--yes", url=cloud.url)
    assert values(cloud, "SELECT sum(n) FROM m") == [1]


def retire(parent, site):
    site.kill()
    url = f"{parent.url_of('manager')}/v1/resources/site/{site.name}"
    parent.http.put(url, json={"retired": True}).raise_for_status()


def test_a_retired_sites_replicas_stay_in_every_answer_at_every_tier(fleet):
    cloud = fleet.start("cloud", replication="replicate-all", split=True)
    plant = fleet.start("plant", parent=cloud, replication="replicate-all")
    line = fleet.start("line", parent=plant)
    for site in (line, plant):
        site.client.write("m", [{site.name: 1}])
        copy_up(site)
    eventually(lambda: len(replicas(cloud, "m")) == 2)
    line.client.write("m", [{"line": 1}])

    def is_whole():
        answer = ask(cloud, "SELECT _site, line, plant FROM m ORDER BY 1").json()
        return answer.get("rows") == [["line", 1, None], ["plant", None, 1]]

    line.kill()
    retire(plant, line)
    eventually(is_whole)
    assert values(cloud, "SELECT count(*) FROM m WHERE _site = 'line'") == [1]
    assert values(cloud, "SELECT count(*) FROM m WHERE _site <> 'line'") == [1]
    retire(cloud, plant)
    eventually(is_whole)
    cloud.stop()
    cloud.restart()
    assert is_whole()
    assert cloud.links().sites == []
    assert {("line", "m", "retired", 1), ("plant", "m", "retired", 1)} <= set(archived(cloud))
    assert "once a box has joined" in run("archive", "send-back", "plant", url=cloud.url).stderr
