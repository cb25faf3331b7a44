"""What of a replica may be evicted, and in which order. No I/O."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from narrows.model.names import RESERVED, fold
from narrows_datastore.messages import Bar, Want
from narrows_datastore.replication.replica import Origin, Replica
from narrows_datastore.replication.rollup_copy import RollupCopy

_BAR_STEP = 4


class Candidate(NamedTuple):
    value: float
    """Bytes read from it of late, for each byte of disk."""
    size: int
    origin: Origin
    replica: Replica | RollupCopy
    fields: frozenset[str] | None
    """Those to drop, if pins keep the rest."""


def candidate(
    origin: Origin, replica: Replica | RollupCopy, pins: Iterable[Want], worth: float
) -> Candidate | None:
    contents = replica.contents
    if not contents.rows:
        return None  # It would only be offered again.
    whole = Candidate(worth / contents.size, contents.size, origin, replica, None)
    if isinstance(replica, RollupCopy):
        return whole
    if replica.outlives:
        return None
    if not (meeting := [pin for pin in pins if pin.meets(contents.spans)]):
        return whole
    if replica.summary:
        return None
    loose = {
        fold(name): size
        for (name, _), size in zip(contents.columns, contents.sizes, strict=False)
        if name not in RESERVED and name not in replica.tags
        if not any(pin.fields is None or fold(name) in pin.fields for pin in meeting)
    }
    size = sum(loose.values())
    return Candidate(worth / size, size, origin, replica, frozenset(loose)) if size else None


def weakest(ranked: Iterable[Candidate], excess: int) -> list[Candidate]:
    """The first that free `excess` bytes together, or else all."""
    victims = []
    for one in ranked:
        victims.append(one)
        if (excess := excess - one.size) <= 0:
            break
    return victims


def bars(free: int, ranked: Sequence[Candidate], max_bytes: int) -> tuple[Bar, ...]:
    """A few steps, rounded, since they go with every request."""
    steps, freed, told = [Bar(free, 0)], 0, 0
    for one in ranked:
        freed += one.size
        if told < max_bytes and (freed >= _BAR_STEP * told or one is ranked[-1]):
            steps.append(Bar(free + (told := freed), float(f"{one.value:.2g}")))
    return tuple(steps) if freed else ()
