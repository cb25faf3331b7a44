"""Child processes that do not outlive whoever started them."""

import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from narrows.model.errors import NarrowsError

_STOP_S = 20
_POLL_S = 0.03

# The server gives the watchdog its pid before it starts, so that it is never unwatched. After that,
# the watchdog's pipe closes without a word only if the owner has died.
_ANNOUNCE = 'echo $$ >&0 && exec "$@" </dev/null'
_WATCHDOG = 'read -r pid && { read -r _ || kill -9 "$pid"; }'


class Process:
    """A server whose output is appended to `log`. It is killed if this process dies."""

    def __init__(self, command: Sequence[str], log: Path, env: Mapping[str, str] | None = None):
        # Sessions of their own keep the terminal's Ctrl-C away: the owner ends them in order.
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG],
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        with log.open("ab") as output:
            self._child = subprocess.Popen(
                ["/bin/sh", "-c", _ANNOUNCE, "sh", *command],
                env=env,
                stdin=self._watchdog.stdin,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.pid = self._child.pid
        self._descendants: list[psutil.Process] = []

    @property
    def running(self) -> bool:
        if self._child.poll() is None:
            return True
        self._dismiss_watchdog()
        return False

    @property
    def exit_code(self) -> int | None:
        return None if self.running else self._child.returncode

    def ask_to_stop(self) -> None:
        """SIGTERM, without waiting."""
        self._note_descendants()
        self._child.terminate()

    def await_stop(self) -> None:
        """Wait for it to end, and kill it if it takes too long."""
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(_STOP_S)
        self.kill()

    def kill(self) -> None:
        """SIGKILL, to it and to the workers that it started."""
        self._note_descendants()
        self._child.kill()
        self._child.wait()
        self._dismiss_watchdog()
        while self._descendants:
            with suppress(psutil.NoSuchProcess):
                self._descendants.pop().kill()

    def _dismiss_watchdog(self) -> None:
        """Once the child is reaped, its pid may become another process's."""
        if self._watchdog.returncode is None:
            self._watchdog.communicate(b"\n")

    def _note_descendants(self) -> None:
        if self.running:
            with suppress(psutil.NoSuchProcess):
                self._descendants += psutil.Process(self.pid).children(recursive=True)


Start = Callable[[Sequence[str], Path, Mapping[str, str]], Process]
"""`Process`, or what stands in for it."""


def wait_until(
    condition: Callable[[], object],
    timeout_s: float,
    failure: Callable[[], str],
    poll_s: float = _POLL_S,
) -> None:
    """Poll `condition`. Raises NarrowsError with the text of `failure` when time is up."""
    deadline = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > deadline:
            raise NarrowsError(failure())
        time.sleep(poll_s)
