"""What a request takes down the tree, and what comes back up from each child."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from narrows.model.coverage import Coverage, History, Verdict
from narrows.model.errors import Unavailable
from narrows_datastore.replication.replica import Origin, Replica


class ViewOutdated(Unavailable):
    """The view's schemas or replicas have been found wrong, and put right. Take another."""


class Tally:
    """What one query, or one round of copying, has put on the links."""

    def __init__(self) -> None:
        self.link_bytes = 0
        self.result_bytes = 0
        self.replicated = 0


@dataclass(frozen=True)
class Terms:
    """What holds for a whole query."""

    allow_partial: bool
    deadline: float
    max_link_bytes: int
    above: Mapping[Origin, Sequence[Coverage]] = field(default_factory=dict)
    """What the sites above this one hold of those below it."""
    tally: Tally = field(default_factory=Tally)

    def remaining_s(self) -> float:
        return max(0.001, self.deadline - asyncio.get_running_loop().time())


@dataclass(frozen=True)
class Vouched:
    """Replicas that hold exactly their origin's rows, and its verdicts on those held above."""

    replicas: Sequence[Replica]
    verdict: Verdict
    above: Sequence[Verdict]
    history: History | None
    complete_until: int | None


@dataclass(frozen=True)
class Contribution:
    """A child's subtree is its payloads, one for each fragment, together with these replicas."""

    payloads: Sequence[bytes]
    vouched: dict[Origin, Vouched] = field(default_factory=dict)
    unvouched: dict[Origin, Sequence[Replica]] = field(default_factory=dict)
    """They stand in for an origin that has not answered."""
    archives: dict[Origin, Sequence[Replica]] = field(default_factory=dict)
    """Where the child has told which of its archived files count."""
    missing: dict[str, int | None] = field(default_factory=dict)
