"""What this site wants of each child's streams, by its operator's word and its manager's."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from narrows.algorithms.replication.rules import Rule, policy_for, rule_for
from narrows.model.batch import microseconds
from narrows.model.names import fold
from narrows.model.replication import (
    LESSONS,
    PIN,
    REPLICATION_POLICY,
    STEERING,
    Lessons,
    Pin,
    ReplicationPolicy,
    Steer,
    Steering,
    Strategy,
)
from narrows.runtime.resources import Consumer, ResourceCache
from narrows_datastore.messages import Want


@dataclass(frozen=True)
class Stance:
    """On one stream of one child."""

    strategy: Strategy
    rule: Rule
    pins: tuple[Want, ...]
    """Under `replicate-all`, one of everything."""
    notes: tuple[str, ...]
    """What has moved the threshold, or kept the strategy from working."""
    congested: bool = False


class Policies:
    def __init__(self, consumer: Consumer, seed: int, on_change: Callable[[], None]) -> None:
        """`on_change` is called when there may be other pins."""
        self._default = consumer.settings.replication
        self._seed = seed
        self._policies = ResourceCache(consumer, REPLICATION_POLICY, ReplicationPolicy, on_change)
        self._pins = ResourceCache(consumer, PIN, Pin, on_change)
        self._lessons = ResourceCache(consumer, LESSONS, Lessons)
        self._steering = ResourceCache(consumer, STEERING, Steering)

    def loops(self) -> list[Coroutine[Any, Any, None]]:
        return [one.follow() for one in (self._policies, self._pins, self._lessons, self._steering)]

    def stance(self, child: str, key: str) -> Stance:
        policy = policy_for(self._policies.specs.values(), child, key, self._default)
        lessons = (one.lesson(policy.strategy, key) for one in self._lessons.specs.values())
        steers = (one.children.get(fold(child)) for one in self._steering.specs.values())
        lesson, steer = next(filter(None, lessons), None), next(filter(None, steers), Steer())
        rule = rule_for(policy, lesson, factor=steer.factor, seed=self._seed)
        notes = steer.reasons if rule.threshold else ()
        notes += (lesson.fault,) if lesson and lesson.fault else ()
        if policy.strategy == "replicate-all":
            return Stance(policy.strategy, rule, (Want(),), notes, steer.congested)
        pins = (_want(pin) for pin in self._pins.specs.values() if pin.covers(child, key))
        return Stance(policy.strategy, rule, tuple(pins), notes, steer.congested)


def _want(pin: Pin) -> Want:
    since, until = (t and microseconds(t) for t in (pin.since, pin.until))
    fields = None if pin.columns is None else tuple(sorted(map(fold, pin.columns)))
    return Want(fields=fields, since=since, until=until)
