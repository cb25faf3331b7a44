"""What a request takes down the tree, and what comes back up from each child."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from narrows.model.coverage import Coverage, History, Verdict
from narrows.model.errors import TooCostly, Unavailable
from narrows.model.limits import past_link_limit
from narrows.model.sources import Source
from narrows_datastore.jobs import Payload
from narrows_datastore.messages import Gaps, StandIn
from narrows_datastore.replication.replica import Origin, Replica
from narrows_datastore.replication.rollup_copy import RollupCopy
from narrows_datastore.storage.partition_list import PartitionList

# Shares of a query's remaining time. A child gives up before its parent does, so that a slow query
# is told from a silent site.
_CHILD_SHARE, _WAIT_SHARE = 0.8, 0.9


class ViewOutdated(Unavailable):
    """The view's schemas or replicas have been found wrong, and put right. Take another."""


class PastAllowance(Exception):
    """A child has sent nothing, as its answer would take more than it was allowed."""

    def __init__(self, needs: int) -> None:
        self.needs = needs


class Tally:
    """What one query, or one round of copying, has put on the links."""

    def __init__(self) -> None:
        self.links = Counter[str]()
        """The bytes in both directions, by child."""
        self.drawn_bytes = 0
        """Results and copies, which count towards its limit."""
        self.replicated = 0
        self.topk_rounds = 0

    @property
    def link_bytes(self) -> int:
        return self.links.total()


@dataclass(frozen=True)
class Terms:
    """What holds for a whole query."""

    allow_partial: bool
    deadline: float
    max_link_bytes: int
    above: Mapping[Origin, Sequence[Coverage]] = field(default_factory=dict)
    """What the sites above this one hold of those below it."""
    marks_above: Mapping[Origin, Sequence[str]] = field(default_factory=dict)
    """The rollups that the parent has copies of."""
    tally: Tally = field(default_factory=Tally)
    max_staleness_s: float = 0
    bulk: bool = False
    """It is an export's: it gives way on the links, copies nothing, and earns no later copy."""
    max_result_bytes: int | None = None
    """A limit for the sites below, where it is less than their own."""
    private: frozenset[str] = frozenset()
    """The streams that a privacy rule of this site's keeps from the asker."""

    def remaining_s(self) -> float:
        return max(0.001, self.deadline - asyncio.get_running_loop().time())

    def child_s(self) -> float:
        # Rounded, so that a repeated request is the same bytes and compresses to nothing.
        return float(f"{self.remaining_s() * _CHILD_SHARE:.2g}")

    def wait_s(self) -> float:
        return self.remaining_s() * _WAIT_SHARE

    def past_link_limit(self, needed: int) -> TooCostly:
        return past_link_limit(needed, self.max_link_bytes)


@dataclass(frozen=True)
class Vouched:
    """Replicas that hold exactly their origin's rows, and its verdicts on those held above."""

    replicas: PartitionList[Replica]
    verdict: Verdict
    above: Sequence[Verdict]
    history: History | None
    complete_until: int | None
    gaps: Gaps | None


@dataclass(frozen=True)
class FirstReply:
    """Stands in a payload's place, for a result that a site holds for a top-k."""

    site: str
    token: str
    content: bytes


RolledUp = Mapping[tuple[int, Origin], Sequence[RollupCopy]]
"""By a fragment's number and an origin, the copies that give what its payload leaves out."""


@dataclass(frozen=True)
class Contribution:
    """A child's subtree is its payloads, one for each fragment, together with replicas."""

    payloads: Sequence[Payload]
    vouched: dict[Origin, Vouched] = field(default_factory=dict)
    archives: dict[Origin, Sequence[Replica]] = field(default_factory=dict)
    """Where the child has told which of its archived files count."""
    missing: dict[str, int | None] = field(default_factory=dict)
    stand_ins: Mapping[int, Mapping[str, StandIn]] = field(default_factory=dict)
    as_of: float | None = None
    """If the child was not asked, when its replicas were last complete."""
    firsts: Sequence[tuple[int, FirstReply]] = ()
    """Each with the number of its fragment."""
    notes: Sequence[Source] = ()
    rolled_up: RolledUp = field(default_factory=dict)
