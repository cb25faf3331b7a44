"""The faults are real."""

import errno
import os
import subprocess
import sys
import time
from contextlib import closing

import pytest

from narrows.model.errors import NarrowsError
from narrows.runtime.folder import write_durably
from narrows_loadgen.faults.clock import Clock
from narrows_loadgen.faults.disk import Disk
from narrows_loadgen.processes import wait_until


@pytest.fixture
def disk(tmp_path):
    if reason := Disk.absent():
        pytest.skip(reason)
    with closing(Disk(tmp_path / "disk")) as made:
        yield made
    assert not made.folder.is_mount()


def test_a_power_cut_keeps_only_what_was_synced(disk):
    for name in ("kept", "grown", "moved"):
        write_durably(disk.folder / name, b"synced")
    with (disk.folder / "grown").open("ab") as file:
        file.write(b", and more")
    (disk.folder / "new").write_bytes(b"never synced")
    (disk.folder / "moved").rename(disk.folder / "elsewhere")
    disk.cut_power()
    left = {path.name: path.read_bytes() for path in disk.folder.iterdir() if path.is_file()}
    assert left == dict.fromkeys(("kept", "grown", "moved"), b"synced")


def test_a_full_disk_refuses_writes_until_it_is_freed(disk):
    disk.fill(spare_blocks=1)
    with pytest.raises(OSError) as refusal:
        write_durably(disk.folder / "file", bytes(20_000))
    assert refusal.value.errno == errno.ENOSPC
    disk.free()
    write_durably(disk.folder / "file", bytes(20_000))


def test_a_folder_that_is_not_its_own_mount_fails_the_check(disk, tmp_path):
    with (tmp_path / "file").open("wb") as file, pytest.raises(NarrowsError, match="mounted"):
        disk._check_is_ours(file.fileno())


def test_a_mount_does_not_outlive_an_owner_that_is_killed(disk, tmp_path):
    script = """
import os, pathlib, sys
from narrows_loadgen.faults.disk import Disk
disk = Disk(pathlib.Path(sys.argv[1]))
print(disk.folder.is_mount(), flush=True)
os.kill(os.getpid(), 9)"""
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "other"], capture_output=True)
    assert done.stdout == b"True\n"
    wait_until(lambda: not (tmp_path / "other").is_mount(), 30, lambda: "It is still mounted.")


@pytest.mark.parametrize("ahead_s", [10**7, -(10**7)])
def test_a_clock_jumps_in_a_running_process_whose_timers_go_on(tmp_path, ahead_s):
    if reason := Clock.absent():
        pytest.skip(reason)
    clock = Clock(tmp_path / "clock")
    script = """
import threading, time
print(time.time(), time.monotonic(), flush=True)
input()
time.sleep(0.01), threading.Event().wait(0.01)
print(time.time(), time.monotonic())"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], env=os.environ | clock.env, **pipes) as p:
        before = [float(word) for word in p.stdout.readline().split()]
        clock.set(ahead_s)
        after = [float(word) for word in p.communicate(b"\n")[0].split()]
    assert before[0] == pytest.approx(time.time(), abs=1000)
    assert after == pytest.approx([before[0] + ahead_s, before[1]], abs=1000)
