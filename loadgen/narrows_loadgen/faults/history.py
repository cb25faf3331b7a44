"""What clients saw, and what was done to the fleet. Times are seconds since the run began."""

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Shape = Literal["rows", "field", "totals", "latest"]

BUCKET_MS = 10_000


class Row(NamedTuple):
    """`ms` is its time, which no other row of its writer has. An overwrite may leave a field."""

    ms: int
    a: int | None
    b: int | None


@dataclass
class Write:
    """A writer sends its next only once this one has been acknowledged."""

    site: str
    stream: str
    writer: str
    rows: list[Row]
    sent_s: float
    acknowledged_s: float = math.inf
    attempts: int = 0


@dataclass(frozen=True)
class Query:
    """Each line of its answer has a site, a writer and a key, and then values.

    rows: ms, then a and b. field: ms, then a. totals: the bucket's first ms, then the count and
    the sums of a and b. latest: 0, then ms, a and b.
    """

    site: str
    stream: str
    shape: Shape
    window_ms: tuple[int, int] | None = None
    """Without its end."""
    allow_partial: bool = False


@dataclass(frozen=True)
class Answer:
    query: Query
    began_s: float
    ended_s: float
    lines: list[list[object]]
    missing: dict[str, float | None] = field(default_factory=dict)
    """The sites that it says it lacks, each with the ms before which it claims every row."""


@dataclass(frozen=True)
class Refusal:
    """Of a write or a query. The status is 0 where the connection failed."""

    site: str
    at_s: float
    status: int
    detail: str


@dataclass
class Injection:
    kind: str
    site: str
    what: str
    began_s: float
    ended_s: float = math.inf
    sign: str = ""
    """What an error must say to be put down to it, such as the name of a damaged file."""


@dataclass(frozen=True)
class Finding:
    kind: str
    at_s: float
    detail: str


@dataclass
class History:
    writes: list[Write] = field(default_factory=list)
    answers: list[Answer] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    injections: list[Injection] = field(default_factory=list)
    incidents: list[Finding] = field(default_factory=list)
    """What the runner saw for itself: a crash, a hang, a traceback."""
    replica_rows: dict[str, int] = field(default_factory=dict)
    """What each site held of those below it at the end."""
