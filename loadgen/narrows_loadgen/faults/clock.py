"""A wall clock for some processes alone.

libfaketime 0.9.10 would do, but it makes Python's `time.sleep` fail unless it moves the monotonic
clock too.
"""

import shutil
import struct
import subprocess
from pathlib import Path

from narrows.model.errors import NarrowsError


class Clock:
    """Processes that are started with `env` follow it."""

    @staticmethod
    def absent() -> str | None:
        return None if shutil.which("gcc") else "gcc is not installed"

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        library, self._offset = folder / "clock.so", folder / "offset"
        source = Path(__file__).with_suffix(".c")
        building = ["gcc", "-shared", "-fPIC", "-O1", "-o", str(library), str(source), "-ldl"]
        if (done := subprocess.run(building, capture_output=True, text=True)).returncode:
            raise NarrowsError(f"Cannot compile {source}:\n{done.stderr}")
        self._offset.write_bytes(bytes(8))
        self.env = {"LD_PRELOAD": str(library), "CLOCK_OFFSET_FILE": str(self._offset)}

    def set(self, ahead_s: int) -> None:
        with self._offset.open("r+b") as file:
            file.write(struct.pack("q", ahead_s))
