"""What one site runs of a pipeline, given what its children say that they run.

A child takes on a new share when it can, and says so among its rows. Until then its parent goes by
what it last said. So every row passes each box once, wherever the boxes are moving to.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property

from pydantic import BaseModel

from narrows.algorithms.placement.instances import Instance, instances_of, lane_of, takers_of
from narrows.model.spread import Share

Edge = tuple[str, int]
"""A box, or `outputs.NAME`, and the number of one of its inputs."""


class Claim(BaseModel, frozen=True):
    """What a site says of its whole branch."""

    runs: frozenset[str] = frozenset()
    gives: dict[str, tuple[Edge, ...]] = {}
    """The instances whose rows it sends up, and what they are for."""


class Cut(BaseModel, frozen=True):
    claim: Claim = Claim()
    local: tuple[str, ...] = ()
    """What runs at the site itself, each after its inputs."""
    workers: dict[str, tuple[str, ...]] = {}
    taken: dict[str, dict[str, str]] = {}
    """By child and the name that it gives rows under, the instance that they count as."""


class Branching:
    """The instances of a share."""

    def __init__(self, share: Share) -> None:
        self.share, self.instances = share, instances_of(share.pipeline, share.lanes)
        self.takers = takers_of(self.instances)

    @cached_property
    def children(self) -> list[str]:
        return sorted(set(self.share.below.values()))

    @cached_property
    def child_of(self) -> dict[str, str | None]:
        """For each instance, the one child that all its rows come through, if there is one."""
        found: dict[str, str | None] = {}
        for name, one in self.instances.items():
            ways = {found[sender] for sender in one.senders} or {self.share.via.get(one.lane or "")}
            found[name] = ways.pop() if len(ways) == 1 else None
        return found

    def cut(self, claims: Mapping[str, Claim], before: Cut | None) -> Cut:
        """`claims` is by child. One that has made none is taken to follow the share."""
        share, ran = self.share, set(before.local if before else ())
        below, taken = set[str](), {}
        for child in self.children:
            claim = claims.get(child) or self._claim(
                {name for name, via in share.below.items() if via == child}
            )
            theirs = {name for name in claim.runs if self.child_of.get(name) == child}
            taken[child] = dict(self._taken(child, claim, theirs))
            below |= theirs | set(taken[child].values())
        here, is_top = set(share.here), any(self.instances[name].is_output for name in share.here)
        runs = set(below)
        for name, one in self.instances.items():
            if name in share.below and not one.inputs:
                below.add(name)
                runs.add(name)
            stands_in = name in share.below and (one.box in share.able or name in ran)
            is_fed = is_top or name in ran or runs.issuperset(one.senders)
            if (name in here or stands_in) and is_fed:
                runs.add(name)
        claim = Claim(runs=frozenset(runs)) if is_top else self._claim(runs)
        local = self._leading_to({*claim.gives, *here}, runs - below)
        # One that is moving down may be doing so because those that it was lent to are lost.
        workers = {
            name: tuple(dict.fromkeys([*sites, share.below[name]]))
            for name, sites in (before.workers if before else {}).items()
            if name in share.below and self.instances[name].box not in share.able
        }
        workers = {name: one for name, one in (workers | share.workers).items() if name in local}
        return Cut(claim=claim, local=local, workers=workers, taken=taken)

    def _claim(self, runs: set[str]) -> Claim:
        gives = {
            name: tuple(
                (self.instances[taker].box, number)
                for taker in self.takers[name]
                if taker not in runs
                for number, senders in enumerate(self.instances[taker].inputs)
                if name in senders
            )
            for name in self.instances
            if name in runs
        }
        return Claim(runs=frozenset(runs), gives={n: edges for n, edges in gives.items() if edges})

    def _taken(self, child: str, claim: Claim, theirs: set[str]) -> Iterator[tuple[str, str]]:
        """Rows of a box that has gone, or has changed its place, go on to what they were for."""
        for name, edges in claim.gives.items():
            if name in theirs and not theirs.issuperset(self.takers[name]):
                yield name, name
                continue
            senders = (one for edge in edges for one in self._giving(edge, lane_of(name)))
            if heir := next((one for one in senders if self.child_of[one] == child), None):
                yield name, heir

    def _giving(self, edge: Edge, lane: str | None) -> list[str]:
        box, number = edge
        taker: Instance | None = self.instances.get(f"{box}@{lane}") or self.instances.get(box)
        senders = taker.inputs[number] if taker and 0 <= number < len(taker.inputs) else ()
        return [name for name in senders if lane_of(name) == lane]

    def _leading_to(self, ends: set[str], among: set[str]) -> tuple[str, ...]:
        needed = ends & among
        for name in reversed(self.instances):
            needed |= among.intersection(self.instances[name].senders) if name in needed else set()
        return tuple(name for name in self.instances if name in needed)
