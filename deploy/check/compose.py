"""One Compose project, under a name and on ports of its own."""

import json
import os
import secrets
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from narrows.model.errors import NarrowsError

REPOSITORY = Path(__file__).parents[2]

_COMMAND_S = 1800


class Project:
    def __init__(self, files: Sequence[str | Path], variables: Mapping[str, str]) -> None:
        self._compose = ["docker", "compose", *(f"--file={REPOSITORY / file}" for file in files)]
        self._compose += ["--project-name", f"narrows-check-{secrets.token_hex(4)}"]
        # Neither a .env file nor the image of a stack in use has any part in a check.
        self._compose += ["--env-file", os.devnull]
        self._environment = {**os.environ, "NARROWS_IMAGE": "narrows:check", **variables}

    def __call__(self, *arguments: str) -> str:
        """What `docker compose` prints. Raises NarrowsError if it fails."""
        return self._run([*self._compose, *arguments])

    def inside(self, service: str, *command: str) -> str:
        return self("exec", "-T", service, *command).strip()

    def containers(self) -> dict[str, Any]:
        """What `docker inspect` says, by service."""
        found = json.loads(self._run(["docker", "inspect", *self("ps", "--all", "-q").split()]))
        return {each["Config"]["Labels"]["com.docker.compose.service"]: each for each in found}

    @contextmanager
    def removed_afterwards(self, log: Path) -> Iterator[None]:
        """Its containers' output is added to `log` first."""
        try:
            yield
        finally:
            try:
                self.save_log(log)
            finally:
                self("--profile", "*", "down", "--volumes")

    def save_log(self, log: Path) -> None:
        with log.open("a") as file:
            file.write(self("--profile", "*", "logs", "--no-color"))

    def _run(self, command: list[str]) -> str:
        done = subprocess.run(
            command,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_COMMAND_S,
        )
        if done.returncode:
            output = (done.stdout + done.stderr)[-3000:]
            raise NarrowsError(f"{' '.join(command)} failed:\n{output}")
        return done.stdout
