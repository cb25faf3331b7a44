"""Decides what one actuator is sent. Events go in; decisions and orders to send come out.

The controller of Semmler's thesis (2022, section 3.2) settles conflicts locally. The ranking is
BACnet's: the lowest priority number wins, and the default applies when no claim is left.

>>> import time
>>> speed = Arbiter("speed", Limits(min=0, max=100), State.new("a1"), time)
>>> [decision.why for decision in speed.handle(Offered("me", 8, 40, time.time()))]
['It wins.']
>>> speed.handle(Tick())[-1].value
40
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, assert_never

from narrows.algorithms.control.claims import Claims, Held
from narrows.algorithms.control.events import (
    OVERRIDE,
    Clock,
    Delivered,
    Event,
    Failed,
    LimitsChanged,
    Offered,
    Released,
    Resolved,
    RulesChanged,
    Send,
    Tick,
)
from narrows.algorithms.control.order import Order
from narrows.algorithms.control.pacing import Pacing, Position
from narrows.model.control import Decision, Limits, Outcome, Value, same

Action = Decision | Send


@dataclass(frozen=True)
class Aim:
    claim: int | None
    """Its number. None for the default."""
    holder: str
    value: Value


@dataclass
class State:
    """All that must survive a restart."""

    history: str
    """Keeps the ids of its messages apart from those of any other state."""
    held: Held
    position: Position
    aim: Aim | None = None
    owed: bool = False
    """Whether the aim calls for another message."""
    newest_aimed: int = 0
    error: str | None = None

    @classmethod
    def new(cls, history: str) -> Self:
        return cls(history, Held([], Order()), Position())


class Arbiter:
    """Has at most one Send under way. With `silent`, it makes none."""

    def __init__(
        self, name: str, limits: Limits, state: State, clock: Clock, *, silent: bool = False
    ) -> None:
        self.name = name
        self.state = state
        self._clock = clock
        self._silent = silent
        self._claims = Claims(name, state.held, clock)
        self._pacing = Pacing(state.position, limits, clock)
        self._sent_for: Aim | None = None

    @property
    def limits(self) -> Limits:
        return self._pacing.limits

    def handle(self, event: Event) -> Sequence[Action]:
        claims = self._claims
        match event:
            case Offered():
                return claims.offer(event, self.limits, self._pacing.wait_s())
            case Resolved():
                return claims.resolve(event, self.limits)
            case Released(by, holder, priority):
                return claims.end(
                    lambda claim: (
                        holder in (None, claim.holder)
                        and claim.priority == (claim.priority if priority is None else priority)
                        and (claim.priority == OVERRIDE) == (priority == OVERRIDE)
                    ),
                    "released",
                    f"Released by {by}.",
                )
            case RulesChanged(running):
                return claims.lapse(
                    lambda claim: claim.rule is not None and claim.rule not in running,
                    "released",
                    "Its rule was changed or removed.",
                )
            case LimitsChanged(limits):
                self._pacing.limits = limits
                return claims.confine(limits)
            case Delivered():
                return self._delivered()
            case Failed():
                return self._failed(event)
            case Tick():
                return [*claims.expire(), *self._advance()]
        assert_never(event)

    def wake_in_s(self) -> float | None:
        """After a Tick, how long until the next is due."""
        now, claims = self._clock.time(), self.state.held.claims
        waits = [at - now for c in claims for at in (c.expires_at, c.stale_at) if at is not None]
        if (value := self._next_value()) is not None:
            waits.append(self._pacing.wait_s(value))
        return max(0, min(waits)) if waits else None

    def _advance(self) -> list[Action]:
        self._take_aim()
        state, winner = self.state, self._claims.winner
        if not state.owed and state.position.tried is None:
            self._claims.let_stand()
        if (value := self._next_value()) is None or self._pacing.wait_s(value) > 0:
            return []
        assert state.aim
        is_retry, self._sent_for = self._pacing.is_retry(value), state.aim
        self._pacing.begin(value)
        stale_at = winner.stale_at if winner else None
        send = Send(self._message_id, value, stale_at and stale_at - self._clock.time())
        if is_retry:
            return [send]
        why = "It wins." if winner else "No claim is left."
        why += "" if same(value, state.aim.value) else f" This is a step toward {state.aim.value}."
        return [self._of_message("sending", why, value), send]

    def _take_aim(self) -> None:
        state, default, is_asked = self.state, self.limits.default, False
        aim = None
        if winner := self._claims.winner:
            aim = Aim(winner.number, winner.holder, winner.value)
            # Someone who asks again may know that the device has lost its value.
            is_asked = winner.rule is None and winner.number > state.newest_aimed
            state.newest_aimed = state.held.arrivals
        elif state.aim and default is not None:
            aim = Aim(None, "the default", self.limits.nearest(default) or default)
        if aim != state.aim or (aim and state.aim and not same(aim.value, state.aim.value)):
            state.aim = aim
            state.owed = aim is not None and (is_asked or not self._pacing.is_at(aim.value))

    def _next_value(self) -> Value | None:
        state = self.state
        if self._silent or state.position.in_flight or not (state.owed and state.aim):
            return None
        return self._pacing.toward(state.aim.value)

    def _delivered(self) -> list[Action]:
        state, winner = self.state, self._claims.winner
        assert self._sent_for
        self._pacing.delivered()
        state.error = None
        state.owed = state.aim is not None and not self._pacing.is_at(state.aim.value)
        self._claims.let_stand(winner if winner and winner.number != self._sent_for.claim else None)
        return [self._of_message("delivered", "The actuator took it.", state.position.value)]

    def _failed(self, event: Failed) -> list[Action]:
        state, sent_for = self.state, self._sent_for
        assert sent_for
        self._pacing.failed()
        is_news, state.error = event.for_good or event.why != state.error, event.why
        actions: list[Action] = []
        if is_news:
            actions.append(self._of_message("failed", event.why, state.position.tried))
        if event.for_good:
            state.owed = state.owed and state.aim != sent_for
            # An override still keeps the rules away.
            actions += self._claims.end(
                lambda claim: claim.number == sent_for.claim and claim.priority != OVERRIDE,
                "refused",
                "The actuator will not take it.",
            )
        return actions

    @property
    def _message_id(self) -> str:
        return f"{self.state.history}-{self.state.position.messages}"

    def _of_message(self, outcome: Outcome, why: str, value: Value | None) -> Decision:
        assert self._sent_for
        return Decision(outcome, self.name, self._sent_for.holder, why, value, ref=self._message_id)
