"""Starts a fleet's sites and their workers as forks, since imports are most of a start's cost."""

import itertools
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import cast

from narrows.runtime import worker_process
from narrows_loadgen import forking
from narrows_loadgen.processes import Process

# Forks share their template's hash seed. Sites take turns, so that neighbours order sets apart, and
# so do a site's workers, so that a pipeline's next process does.
_TEMPLATES = 3
# A test may change these and still get a fork: no import reads them.
_READ_LATER: tuple[str, ...] = ("NARROWS_", "PYTEST_")
# Polars and scikit-learn set these for themselves, when a test imports them.
_READ_LATER += ("_RJEM_", "KMP_")
# A fork puts this on its path. To replace a module that its template has loaded, start cold.
_READ_LATER += ("PYTHONPATH",)


class _Forked(Process):
    def __init__(
        self, address: str, command: Sequence[str], log: Path, env: Mapping[str, str]
    ) -> None:
        with log.open("ab") as output, Path(os.devnull).open() as nothing:
            files = {0: nothing.fileno(), 1: output.fileno(), 2: output.fileno()}
            fork = forking.Fork(address, command, env, Path.cwd(), files)
        self._child = cast("subprocess.Popen[bytes]", fork)
        self.pid = self._child.pid
        self._descendants = []

    def _dismiss_watchdog(self) -> None:
        """Its template is its watchdog."""


class Starter:
    """`start` stands in for `Process`. While `cold` is set, it is `Process`."""

    def __init__(self, templates: int = _TEMPLATES) -> None:
        self.cold = False
        # The command line sets this before its imports, also when a test calls it in this process.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        self._env = _read_at_import(os.environ)
        self._path = {name: os.environ[name] for name in os.environ.keys() & {"PYTHONPATH"}}
        self._templates = templates
        self._turns = itertools.cycle(range(templates))
        self._addresses: dict[int, str] = {}
        self._workers: list[str] = []
        self._cleanup = ExitStack()

    def start(self, command: Sequence[str], log: Path, env: Mapping[str, str]) -> Process:
        if self.cold or _read_at_import(env) != self._env:
            return Process(command, log, env)
        return _Forked(self.address(), command, log, env)

    def address(self) -> str:
        """Of the template whose turn it is to run `python -m narrows`."""
        while len(self._workers) < self._templates:
            self._workers.append(self._template(self._env | worker_process._ENVIRONMENT))
        if (turn := next(self._turns)) not in self._addresses:
            workers = self._workers[turn:] + self._workers[:turn]
            self._addresses[turn] = self._template(self._env, *workers)
        return self._addresses[turn]

    def close(self) -> None:
        self._cleanup.close()

    def _template(self, env: dict[str, str], *arguments: str) -> str:
        address = f"{self._cleanup.enter_context(tempfile.TemporaryDirectory())}/template"
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.bind(address)
            listener.listen()
            template = subprocess.Popen(
                [sys.executable, "-P", forking.__file__, str(listener.fileno()), *arguments],
                env=env | self._path,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
        self._cleanup.enter_context(template)
        template.wait()
        return address


def _read_at_import(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if not name.startswith(_READ_LATER)}
