"""A small ext4 file system in a file, which can be filled, and can lose its power."""

import errno
import fcntl
import os
import shutil
import struct
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path
from typing import BinaryIO

from narrows.model.errors import NarrowsError
from narrows_loadgen.processes import wait_until

_BYTES = 256 * 2**20
_BLOCK_BYTES = 4096
_SHUTDOWN, _WITHOUT_FLUSHING = 0x8004587D, struct.pack("I", 2)
# Nothing is to be saved unasked: not by the journal's timer, nor because a file was renamed.
# The image outlives a cut in the host's cache, so barriers would only cost time.
_OPTIONS = "loop,commit=600,noauto_da_alloc,barrier=0"
# Its standard input closes when the owner ends, however that happens.
_WATCHDOG = 'read -r _; umount --lazy "$1"'


class Disk:
    """Mounted at `folder`, which it makes, with its image beside that."""

    @staticmethod
    def absent() -> str | None:
        try:
            with tempfile.TemporaryDirectory() as folder, closing(Disk(Path(folder) / "trial")):
                return None
        except (NarrowsError, OSError) as error:
            return f"no ext4 image can be mounted, which needs root and e2fsprogs ({error})"

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self._image = self.folder.with_suffix(".ext4")
        self._ballast = self.folder / "ballast"
        folder.mkdir(parents=True)
        with self._image.open("xb") as image:
            image.truncate(_BYTES)
        _run("mkfs.ext4", "-q", "-m0", f"-b{_BLOCK_BYTES}", self._image)
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "sh", self.folder],
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            self._mount()
        except BaseException:
            self.close()
            raise

    def fill(self, spare_blocks: int) -> None:
        with self._opened_ballast() as ballast:
            size, step = 0, _BYTES
            while step >= _BLOCK_BYTES:
                try:
                    os.posix_fallocate(ballast.fileno(), size, step)
                    size += step
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise
                    step //= 2
            ballast.truncate(max(0, size - spare_blocks * _BLOCK_BYTES))
            os.fsync(ballast.fileno())

    def free(self) -> None:
        with self._opened_ballast() as ballast:
            os.fsync(ballast.fileno())

    def cut_power(self) -> None:
        """Discard all that was not synced, and mount it again. Its users must be dead."""
        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            self._check_is_ours(descriptor)
            fcntl.ioctl(descriptor, _SHUTDOWN, _WITHOUT_FLUSHING)
        finally:
            os.close(descriptor)
        # A killed worker may take a moment to let go of it.
        wait_until(self._unmount, 30, lambda: f"{self.folder} stays busy.", poll_s=0.1)
        self._mount()

    def close(self) -> None:
        self._watchdog.communicate()

    def _opened_ballast(self) -> BinaryIO:
        ballast = self._ballast.open("wb")
        self._check_is_ours(ballast.fileno())
        return ballast

    def _check_is_ours(self, descriptor: int) -> None:
        """Were the image not mounted, the machine's own disk would be filled or shut down."""
        device = os.fstat(descriptor).st_dev
        backing = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/loop/backing_file")
        if not backing.exists() or backing.read_text().rstrip("\n") != str(self._image):
            raise NarrowsError(f"{self._image} is no longer mounted at {self.folder}.")

    def _mount(self) -> None:
        _run("mount", "-t", "ext4", "-o", _OPTIONS, self._image, self.folder)

    def _unmount(self) -> bool:
        return not subprocess.run(["umount", self.folder], capture_output=True).returncode


def _run(name: str, *arguments: str | Path) -> None:
    program = shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin") or name
    done = subprocess.run([program, *arguments], capture_output=True, text=True)
    if done.returncode:
        raise NarrowsError(f"{name} failed: {' '.join(done.stderr.split())}")
