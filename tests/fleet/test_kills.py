"""SIGKILL at either end loses no acknowledged row and doubles none."""

import random
import subprocess
import sys
import threading
import time

import pytest

from narrows.client import Client, Unavailable
from narrows.formats.wire import encode_table
from narrows_loadgen.plant import Plant, line_protocol
from narrows_loadgen.wire import Wire
from tests.support.live import ask, eventually, replicas, set_policy

both_layouts = pytest.mark.parametrize(
    "split", [False, True], ids=["one process", "separate processes"]
)


class Writer(threading.Thread):
    """Writes numbered batches to both kinds of stream, retrying each until acknowledged."""

    def __init__(self, url):
        super().__init__()
        self.url, self.batches, self.stop = url, 0, threading.Event()

    def run(self):
        with Client(self.url) as client:
            while not self.stop.is_set() and self.batches < 20_000:
                ids = range(self.batches * 20, self.batches * 20 + 20)
                rows = [{"id": number} for number in ids]
                lines = "\n".join(f"series,m=m{n % 7} id={n}i {n}" for n in ids)
                self.insist(client.write, "appended", rows, idempotency_key=str(self.batches))
                self.insist(client.write_lines, lines, precision="s")
                self.batches += 1

    def insist(self, write, *arguments, **options):
        for _ in range(2000):
            try:
                return write(*arguments, **options)
            except Unavailable:
                time.sleep(0.05)
        raise AssertionError("the site never came back")


def counts(site, stream):
    sql = f"SELECT count(*), count(DISTINCT id), max(id) + 1 FROM {stream}"
    return site.client.query(sql)["rows"][0]


@both_layouts
def test_kills_at_random_moments_of_writing_sealing_and_copying(fleet, split):
    cloud = fleet.start("cloud", split=split, replication="replicate-all")
    plant = fleet.start("plant", parent=cloud, split=split, partition_rows=1000, seal_after_s=0.05)
    pick, writer = random.Random(split), Writer(plant.url)
    writer.start()
    try:
        victims = [(plant, "datastore")] * 3 + [(cloud, "datastore"), (plant, "broker")]
        for site, service in [*victims, (cloud, "broker"), (cloud, "manager"), (plant, None)]:
            written = writer.batches
            eventually(lambda written=written: writer.batches > written + 10)
            time.sleep(pick.uniform(0, 1.2))
            site.kill(service)
            site.restart()
    finally:
        writer.stop.set()
        writer.join()
    for stream in ("appended", "series"):
        assert counts(plant, stream) == counts(cloud, stream) == [writer.batches * 20] * 3
    assert replicas(cloud)


def kill_when_a_partition_is_being_written(site, *, patience_s=60):
    folder = site.folder_of("datastore") / "datastore" / "partitions"
    before, deadline = set(folder.iterdir()), time.monotonic() + patience_s
    while set(folder.iterdir()) <= before:
        assert time.monotonic() < deadline
    site.kill("datastore")


@both_layouts
def test_kills_in_the_middle_of_sealing_and_of_compaction(fleet, split):
    # With no parent, it has no rows about its link to seal beside these.
    plant = fleet.start("plant", split=split)
    source, rows = Plant(100), 0
    sql = "SELECT count(*), count(DISTINCT (machine, epoch(time))) FROM m"

    def flush():
        try:
            plant.client.flush()
        except Unavailable:
            return

    for turn in range(4):
        plant.client.write_lines(line_protocol("m", source.advance(100)))
        rows += 10_000
        if turn < 2:
            flushing = threading.Timer(0.1, flush)
            flushing.start()
            kill_when_a_partition_is_being_written(plant)
            flushing.join()
            plant.restart()
            assert plant.client.query(sql)["rows"] == [[rows, rows]]
        plant.client.flush()

    # The fourth small partition sets off their compaction, unless that has been very quick.
    folder = plant.folder_of("datastore") / "datastore" / "partitions"
    deadline = time.monotonic() + 60
    while len(list(folder.iterdir())) == 4:
        assert time.monotonic() < deadline
    plant.kill("datastore")
    plant.restart()
    assert plant.client.query(sql)["rows"] == [[rows, rows]]
    eventually(lambda: len(plant.client.partitions()) == len(list(folder.iterdir())) == 1)
    assert plant.client.query(sql)["rows"] == [[rows, rows]]

    plant.kill()
    cloud = plant.parent = fleet.start("cloud", split=split)
    plant.restart()
    eventually(lambda: any(site.connected for site in cloud.links().sites))
    assert cloud.client.query(sql)["rows"] == [[rows, rows]]


@both_layouts
def test_a_transfer_resumes_after_either_end_is_killed(fleet, split):
    cloud = fleet.start("cloud", split=split, replication="ship-only")
    wire = Wire(cloud)
    plant = fleet.start("plant", parent=wire, split=split)
    table = Plant(100).advance(1500)
    plant.client.write_lines(line_protocol("m", table))
    plant.client.flush()
    size = len(encode_table(table.sort_by("machine")))
    incoming = cloud.folder_of("datastore") / "datastore" / "incoming"

    def arrived():
        return sum(path.stat().st_size for path in incoming.glob("*"))

    step = size // 6
    wire.stall_after(step)
    set_policy(cloud, "replicate-all", stream="m")
    for site, service in [
        (plant, "datastore"),
        (cloud, "datastore"),
        (plant, "broker"),
        (cloud, "broker"),
    ]:
        assert wire.stalled.wait(60)
        eventually(lambda: arrived() > wire.up * 0.6)
        assert not replicas(cloud)
        site.kill(service)
        wire.cut()
        wire.mend()
        wire.stall_after(step)
        site.restart(wait=False)
        site.wait_ready()
    wire.mend()

    (replica,) = eventually(lambda: replicas(cloud))
    assert replica["rows"] == len(table)
    assert wire.up < 1.25 * size
    sql = "SELECT count(*), sum(cycles) FROM m"
    expected = [[len(table), sum(table["cycles"].to_pylist())]]
    assert cloud.client.query(sql)["rows"] == expected
    plant.kill()
    assert ask(cloud, sql, allow_partial=True).json()["rows"] == expected


def test_a_second_process_cannot_open_the_folder(fleet):
    site = fleet.start("plant")
    second = subprocess.run(
        [sys.executable, "-m", "narrows", "serve", "--site", "plant", "--listen", "127.0.0.1:0"],
        env={"NARROWS_DATA": str(site.folder_of("datastore"))},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert second.returncode == 1
    assert "Another process is using the data folder" in second.stderr
