"""What the demo writes and asks, round by round."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import pyarrow as pa

from narrows.formats.wire.baseline import gzipped_size

PLANTS = ("plant-a", "plant-b", "plant-c")


@dataclass(frozen=True)
class Write:
    plant: str
    stream: str
    table: pa.Table
    tags: tuple[str, ...]
    lines: bytes
    """The same rows as line protocol."""


@dataclass(frozen=True)
class Round:
    """The plants take `writes`, and seal them if `sealed`. Then the cloud is asked `queries`."""

    writes: list[Write]
    queries: list[str]
    sealed: bool = True


@dataclass(frozen=True)
class Workload:
    rounds: list[Round]
    analysed: str
    """The stream whose raw rows an analyst reads."""
    watched: str
    """The stream that feeds the dashboard."""
    as_lines: bool
    """Whether to write line protocol, which merges rows of equal tags and time, or else Arrow."""
    skipped: list[str] = field(default_factory=list)
    """Why each file that could not be read was left out."""

    def writes(self) -> Iterator[Write]:
        return (write for round_ in self.rounds for write in round_.writes)

    @property
    def streams(self) -> list[str]:
        return sorted({write.stream for write in self.writes()})

    def forwarding_bytes(self) -> int:
        """What sending every write upward as gzipped line protocol takes, without any headers."""
        return sum(gzipped_size(write.lines) for write in self.writes())
