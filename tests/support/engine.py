"""A real Docker engine of its own, whose network this thread and its children share meanwhile."""

import ctypes
import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, closing, contextmanager
from importlib.util import find_spec
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "deploy" / "offline" / "engine.sh"

_CLONE_NEWNET = 0x40000000


def absent():
    if os.geteuid():
        return "a private Docker engine needs root"
    needed = ("apt-get", "docker", "ip", "ldd", "nsenter", "unshare")
    if missing := [one for one in needed if not shutil.which(one)]:
        return f"a private Docker engine needs {', '.join(missing)}"
    if subprocess.run(["apt-cache", "show", "docker.io"], capture_output=True).returncode:
        return "a private Docker engine needs the package docker.io in apt's lists"
    return None if find_spec("docker") else "the Docker SDK is not installed"


class Engine:
    def __init__(self, folder, client):
        self.address, self.client = address_of(folder), client

    def containers(self, **labels):
        """Also those that have ended."""
        wanted = ["narrows.owner", *(f"narrows.{key}={value}" for key, value in labels.items())]
        return self.client.containers(all=True, filters={"label": wanted})


def address_of(folder):
    return f"unix://{folder}/engine/docker.sock"


@contextmanager
def private_engine():
    """A site that is started within must be `cold`, since a fork has its template's network."""
    if reason := absent():
        pytest.skip(reason)
    from docker import APIClient

    with ExitStack() as stack:
        # A socket's path is short, which pytest's own folders are not.
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="narrows-"))
        stack.callback(_script, "remove", folder)
        _script("start", folder)
        ours = stack.enter_context(Path("/proc/thread-self/ns/net").open())
        pid = int(Path(folder, "engine", "pid").read_text())
        with Path(f"/proc/{pid}/ns/net").open() as theirs:
            _enter(theirs)
        stack.callback(_enter, ours)
        yield Engine(folder, stack.enter_context(closing(APIClient(address_of(folder), "auto"))))


def _script(action, folder):
    done = subprocess.run([SCRIPT, action, folder], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def _enter(network):
    if ctypes.CDLL(None, use_errno=True).setns(network.fileno(), _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "cannot enter a network namespace")
