"""The latest value of every machine, asked from above."""

import pytest

from narrows_loadgen.plant import START_S
from tests.support.live import eventually, replicas

LATEST = (
    "SELECT machine, last(v, time), last(w, time), epoch(max(time))::BIGINT - {} "
    "FROM {} GROUP BY machine ORDER BY machine"
)
MONTHS_AGO = -120 * 86_400


@pytest.fixture(scope="module")
def pair(shared_fleet):
    cloud = shared_fleet.start("cloud", replication="replicate-all")
    return cloud, shared_fleet.start("plant", parent=cloud)


def write(plant, stream, *rows):
    lines = (f"{stream},machine={m} {fields} {START_S + at}" for m, fields, at in rows)
    plant.client.write_lines("\n".join(lines), precision="s")


def latest(site, stream):
    return site.client.query(LATEST.format(START_S, stream))["rows"]


def test_a_silent_machine_is_listed_and_replicas_above_change_nothing(pair):
    cloud, plant = pair
    write(plant, "hall", ("silent", "v=1,w=2", MONTHS_AGO), ("busy", "v=3,w=4", 0))
    write(plant, "hall", ("busy", "v=5", 10))
    expected = [["busy", 5, 4, 10], ["silent", 1, 2, MONTHS_AGO]]
    assert latest(cloud, "hall") == expected
    plant.client.flush()
    eventually(lambda: replicas(cloud, "hall"))
    assert latest(cloud, "hall") == expected

    write(plant, "hall", ("busy", "v=6", 10), ("busy", "v=7,w=8", 5))
    expected[0] = ["busy", 6, 8, 10]
    assert latest(cloud, "hall") == expected
    plant.client.flush()
    assert latest(cloud, "hall") == latest(plant, "hall") == expected


def test_the_answer_needs_no_partition(pair):
    _, plant = pair
    write(plant, "yard", ("silent", "v=1,w=2", MONTHS_AGO), ("busy", "v=3,w=4", 0))
    plant.client.flush()
    (partition,) = [one for one in plant.client.partitions() if one["stream"] == "yard"]
    (path,) = plant.folder_of("datastore").rglob(partition["file"])
    eventually(lambda: replicas(pair[0], "yard"))
    path.unlink()
    assert latest(plant, "yard") == [["busy", 3, 4, 0], ["silent", 1, 2, MONTHS_AGO]]
