"""A child process that runs users' SQL or code, so that it can be killed and its memory capped."""

import contextlib
import os
import resource
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from narrows.model.errors import NarrowsError

NICENESS = 5

# Other allocators reserve far more than they use, and the worker's limit counts what is reserved.
_ENVIRONMENT = {"ARROW_DEFAULT_MEMORY_POOL": "system", "OPENBLAS_NUM_THREADS": "1"}


class WorkerProcess:
    """The parent's end. Its methods block."""

    def __init__(self, module: str, folder: Path, memory_bytes: int) -> None:
        """The module calls `join_parent`, and then `give_way`. It gets no setting."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(theirs.fileno()), str(memory_bytes)],
                cwd=folder,
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env={k: v for k, v in os.environ.items() if "NARROWS" not in k} | _ENVIRONMENT,
            )
            self.channel = Connection(ours.detach())
        self.last_used = time.monotonic()

    def do(self, job: object) -> Any:
        self.channel.send(job)
        return self.channel.recv()

    def end(self) -> None:
        """Also makes a `do` in another thread fail."""
        with self.process:
            self.process.kill()


def join_parent() -> tuple[Connection, int]:
    """The channel, and the limit on memory. The process ends with its parent from here on."""

    def exit_with_parent() -> None:
        os.read(0, 1)
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
    return Connection(int(sys.argv[1])), int(sys.argv[2])


def answer_jobs(channel: Connection, do: Callable[[Any], object]) -> None:
    """Send each job's outcome, or its NarrowsError, until the parent hangs up."""
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            try:
                channel.send(do(channel.recv()))
            except NarrowsError as error:
                channel.send(error)


def give_way(memory_bytes: int, niceness: int = NICENESS) -> None:
    """To ingest. The process may grow by `memory_bytes` from here."""
    os.nice(niceness)
    # DuckDB's own limit is no hard cap. This one makes an allocation fail, which can be caught.
    baseline = getattr(psutil.Process().memory_info(), "data", 0)
    with contextlib.suppress(ValueError):  # A lower limit is in force already.
        resource.setrlimit(resource.RLIMIT_DATA, (baseline + memory_bytes,) * 2)
    with contextlib.suppress(OSError):  # Linux only.
        Path("/proc/self/oom_score_adj").write_text("1000")
