"""A consumer's copy of the manager's resources, so that nothing on the data path waits for it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import BaseModel, ValidationError

from narrows.backends.bus import Bus, Record
from narrows.model.errors import NarrowsError
from narrows.model.resources import SECRET_KINDS, Change, Outcome, Report, ResourceSet
from narrows.runtime.feeds import POLL_S, follow
from narrows.runtime.folder import write_durably
from narrows.runtime.http import describe_faults
from narrows.runtime.peers import Peers
from narrows.runtime.settings import Settings

log = logging.getLogger(__name__)

Spec = TypeVar("Spec", bound=BaseModel)


@dataclass(frozen=True)
class Consumer:
    services: tuple[str, ...]
    """Those for which it reports to the manager."""
    settings: Settings
    folder: Path
    peers: Peers
    bus: Bus

    def bus_from(self, service: str) -> Bus | None:
        """The bus, if what `service` publishes reaches this process."""
        return self.bus if self.settings.kafka_brokers or service in self.peers.local else None


def copy_paths(kind: str, folders: Sequence[Path]) -> list[Path]:
    return [folder / f"resources-{kind}.json" for folder in folders]


def read_copy(paths: Sequence[Path]) -> ResourceSet | None:
    """The latest of them."""
    if copies := [path for path in paths if path.exists()]:
        latest = max(copies, key=lambda path: path.stat().st_mtime_ns)
        try:
            return ResourceSet.model_validate_json(latest.read_bytes())
        except (OSError, ValidationError):
            log.warning("Cannot read %s. Defaults apply until the manager answers.", latest)
    return None


class ResourceCache(Generic[Spec]):
    """Every resource of one kind. `on_change` is called on the event loop after each change."""

    def __init__(
        self,
        consumer: Consumer,
        kind: str,
        spec: type[Spec],
        on_change: Callable[[], None] = lambda: None,
        folders: Sequence[Path] = (),
        install: Callable[[], Awaitable[Mapping[str, str]]] | None = None,
    ) -> None:
        """Loads the latest copy in `folders`, or in the consumer's own, so it may block.

        `install` puts `specs` into effect, and gives by name why any cannot be. It is awaited as
        `follow` begins and after each change, before the manager is told.
        """
        self._install = install
        self.versions: dict[str, int] = {}
        self.specs: dict[str, Spec] = {}
        """By resource name. A change replaces the dictionary, and never alters it."""
        self.confirmed = False
        """Whether the manager has given them in this run."""
        self.asked = asyncio.Event()
        """Set once the manager has first answered, or failed to."""
        self._consumer = consumer
        self._kind = kind
        self._spec = spec
        self._on_change = on_change
        self._paths = copy_paths(kind, folders or [consumer.folder])
        self._held = ResourceSet(digest="", resources=[])
        self._outcomes: dict[str, Outcome] = {}
        if copy := read_copy(self._paths):
            self._use(copy)
        self.known = copy is not None
        """Whether `specs` came from the manager, in this run or an earlier one."""

    async def follow(self) -> None:
        """Keep `specs` current until cancelled. Returns at once if the site has no manager."""
        await self._put_into_effect()
        if self._consumer.peers.has("manager"):
            bus = None if self._kind in SECRET_KINDS else self._consumer.bus_from("manager")
            await follow(bus, "resources", poll=self._poll, apply=self._apply, hear=self._hear)

    def withdraw_fault(self, name: str) -> None:
        """It is in effect after all. The manager hears with the next poll."""
        if name in self.specs:
            self._outcomes[name] = Outcome(version=self.versions[name], error=None)

    async def _poll(self, lag_s: float) -> ResourceSet:
        report = Report(
            services=self._consumer.services, digest=self._held.digest, outcomes=self._outcomes
        )
        try:
            return await self._consumer.peers.fetch(
                "manager",
                f"/internal/resources/{self._kind}",
                ResourceSet,
                method="POST",
                params={"wait_s": POLL_S if self.confirmed else 0, "lag_s": lag_s},
                json=report.model_dump(),
                within_s=POLL_S + 15,
            )
        except NarrowsError:
            self.asked.set()
            raise

    def _hear(self, record: Record) -> ResourceSet | None:
        if record.key != self._kind:
            return None
        return Change.model_validate_json(record.value).applied_to(self._held)

    async def _apply(self, wanted: ResourceSet) -> None:
        changed = wanted.resources != self._held.resources
        if changed or not self.confirmed:
            await asyncio.to_thread(self._save, wanted)
        was_known, self.known = self.known, True
        if changed:
            self._use(wanted)
            self._on_change()
        if changed or not was_known:
            await self._put_into_effect()
        self._held = wanted
        self.confirmed = True
        self.asked.set()

    async def _put_into_effect(self) -> None:
        for name, fault in (await self._install()).items() if self._install else ():
            self._outcomes[name] = Outcome(version=self.versions[name], error=fault)

    def _save(self, wanted: ResourceSet) -> None:
        for path in self._paths:
            try:
                content = wanted.model_dump_json().encode()
                write_durably(path, content, private=self._kind in SECRET_KINDS)
            except OSError as error:
                log.warning("Cannot write %s: %s. It applies until a restart.", path, error)

    def _use(self, wanted: ResourceSet) -> None:
        """A resource that this version cannot read is reported, and holds up no other."""
        specs, outcomes = {}, {}
        before = {resource.name: resource for resource in self._held.resources}
        for resource in wanted.resources:
            name, fault = resource.name, None
            try:
                is_same = name in self.specs and before[name] == resource
                specs[name] = (
                    self.specs[name] if is_same else self._spec.model_validate(resource.spec)
                )
            except ValidationError as error:
                fault = describe_faults(error.errors())
            outcomes[name] = Outcome(version=resource.version, error=fault)
        self.specs, self._outcomes, self._held = specs, outcomes, wanted
        self.versions = {name: outcome.version for name, outcome in outcomes.items()}
