"""What the measures need of a server."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import httpx

from narrows.model.errors import NarrowsError
from narrows_loadgen.bench.peers.workload import Question
from narrows_loadgen.servers import Server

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


class _Peer(Server):
    def __init__(
        self, folder: Path, env: Mapping[str, str] | None, command: Sequence[str], probe: httpx.URL
    ) -> None:
        super().__init__(folder, env)
        self._arguments, self._probe = list(command), probe
        self.http = client(str(probe.join("/")))

    def close(self) -> None:
        self.http.close()
        super().close()

    def _command(self) -> list[str]:
        return self._arguments

    def _ready(self) -> bool:
        with suppress(httpx.TransportError):
            return self.http.get(self._probe).is_success
        return False


@contextmanager
def serving(
    command: Sequence[str], folder: Path, probe: httpx.URL, env: Mapping[str, str] | None = None
) -> Iterator[tuple[httpx.Client, int]]:
    """Run `command` until the block ends. Yields a client and its pid, once `probe` answers."""
    with closing(_Peer(folder, env, command, probe)) as peer:
        yield peer.http, peer.start().pid
