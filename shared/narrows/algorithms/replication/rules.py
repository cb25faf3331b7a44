"""When to copy a partition instead of shipping another result from it.

This is ski rental, as in chapter 4 of Semmler's thesis on data transfer optimisation (2022), except
that the threshold is checked before shipping. Checking afterwards has no bound, since one result
can be far larger than the partition.
"""

import hashlib
import math
from collections.abc import Iterable
from functools import cached_property

from pydantic import BaseModel, Field

from narrows.model.replication import DEFAULT_THRESHOLD, Lesson, ReplicationPolicy, Strategy

_FIXED: dict[Strategy, float | None] = {"ship-only": None, "replicate-all": 0, "ski-rental": 1}


class Rule(BaseModel, frozen=True):
    """A strategy as it stands for one stream. It travels with each query, to where the rows are."""

    threshold: float | None = Field(None, ge=0, allow_inf_nan=False)
    """The multiple of its copying cost that a partition may ship. None is no limit."""
    seed: int | None = None
    """With one, each partition draws its own share of `threshold`."""
    marked: tuple[str, ...] = ()
    """Partitions to copy at their next read."""

    def threshold_of(self, partition: str) -> float | None:
        if partition in self._marked:
            return 0
        if self.seed is None or self.threshold is None:
            return self.threshold
        # Karlin's distribution, whose expected total is e / (e - 1) times the optimum.
        drawn = hashlib.blake2b(f"{self.seed} {partition}".encode(), digest_size=8).digest()
        return self.threshold * math.log1p(int.from_bytes(drawn) / 2**64 * (math.e - 1))

    @cached_property
    def _marked(self) -> frozenset[str]:
        return frozenset(self.marked)


def rule_for(
    policy: ReplicationPolicy, lesson: Lesson | None = None, *, factor: float = 1, seed: int = 0
) -> Rule:
    """`factor` moves the threshold. Above 1 it also withdraws the marks, which would ignore it."""
    rule = Rule(threshold=1)
    if policy.strategy in _FIXED:
        rule = Rule(threshold=_FIXED[policy.strategy])
    elif policy.strategy == "threshold":
        rule = Rule(threshold=policy.threshold or DEFAULT_THRESHOLD)
    elif policy.strategy == "randomized":
        rule = Rule(threshold=1, seed=seed)
    elif lesson and not lesson.fault:
        rule = Rule(threshold=lesson.threshold, marked=lesson.marked if factor <= 1 else ())
    return rule.model_copy(update={"threshold": rule.threshold and rule.threshold * factor})


def should_replicate(
    *, shipped: float, result: float, cost: float, threshold: float | None
) -> bool:
    """Whether to copy a partition now, in place of `result`. All are in bytes.

    The total is then at most `1 + max(threshold, 1 / threshold)` times that of one who knew every
    query in advance.

    >>> should_replicate(shipped=0.9, result=0.3, cost=1, threshold=1)
    True
    """
    return threshold is not None and result > 0 and shipped + result > threshold * cost


def policy_for(
    policies: Iterable[ReplicationPolicy], child: str, stream: str, default: Strategy
) -> ReplicationPolicy:
    """The most specific policy wins, and a stream is more specific than a site."""
    return max(
        (policy for policy in policies if policy.covers(child, stream)),
        key=lambda policy: (bool(policy.stream), bool(policy.site)),
        default=ReplicationPolicy(strategy=default),
    )
