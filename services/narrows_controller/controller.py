"""Joins the actuators, the rules and the journal, and starts them in order."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from prometheus_client import Counter

from narrows.algorithms.control.events import Event
from narrows.model.control import Actuator, Decision, Rule
from narrows.model.errors import BadInput, Unavailable
from narrows.model.firings import Firing
from narrows.model.names import fold
from narrows.model.resources import ACTUATOR, RULE
from narrows.runtime.resources import ResourceCache
from narrows.runtime.service import Context
from narrows_controller.delivery import Delivery
from narrows_controller.engine import Engine, Unit
from narrows_controller.journal import Journal
from narrows_controller.mapping import reference
from narrows_controller.mirror import Mirror
from narrows_controller.rulebook import Rulebook
from narrows_controller.streaming import AuditStream

_START_WITHIN_S = 5
# How many pairs of a firing and a rule are decided before other work has a turn.
_TURN = 250


class Controller:
    """Making one blocks."""

    def __init__(self, context: Context) -> None:
        self.settings = settings = context.settings
        health = context.health
        self.journal = Journal(
            context.folder / "control.sqlite", settings.max_audit_entries, health
        )
        self.delivery = Delivery(settings, self.journal)
        self.engine = Engine(
            self.journal, self.delivery, health, context.metrics, dry_run=settings.control_dry_run
        )
        self.rulebook = Rulebook(settings, self.journal, health)
        self._context = context
        self._mirror = None
        if settings.redis_url:
            self._mirror = Mirror(context, self.journal, (ACTUATOR, RULE))
        self._rules = ResourceCache(context, RULE, Rule, install=self._install_rules)
        self._actuators = ResourceCache(
            context, ACTUATOR, Actuator, install=self._install_actuators
        )
        self._awaited = {RULE, ACTUATOR}
        self._started = asyncio.Event()
        self._in_order = asyncio.Lock()
        self._firings = Counter(
            "narrows_control_firings", "Firings and resolutions taken.", registry=context.metrics
        )

    async def ready(self) -> None:
        """Raises Unavailable while a decision could be wrong, or could not be recorded."""
        if not self._started.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._started.wait(), _START_WITHIN_S)
        if not self._started.is_set():
            raise Unavailable(
                "The controller has yet to get its state from the manager or Redis. "
                "See `narrows status`."
            )

    async def take(self, firings: Sequence[Firing]) -> None:
        """They are on record when it returns."""
        await self.ready()
        async with self._in_order:
            self.journal.check()
            turn, pairs = [], 0
            for firing in firings:
                turn.append(firing)
                pairs += len(self.rulebook.by_trigger.get(fold(firing.trigger), ()))
                if pairs >= _TURN:
                    self.engine.apply(self._events(turn))
                    turn, pairs = [], 0
                    await asyncio.sleep(0)
            self.engine.apply(self._events(turn))
        self._firings.inc(len(firings))
        await self.journal.durable()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self.journal.run())
            group.create_task(self.engine.run())
            if self._mirror:
                await self._mirror.restore()
                group.create_task(self._mirror.run())
            await self.rulebook.load()
            self._run_rules()
            group.create_task(self._rules.follow())
            group.create_task(self._actuators.follow())
            if stream := self.settings.audit_stream:
                group.create_task(AuditStream(self._context, self.journal, stream).run())

    async def aclose(self) -> None:
        await self.delivery.aclose()
        await self.journal.close()
        if self._mirror:
            await self._mirror.close()

    def _events(self, firings: Sequence[Firing]) -> Iterator[tuple[Unit, Event] | Decision]:
        for firing in firings:
            for rule in self.rulebook.by_trigger.get(fold(firing.trigger), ()):
                if not rule.wants(firing):
                    continue
                name = None
                try:
                    yield self.engine.unit(name := rule.actuator(firing)), rule.event(firing)
                except BadInput as error:
                    if not firing.again:
                        by = rule.holder(firing)
                        yield Decision("refused", name, by, error.detail, ref=reference(firing))

    async def _install_rules(self) -> Mapping[str, str]:
        if not self._rules.known:  # To have none in a new folder is not to be told of none.
            return {}
        faults = await self.rulebook.install(self._rules.specs, self._rules.versions)
        self._run_rules()
        self._installed(RULE)
        return faults

    async def _install_actuators(self) -> Mapping[str, str]:
        if not self._actuators.known:
            return {}
        await self.engine.install(self._actuators.specs, self._actuators.versions)
        self._installed(ACTUATOR)
        faults = {}
        for name, actuator in self._actuators.specs.items():
            try:
                self.delivery.check(actuator)
            except BadInput as error:
                faults[name] = error.detail
        return faults

    def _run_rules(self) -> None:
        self.engine.set_rules(frozenset(rule.basis for rule in self.rulebook.running))

    def _installed(self, kind: str) -> None:
        self._awaited.discard(kind)
        if not self._awaited:
            self._started.set()
