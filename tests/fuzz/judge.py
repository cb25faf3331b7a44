"""Gives a target one input at a time, within limits on time and memory."""

import faulthandler
import hashlib
import os
import re
import resource
import signal
import traceback
from pathlib import Path

MAX_CPU_S = 5
MAX_GROWTH_BYTES = 200 * 2**20

_MAX_DATA_BYTES = 4 * 2**30
_PEAK = re.compile(rb"VmHWM:\s*(\d+) kB")


class Judge:
    """Keeps the first input of each fault in `folder`, beside an account of it.

    A crash or a hang ends the process, and leaves its input in `NAME.running`.
    """

    def __init__(self, name, target, folder):
        self.runs, self.accepted, self.faults = 0, 0, {}
        self._name, self._target, self._folder = name, target, Path(folder)
        self._running = self._folder / f"{name}.running"
        self._file = os.open(self._running, os.O_WRONLY | os.O_CREAT)
        self._status = os.open("/proc/self/status", os.O_RDONLY)
        self._clear = os.open("/proc/self/clear_refs", os.O_WRONLY)
        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_DATA_BYTES, _MAX_DATA_BYTES))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        # Python's own handlers would wait for a regular expression or a library to return.
        faulthandler.register(signal.SIGPROF, chain=True)

    def __call__(self, content):
        self.runs += 1
        os.ftruncate(self._file, os.pwrite(self._file, content, 0))
        os.write(self._clear, b"5")  # Resets the peak.
        before = self._peak_bytes()
        signal.setitimer(signal.ITIMER_PROF, MAX_CPU_S)
        try:
            self._target.read(content)
            self.accepted += 1
        except self._target.refusals:
            pass
        except BaseException as error:  # A panic in Rust is no Exception.
            if isinstance(error, KeyboardInterrupt):
                raise
            place = traceback.extract_tb(error.__traceback__)[-1]
            what = f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}"
            self._keep(what, content, traceback.format_exc(-8))
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
        if (growth := self._peak_bytes() - before) > MAX_GROWTH_BYTES:
            self._keep("too much memory", content, f"{growth} bytes for {len(content)}")

    def finish(self):
        self._running.unlink()
        for descriptor in (self._file, self._status, self._clear):
            os.close(descriptor)
        return {
            "target": self._name,
            "runs": self.runs,
            "accepted": self.accepted,
            "faults": self.faults,
        }

    def _peak_bytes(self):
        return 1024 * int(_PEAK.search(os.pread(self._status, 4096, 0))[1])

    def _keep(self, what, content, account):
        if what not in self.faults:
            path = self._folder / f"{self._name}-{hashlib.sha256(content).hexdigest()[:8]}"
            path.write_bytes(content)
            path.with_suffix(".txt").write_text(account, errors="replace")
            self.faults[what] = str(path)
