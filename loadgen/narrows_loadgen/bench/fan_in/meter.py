"""What a step costs one site, apart from the others that share its machine."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

import psutil

from narrows_loadgen.bench.usage import cpu_s_of, memory_bytes_of

# A site does some of a step's work after it has answered.
_AFTERMATH_S = 0.3


@dataclass(frozen=True)
class Cost:
    cpu_ms: float
    wall_ms: float
    bytes: float | None = None


class Meter:
    """Counts a process with its workers. Unlike `Usage` it never samples, nor waits for quiet."""

    def __init__(self, pid: Callable[[], int]) -> None:
        self._pid = pid

    def cost(self, step: Callable[[], int | None], times: int = 1) -> Cost:
        """The mean of `times` runs. `step` may return a count of bytes."""
        pid, before_s, began = self._pid(), self.cpu_s(), time.monotonic()
        sizes = [size for _ in range(times) if (size := step()) is not None]
        wall_s = time.monotonic() - began
        time.sleep(_AFTERMATH_S)
        cpu_s = self.cpu_s() - (before_s if self._pid() == pid else 0)
        return Cost(1000 * cpu_s / times, 1000 * wall_s / times, fmean(sizes) if sizes else None)

    def cpu_s(self) -> float:
        return cpu_s_of(self._family())

    def memory_mb(self) -> float:
        return memory_bytes_of(self._family()) / 1e6

    def open_files(self) -> int:
        return int(psutil.Process(self._pid()).num_fds())

    def _family(self) -> list[psutil.Process]:
        try:
            root = psutil.Process(self._pid())
            return [root, *root.children(recursive=True)]
        except psutil.NoSuchProcess:  # It has been stopped, for the step to start it.
            return []
