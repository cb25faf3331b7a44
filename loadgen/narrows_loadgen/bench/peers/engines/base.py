"""What the measures need of a server."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import httpx

from narrows.model.errors import NarrowsError
from narrows_loadgen.bench.peers.workload import Question
from narrows_loadgen.processes import Process, wait_until

_START_S = 120
_TIMEOUT_S = 120


@dataclass(frozen=True)
class Engine(ABC):
    name: ClassVar[str]
    durable: ClassVar[bool]
    """Whether an acknowledged write survives a power cut."""
    write_path: ClassVar[str] = "/write?db=bench"

    http: httpx.Client
    """Has the server's address, and raises NarrowsError for a failure other than 503."""
    pid: int
    version: str

    @abstractmethod
    def flush(self) -> None:
        """Put what has been written where it is kept, and where queries see it."""

    @abstractmethod
    def count(self, measurement: str, end_s: int) -> list[int]:
        """The stored values of each field, all of which are from before that time."""

    @abstractmethod
    def ask(self, question: Question) -> httpx.Response: ...

    @abstractmethod
    def temperatures(self, question: Question, answer: httpx.Response) -> Sequence[float]:
        """By time, or by machine."""


def client(url: str) -> httpx.Client:
    def check(answer: httpx.Response) -> None:
        if not answer.is_success and answer.status_code != httpx.codes.SERVICE_UNAVAILABLE:
            text = answer.read()[:500].decode(errors="replace")
            raise NarrowsError(f"{answer.request.url} gave {answer.status_code}: {text}")

    return httpx.Client(
        base_url=url,
        timeout=_TIMEOUT_S,
        trust_env=False,
        headers={"accept-encoding": "identity"},
        event_hooks={"response": [check]},
    )


@contextmanager
def serving(
    command: Sequence[str], folder: Path, probe: httpx.URL, env: Mapping[str, str] | None = None
) -> Iterator[tuple[httpx.Client, int]]:
    """Run `command` until the block ends. Yields a client and its pid, once `probe` answers."""
    folder.mkdir(exist_ok=True)
    log = folder / "output"
    with ExitStack() as cleanup:
        process = Process(command, log, {**os.environ, **(env or {})})
        cleanup.callback(process.kill)
        http = cleanup.enter_context(client(str(probe.join("/"))))

        def failure() -> str:
            return f"{command[0]} did not start. Its log ends:\n{log.read_text()[-2000:]}"

        def ready() -> bool:
            if not process.running:
                raise NarrowsError(failure())
            with suppress(httpx.TransportError):
                return http.get(probe).is_success
            return False

        wait_until(ready, _START_S, failure, 0.2)
        yield http, process.pid
