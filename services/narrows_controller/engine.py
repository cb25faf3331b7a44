"""Runs an arbiter for each actuator: stores its state, sends its messages and keeps its timer."""

import asyncio
import secrets
import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from pydantic import TypeAdapter, ValidationError

from narrows.algorithms.control.arbiter import Arbiter, State
from narrows.algorithms.control.events import Event, LimitsChanged, RulesChanged, Send, Tick
from narrows.model.control import Actuator, Decision
from narrows.model.errors import NarrowsError, NotFound
from narrows.model.names import fold
from narrows.model.resources import ACTUATOR
from narrows.runtime.health import Health
from narrows_controller.delivery import Delivery
from narrows_controller.journal import Journal

# Expiry goes by the time of day, which may be set while a timer runs.
_LONGEST_SLEEP_S = 60


@dataclass(eq=False)
class Unit:
    spec: Actuator
    arbiter: Arbiter
    timer: asyncio.TimerHandle | None = None
    attempts: set[asyncio.Task[None]] = field(default_factory=set)


class Engine:
    def __init__(
        self,
        journal: Journal,
        delivery: Delivery,
        health: Health,
        metrics: CollectorRegistry,
        *,
        dry_run: bool,
    ) -> None:
        self.units: dict[str, Unit] = {}
        """By folded name."""
        self._journal = journal
        self._delivery = delivery
        self._health = health
        self._dry_run = dry_run
        self._rules = RulesChanged(frozenset())
        self._crash: asyncio.Queue[BaseException] = asyncio.Queue(1)
        self._decisions = Counter(
            "narrows_control_decisions", "Decisions, by outcome.", ["outcome"], registry=metrics
        )
        self._seconds = Histogram(
            "narrows_control_attempt_seconds",
            "From the decision to send until the answer, or the failure.",
            buckets=(0.005, 0.025, 0.1, 0.5, 2.5, 10),
            registry=metrics,
        )
        claims = Gauge("narrows_control_claims", "Claims on all actuators.", registry=metrics)
        claims.set_function(
            lambda: sum(len(unit.arbiter.state.held.claims) for unit in list(self.units.values()))
        )
        self._failing: dict[str, str] = {}
        Gauge(
            "narrows_control_failing_actuators",
            "Actuators whose last attempt failed.",
            registry=metrics,
        ).set_function(lambda: len(self._failing))

    def unit(self, name: str) -> Unit:
        if fold(name) not in self.units:
            raise NotFound(f"There is no actuator {name!r}. `narrows control status` lists them.")
        return self.units[fold(name)]

    async def install(self, specs: Mapping[str, Actuator], named: Collection[str]) -> None:
        """`named` also has those that this version cannot read, whose state is kept."""
        await self._delivery.prepare(specs.values())
        stored = self._journal.of_kind(ACTUATOR)
        states = await asyncio.to_thread(_read_states, stored, list(self.units))
        for gone in {*stored, *self.units} - set(map(fold, named)):
            self._journal.put(ACTUATOR, gone, None)
        for gone in self.units.keys() - set(map(fold, specs)):
            self._stop(self.units.pop(gone))
            self._note_error(gone, None)
        for name, spec in specs.items():
            if (unit := self.units.get(fold(name))) is None:
                state = states.get(fold(name)) or State.new(secrets.token_hex(6))
                arbiter = Arbiter(name, spec, state, time, silent=self._dry_run)
                unit = self.units[fold(name)] = Unit(spec, arbiter)
            elif unit.spec is spec:
                continue
            unit.spec, unit.arbiter.name = spec, name
            self.apply([(unit, self._rules), (unit, LimitsChanged(spec))])

    def set_rules(self, running: frozenset[str]) -> None:
        if running != self._rules.running:
            self._rules = RulesChanged(running)
            claimed = [unit for unit in self.units.values() if unit.arbiter.state.held.claims]
            self.apply((unit, self._rules) for unit in claimed)

    def apply(self, events: Iterable[tuple[Unit, Event] | Decision]) -> list[Decision]:
        """Only what wins after all of `events` is sent. A Decision among them is just recorded."""
        decisions: list[Decision] = []
        touched: dict[Unit, None] = {}
        for each in events:
            if isinstance(each, Decision):
                decisions.append(each)
            else:
                touched[each[0]] = None
                decisions += self._handle(*each)
        for unit in touched:
            decisions += self._handle(unit, Tick())
            self._journal.put(ACTUATOR, unit.arbiter.name, unit.arbiter.state)
            self._note_error(fold(unit.arbiter.name), unit.arbiter.state.error)
            self._set_timer(unit)
        self._journal.record(decisions)
        for decision in decisions:
            self._decisions.labels(decision.outcome).inc()
        return decisions

    async def run(self) -> None:
        """Raises what an attempt has raised. On leaving, nothing more is sent."""
        try:
            raise await self._crash.get()
        finally:
            units, self.units = list(self.units.values()), {}
            for unit in units:
                self._stop(unit)
            await asyncio.gather(*(t for u in units for t in u.attempts), return_exceptions=True)

    def _handle(self, unit: Unit, event: Event) -> list[Decision]:
        actions = unit.arbiter.handle(event)
        for action in actions:
            if isinstance(action, Send):
                unit.attempts.add(task := asyncio.create_task(self._attempt(unit, action)))
                task.add_done_callback(unit.attempts.discard)
        return [action for action in actions if isinstance(action, Decision)]

    async def _attempt(self, unit: Unit, send: Send) -> None:
        try:
            with self._seconds.time():
                outcome = await self._delivery.attempt(unit.arbiter.name, unit.spec, send)
            self.apply([(unit, outcome)])
        except Exception as error:
            if self._crash.empty():
                self._crash.put_nowait(error)

    def _set_timer(self, unit: Unit) -> None:
        if unit.timer:
            unit.timer.cancel()
        if (wait_s := unit.arbiter.wake_in_s()) is not None:
            # The loop's timers count whole milliseconds, and may come that much early.
            wait_s = min(wait_s + 0.001, _LONGEST_SLEEP_S)
            unit.timer = asyncio.get_running_loop().call_later(wait_s, self.apply, [(unit, Tick())])

    def _stop(self, unit: Unit) -> None:
        if unit.timer:
            unit.timer.cancel()
        for task in unit.attempts:
            task.cancel()

    def _note_error(self, name: str, error: str | None) -> None:
        if error == self._failing.get(name):
            return
        self._failing.pop(name, None)
        self._failing |= {name: error} if error else {}
        faults = (f"Cannot command {n!r}. {why}" for n, why in self._failing.items())
        self._health.report("actuators", next(faults, None))


def _read_states(stored: Mapping[str, str], but: Collection[str]) -> dict[str, State]:
    if not (names := stored.keys() - set(but)):
        return {}
    states = TypeAdapter(State)
    try:
        return {name: states.validate_json(stored[name]) for name in names}
    except ValidationError:
        raise NarrowsError(
            "The controller's state is damaged. Restore control.sqlite, or delete it."
        ) from None
