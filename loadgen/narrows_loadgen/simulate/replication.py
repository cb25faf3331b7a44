"""What each replication strategy would have cost on a trace, by the live system's own rules."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import get_args

from narrows.algorithms.replication.hindsight import Hindsight
from narrows.algorithms.replication.history import History, Key, Read, SavedHistory
from narrows.algorithms.replication.learner import LEARNING, Learner, Limits
from narrows.algorithms.replication.rules import Rule, rule_for, should_replicate
from narrows.algorithms.replication.training import train
from narrows.model.names import fold
from narrows.model.replication import Lessons, ReplicationPolicy, Strategy
from narrows_loadgen.simulate.trace import MAX_READS

STRATEGIES: tuple[Strategy, ...] = get_args(Strategy)
OPTIMAL = "optimal"
OPTIMAL_THRESHOLD = "optimal-threshold"

_UNLIMITED = Limits(MAX_READS, MAX_READS, MAX_READS, MAX_READS)

_Reads = list[tuple[int, float, float]]
"""One partition's reads in a window: the place in the window, the copy's cost and the result."""


@dataclass
class Outcome:
    bytes: dict[str, float]
    """For each strategy, and then for the two that know the future."""
    fallbacks: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """In how many windows each fault made a strategy ski rental."""

    def ratio(self, strategy: str) -> float | None:
        """Its cost over the optimum, unless that is nothing."""
        return self.bytes[strategy] / self.bytes[OPTIMAL] if self.bytes[OPTIMAL] else None


def simulate(
    windows: Sequence[Sequence[Read]],
    *,
    cost_factor: float = 1,
    warm_up: int = 0,
    threshold: float | None = None,
    seed: int = 0,
    strategies: Collection[str] = (*STRATEGIES, OPTIMAL_THRESHOLD),
) -> Outcome:
    """Nothing is copied as a window opens. The first `warm_up` windows teach and cost nothing."""
    policies = [
        ReplicationPolicy(strategy=name, threshold=threshold if name == "threshold" else None)
        for name in STRATEGIES
        if name in strategies
    ]
    learner = Learner([s for s in LEARNING if s in strategies], carry=False, limits=_UNLIMITED)
    outcome = Outcome(dict.fromkeys([policy.strategy for policy in policies], 0))
    counted: list[_Reads] = []
    hindsights = []
    for number, window in enumerate(windows):
        if samples := learner.end_window():
            learner.adopt(train(samples, seed))
        reads = [Read(t, s, p, cost_factor * size, result) for t, s, p, size, result in window]
        opening = learner.lessons()
        marks = learner.observe(reads) if learner.strategies else {}
        if number < warm_up:
            continue
        closing = learner.lessons() if marks else opening
        partitions, draw = _by_partition(reads), seed * len(windows) + number
        for policy in policies:
            name = policy.strategy
            before, after = (_Rules(policy, each, draw) for each in (opening, closing))
            outcome.bytes[name] += _window_cost(partitions, before, after, marks.get(name, {}))
            if (lesson := opening.others.get(name)) and lesson.fault:
                outcome.fallbacks[name][lesson.fault] += 1
        counted += partitions.values()
        if OPTIMAL_THRESHOLD in strategies:
            hindsights.append(_hindsight(reads))
    outcome.bytes[OPTIMAL] = math.fsum(map(_least_cost, counted))
    if hindsights:
        best = Hindsight.joined(hindsights).best_threshold()
        outcome.bytes[OPTIMAL_THRESHOLD] = math.fsum(_cost(each, best, best) for each in counted)
    return outcome


class _Rules:
    """One strategy's rule for each stream, at one moment."""

    def __init__(self, policy: ReplicationPolicy, lessons: Lessons, seed: int) -> None:
        self.strategy = policy.strategy
        by_lesson = cache(partial(rule_for, policy, seed=seed))
        self._rule = cache(lambda stream: by_lesson(lessons.lesson(policy.strategy, stream)))

    def threshold_of(self, key: Key) -> float | None:
        stream, partition = key
        rule: Rule = self._rule(stream)
        # Partitions of one name in two streams must not share a draw.
        return rule.threshold_of(partition if rule.seed is None else repr(key))


def _by_partition(reads: Sequence[Read]) -> dict[Key, _Reads]:
    partitions = defaultdict(list)
    for place, (_, stream, partition, cost, result) in enumerate(reads):
        partitions[fold(stream), partition].append((place, cost, result))
    return partitions


def _window_cost(
    partitions: dict[Key, _Reads], before: _Rules, after: _Rules, marks: dict[Key, int]
) -> float:
    costs = []
    for key, reads in partitions.items():
        if before.strategy == "replicate-all":
            # It copies a partition when it is sealed, and so waits for no result.
            costs.append(reads[0][1])
        elif len(reads) == 1 and not reads[0][2]:
            continue  # Unread, as most are.
        elif key in marks:
            costs.append(
                _cost(reads, before.threshold_of(key), after.threshold_of(key), marks[key])
            )
        else:
            threshold = before.threshold_of(key)
            costs.append(_cost(reads, threshold, threshold))
    return math.fsum(costs)


def _cost(reads: _Reads, early: float | None, late: float | None, until: int = 0) -> float:
    """The threshold is `early` up to and including the read at place `until`."""
    shipped = 0.0
    for place, cost, result in reads:
        threshold = early if place <= until else late
        if should_replicate(shipped=shipped, result=result, cost=cost, threshold=threshold):
            return shipped + cost
        shipped += result
    return shipped


def _least_cost(reads: _Reads) -> float:
    """While a partition keeps its size, this is the lesser of its copy and all its results."""
    shipped, least = 0.0, math.inf
    for _, cost, result in reads:
        least = min(least, shipped + cost)
        shipped += result
    return min(least, shipped)


def _hindsight(reads: Sequence[Read]) -> Hindsight:
    history = History(SavedHistory(), carry=False, max_partitions=MAX_READS)
    for read in reads:
        if read.result_bytes:
            history.add(read)
    return Hindsight.of(history.entries)
