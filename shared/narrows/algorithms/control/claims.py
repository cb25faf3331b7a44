"""The claims on one actuator, ranked as in BACnet's priority array."""

from collections.abc import Callable
from dataclasses import dataclass

from narrows.algorithms.control.events import OVERRIDE, Clock, Offered, Resolved
from narrows.algorithms.control.order import Order
from narrows.model.control import Decision, Limits, Outcome, Value, is_value, same

MAX_CLAIMS = 256


@dataclass
class Claim:
    number: int
    """In order of arrival."""
    holder: str
    priority: int
    value: Value
    time: float
    expires_at: float | None
    stale_at: float | None
    """None once the actuator has been heard from, and only other claims can hold this one back."""
    rule: str | None
    dry_run: bool

    @property
    def rank(self) -> tuple[int, int]:
        return self.priority, -self.number


@dataclass
class Held:
    claims: list[Claim]
    """The winner first, but for dry runs."""
    order: Order
    arrivals: int = 0


class Claims:
    def __init__(self, actuator: str, held: Held, clock: Clock) -> None:
        self._actuator = actuator
        self._held = held
        self._clock = clock

    @property
    def winner(self) -> Claim | None:
        return next((claim for claim in self._held.claims if not claim.dry_run), None)

    def offer(self, offer: Offered, limits: Limits, wait_s: float) -> list[Decision]:
        """The first decision is on the offer. The safe rate would hold it back for `wait_s`."""

        def decided(outcome: Outcome, why: str, value: object = offer.value) -> list[Decision]:
            shown = value if isinstance(value, Value) and is_value(value) else None
            why = f"{why} Reason given: {offer.reason}" if offer.reason else why
            facts = shown, offer.priority, offer.firing, offer.dry_run
            return [Decision(outcome, self._actuator, offer.holder, why, *facts)]

        held, now = self._held, self._clock.time()
        if abs(now - offer.time) > limits.max_age_s:
            side = "old" if offer.time < now else "ahead of the site's clock"
            return (
                []
                if offer.again
                else decided("stale", f"It is more than {limits.max_age_s:g} s {side}.")
            )
        own = next((claim for claim in held.claims if _is_replaced(claim, offer)), None)
        if offer.firing is not None:
            if not self._is_news(offer, offer.firing, own, now + limits.max_age_s):
                why = "This firing, or a later turn of its series, has been seen."
                return [] if offer.again else decided("repeated", why)
        elif own and offer.priority != OVERRIDE and offer.time < min(own.time, now):
            return decided("stale", "A later command has overtaken it.")
        value = limits.nearest(offer.value)
        if value is None or not (offer.clamp or same(value, offer.value)):
            return decided("refused", f"The value must be {limits.in_words}.")

        held.arrivals += 1
        stands = offer.until_delivered or offer.dry_run or offer.priority == OVERRIDE
        claim = Claim(
            held.arrivals,
            offer.holder,
            offer.priority,
            value,
            min(offer.time, now),
            expires_at=now + offer.for_s if offer.for_s else None,
            stale_at=None if stands else min(offer.time, now) + limits.max_age_s + wait_s,
            rule=offer.rule,
            dry_run=offer.dry_run,
        )
        claims = sorted([claim, *(c for c in held.claims if c is not own)], key=lambda c: c.rank)
        last = max(claims, key=lambda c: (c.dry_run, c.rank)) if claims[MAX_CLAIMS:] else None
        crowded = f"The actuator holds {MAX_CLAIMS} claims that outrank it."
        if last is claim:
            return decided("refused", crowded)
        first = next(c for c in claims if claim.dry_run or not c.dry_run)
        rank = "an override" if first.priority == OVERRIDE else f"priority {first.priority}"
        why = "It wins." if first is claim else f"It waits behind {first.holder}, with {rank}."
        why += "" if same(value, offer.value) else f" It was clamped from {offer.value}."
        if claim.dry_run and claim.rule is None:
            return decided("claimed", why, value)
        held.claims = claims
        return decided("claimed", why, value) + self.end(lambda c: c is last, "refused", crowded)

    def resolve(self, event: Resolved, limits: Limits) -> list[Decision]:
        """However late it is, it ends the claim of the firing that it follows."""
        holder = event.holder
        if not self._held.order.take_resolution(event, self._clock.time() + limits.max_age_s):
            why = "This resolution, or a later turn of its series, has been seen."
            return [Decision("repeated", self._actuator, holder, why, ref=event.firing)]
        return self.end(
            lambda claim: claim.holder == holder, "released", "It resolved.", ref=event.firing
        )

    def expire(self) -> list[Decision]:
        now = self._clock.time()
        self._held.order.trim({c.holder for c in self._held.claims})
        return [
            *self.end(lambda c: _is_past(c.expires_at, now), "expired", "Its time is up."),
            *self.lapse(lambda c: _is_past(c.stale_at, now), "stale", "It could not be delivered."),
        ]

    def lapse(self, chosen: Callable[[Claim], bool], outcome: Outcome, why: str) -> list[Decision]:
        """End them until fresh rows confirm their firings."""
        for claim in filter(chosen, self._held.claims):
            self._held.order.lapse(claim.holder)
        return self.end(chosen, outcome, why)

    def confine(self, limits: Limits) -> list[Decision]:
        """Dropping a claim for a low speed would raise the speed, so it is clamped if it can be."""
        why, clamped = f"The value must now be {limits.in_words}.", []
        for claim in self._held.claims:
            if (value := limits.nearest(claim.value)) is not None and not same(value, claim.value):
                claim.value = value
                clamped.append(self._decision(claim, "claimed", f"{why} It was clamped."))
        return clamped + self.end(lambda claim: not limits.allows(claim.value), "refused", why)

    def let_stand(self, but: Claim | None = None) -> None:
        for claim in self._held.claims:
            if claim is not but:
                claim.stale_at = None

    def end(
        self, chosen: Callable[[Claim], bool], outcome: Outcome, why: str, ref: str | None = None
    ) -> list[Decision]:
        if ended := list(filter(chosen, self._held.claims)):
            self._held.claims = [claim for claim in self._held.claims if not chosen(claim)]
            why += f" Now {self.winner.holder} wins." if self.winner else " No claim is left."
        return [self._decision(claim, outcome, why, ref) for claim in ended]

    def _is_news(self, offer: Offered, firing: str, own: Claim | None, horizon: float) -> bool:
        order, holder = self._held.order, offer.holder
        if order.take_firing(holder, firing, offer.time, horizon):
            return True
        if not offer.again or own:
            return False
        # It has a claim that is not its own once the whole site's dry run has ended.
        was_dry = any(claim.holder == holder and claim.dry_run for claim in self._held.claims)
        return was_dry or order.take_confirmation(holder, offer.time)

    def _decision(self, of: Claim, outcome: Outcome, why: str, ref: str | None = None) -> Decision:
        facts = of.value, of.priority, ref, of.dry_run
        return Decision(outcome, self._actuator, of.holder, why, *facts)


def _is_replaced(claim: Claim, offer: Offered) -> bool:
    """There is one override, one claim for a rule's series, and one for a caller's priority."""
    if claim.priority == offer.priority == OVERRIDE:
        return True
    if offer.rule is not None:
        return (claim.holder, claim.dry_run) == (offer.holder, offer.dry_run)
    return (claim.holder, claim.priority) == (offer.holder, offer.priority)


def _is_past(moment: float | None, now: float) -> bool:
    return moment is not None and moment <= now
