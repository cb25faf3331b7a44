"""What the demo writes and asks, round by round."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field

import pyarrow as pa

PLANTS = ("plant-a", "plant-b", "plant-c")

# The default of gzip, and so of Telegraf.
_GZIP_LEVEL = 6
_GZIP_FRAMING = 16 + zlib.MAX_WBITS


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
    """The plants take `writes` and seal them. Then the cloud is asked `queries`."""

    writes: list[Write]
    queries: list[str]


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
        bodies = (write.lines for write in self.writes())
        return sum(len(zlib.compress(body, _GZIP_LEVEL, _GZIP_FRAMING)) for body in bodies)
