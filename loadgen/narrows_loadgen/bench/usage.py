"""The CPU time and memory of a server, with every process that it has started."""

import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

import psutil

_SAMPLE_S = 0.05
_QUIET_S = 0.5
_QUIET_CORES = 0.05
_SETTLE_TIMEOUT_S = 60


def cpu_s_of(processes: Iterable[psutil.Process]) -> float:
    """With that of their children who have ended."""
    total = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total


def memory_bytes_of(processes: Iterable[psutil.Process]) -> int:
    """Summed PSS, or RSS on systems that have none."""
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            info = process.memory_full_info()
            total += getattr(info, "pss", info.rss)
    return total


class Usage:
    """Counts from entry to exit. Both wait for the server to idle, so background work counts."""

    def __init__(self, pid: int) -> None:
        self.cpu_s = self.wall_s = 0.0
        self.peak_bytes = 0
        self._root = psutil.Process(pid)
        self._done = threading.Event()
        self._sampler = threading.Thread(target=self._sample, name="usage")

    def __enter__(self) -> Self:
        self._cpu_before_s = self._settled_cpu_s()
        self._began = time.monotonic()
        self._sampler.start()
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        try:
            if error_type is None:
                self.cpu_s = self._settled_cpu_s() - self._cpu_before_s
                self.wall_s = time.monotonic() - self._began
        finally:
            self._done.set()
            self._sampler.join()

    def _family(self) -> list[psutil.Process]:
        return [self._root, *self._root.children(recursive=True)]

    def _settled_cpu_s(self) -> float:
        deadline, before = time.monotonic() + _SETTLE_TIMEOUT_S, cpu_s_of(self._family())
        while True:
            time.sleep(_QUIET_S)
            now = cpu_s_of(self._family())
            if now - before < _QUIET_CORES * _QUIET_S or time.monotonic() > deadline:
                return now
            before = now

    def _sample(self) -> None:
        while not self._done.wait(_SAMPLE_S):
            with suppress(psutil.NoSuchProcess):
                self.peak_bytes = max(self.peak_bytes, memory_bytes_of(self._family()))
