"""A template: a process that has done a program's imports, and runs the program in forks of itself.

Run as `forking.py LISTENER_FD [WORKERS_ADDRESS...]`. With addresses it is a site's template, and
its sites get their workers from the templates there.
"""

import fcntl
import gc
import itertools
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

from narrows.runtime.allocator import reuse_memory
from narrows.runtime.heap import spare_dataframes

# Each kind that is forked, and what it imports. The others are few, or are sought among children.
_WORKERS = {
    "narrows_datastore.sql": "narrows_datastore.sql.worker",
    "narrows_analytics.engine": "narrows_analytics.engine.worker",
}

_SITE_IMPORTS = (
    "narrows.cli.serve",
    "narrows.runtime.app",
    "narrows.runtime.logs",
    "narrows.runtime.server",
    "narrows.runtime.settings_sources",
    # Dependencies load these on first use.
    "anyio._backends._asyncio",
    "numpy.ma",
    "pydantic.v1",
    "uvicorn.lifespan.on",
    "uvicorn.loops.uvloop",
    "uvicorn.protocols.http.auto",
    "uvicorn.protocols.websockets.auto",
)
_MAX_MESSAGE_BYTES = 2**17


class Fork:
    """Stands in for the `Popen` of `python -m MODULE ...`, in a session of its own.

    `files` maps the fork's descriptors to ours. The fork is killed if this process dies.
    """

    def __init__(
        self,
        address: str,
        command: Sequence[str],
        env: Mapping[str, str],
        cwd: Path,
        files: Mapping[int, int],
    ) -> None:
        self.returncode: int | None = None
        self._command = command
        self._line = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._line.connect(address)
        order = json.dumps([command, dict(env), str(cwd), list(files)])
        socket.send_fds(self._line, [order.encode()], list(files.values()))
        self.pid = int(self._line.recv(32))

    def poll(self) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        if self.returncode is None:
            if not _readable([self._line.fileno()], timeout):
                raise subprocess.TimeoutExpired(self._command, timeout or 0)
            # The message stays, for any other thread that waits.
            self.returncode = int(self._line.recv(32, socket.MSG_PEEK))
        return self.returncode

    def terminate(self) -> None:
        self._signal(signal.SIGTERM)

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def __del__(self) -> None:
        self._line.close()

    def _signal(self, number: int) -> None:
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)


class _Worker(Fork):
    def __init__(
        self,
        address: str,
        command: Sequence[str],
        *,
        cwd: Path,
        stdin: int,
        pass_fds: Iterable[int],
        env: Mapping[str, str],
    ) -> None:
        assert stdin == subprocess.PIPE
        theirs, ours = os.pipe()
        self._stdin = os.fdopen(ours, "wb")
        try:
            files = {0: theirs, 1: 1, 2: 2} | {number: number for number in pass_fds}
            super().__init__(address, command, env, cwd, files)
        finally:
            os.close(theirs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stdin.close()
        self.wait()


def _fork_workers_from(addresses: Sequence[str]) -> None:
    from narrows.runtime import worker_process

    turns = {module: itertools.cycle(addresses) for module in _WORKERS}

    def start(command: Sequence[str], **options: Any) -> object:
        if turn := turns.get(command[command.index("-m") + 1]):
            return _Worker(next(turn), command, **options)
        return subprocess.Popen(command, **options)

    vars(worker_process)["subprocess"] = SimpleNamespace(**vars(subprocess) | {"Popen": start})


def _readable(numbers: Iterable[int], timeout_s: float | None = None) -> set[int]:
    watched = select.poll()
    for number in numbers:
        watched.register(number, select.POLLIN)
    return {number for number, _ in watched.poll(timeout_s and timeout_s * 1000)}


def _serve(listener: socket.socket) -> tuple[list[str], dict[str, str], str, list[int], list[int]]:
    """Returns only in a fork, with its order. Ends, with every fork, when standard input closes."""
    woken, waker = socket.socketpair()
    waker.setblocking(False)
    signal.set_wakeup_fd(waker.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    lines: dict[int, socket.socket] = {}
    while True:
        ready = _readable([0, *(each.fileno() for each in (listener, woken, *lines.values()))])
        if woken.fileno() in ready:
            woken.recv(4096)
        for pid, line in list(lines.items()):
            if abandoned := ready & {0, line.fileno()}:
                os.kill(pid, signal.SIGKILL)
            ended, status = os.waitpid(pid, 0 if abandoned else os.WNOHANG)
            if ended:
                with lines.pop(pid), suppress(ConnectionError):
                    line.send(b"%d" % os.waitstatus_to_exitcode(status))
        if 0 in ready:
            os._exit(0)
        if listener.fileno() not in ready:
            continue

        line, _ = listener.accept()
        order, files, *_ = socket.recv_fds(line, _MAX_MESSAGE_BYTES, 16)
        if not order:  # Whoever called has been killed.
            line.close()
            continue
        if not (pid := os.fork()):
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for each in (listener, woken, waker, line, *lines.values()):
                each.close()
            command, env, cwd, numbers = json.loads(order)
            return command, env, cwd, numbers, files
        lines[pid] = line
        for number in files:
            os.close(number)
        with suppress(ConnectionError):
            line.send(b"%d" % pid)


def _become(
    command: list[str], env: dict[str, str], cwd: str, numbers: list[int], files: list[int]
) -> None:
    os.setsid()
    clear = [fcntl.fcntl(file, fcntl.F_DUPFD, max(numbers) + 1) for file in files]
    for file in files:
        os.close(file)
    for file, number in zip(clear, numbers, strict=True):
        os.dup2(file, number)
        os.close(file)
    os.chdir(cwd)
    added = env.get("PYTHONPATH", "").split(os.pathsep)
    sys.path[:0] = [folder for folder in added if folder and folder not in sys.path]
    os.environ.clear()
    os.environ.update(env)
    sys.orig_argv, sys.argv = command, command[command.index("-m") + 1 :]
    gc.enable()
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


def _main(listener: str, *workers: str) -> None:
    if os.fork():  # Some tests count the children of their own process.
        os._exit(0)
    gc.disable()
    if workers:
        reuse_memory()  # `narrows serve` would be too late: pyarrow has chosen by then.
    spare_dataframes()
    services = [point.module for point in entry_points(group="narrows.services")]
    for name in (*_SITE_IMPORTS, *services) if workers else _WORKERS.values():
        # What cannot be imported fails again in the fork, which has a log to say so in.
        with suppress(Exception):
            import_module(name)
    if workers:
        _fork_workers_from(workers)
    gc.freeze()
    _become(*_serve(socket.socket(fileno=int(listener))))


if __name__ == "__main__":
    _main(*sys.argv[1:])
