"""A decision in the making: the actions so far, and the hosts as they will then be."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Self

from narrows.algorithms.provisioning.terms import (
    Action,
    Box,
    Host,
    Instance,
    Lease,
    Migrate,
    Release,
    Size,
    Start,
    Stop,
)

ROUNDING = 1e-9


class Plan:
    def __init__(
        self, now: float, boxes: Sequence[Box], instances: Sequence[Instance], hosts: Sequence[Host]
    ) -> None:
        self.now = now
        self.boxes = {box.name: box for box in boxes}
        self.hosts = {host.name: host for host in hosts}
        self.leased_at = {one.name: one.leased_at for one in hosts if one.leased_at is not None}
        self.instances = [one for one in instances if one.host in self.leased_at]
        self.actions: list[Action] = []

    def draft(self) -> Self:
        """A copy to try something on, which can then be adopted."""
        other = copy.copy(self)
        other.leased_at = dict(self.leased_at)
        other.instances, other.actions = list(self.instances), list(self.actions)
        return other

    def adopt(self, draft: Self) -> None:
        self.leased_at = draft.leased_at
        self.instances, self.actions = draft.instances, draft.actions

    def on(self, host: str) -> list[Instance]:
        return [one for one in self.instances if one.host == host]

    def staying(self, box: str) -> list[Instance]:
        return [one for one in self.instances if one.box == box and one.state != "leaving"]

    def ready(self, box: str) -> list[Instance]:
        return [one for one in self.instances if one.box == box and one.state == "ready"]

    def fullness(self, host: str, extra: Size | None = None) -> float:
        """The share that is taken of the host's scarcer resource, with any `extra`."""
        sizes = [self.boxes[one.box].size for one in self.on(host) if one.box in self.boxes]
        sizes += [extra] if extra else []
        capacity = self.hosts[host].capacity
        return max(
            sum(size.cpu for size in sizes) / (capacity.cpu or ROUNDING),
            sum(size.memory for size in sizes) / (capacity.memory or ROUNDING),
        )

    def fits(self, host: str, size: Size) -> bool:
        return self.fullness(host, size) <= 1 + ROUNDING

    def best_fit(self, size: Size, hosts: Iterable[str]) -> str | None:
        """The host that would be fullest, so that the others can empty."""
        fitting = (host for host in hosts if self.fits(host, size))
        return max(fitting, key=lambda host: self.fullness(host, size), default=None)

    def lease(self, size: Size) -> str | None:
        """Lease the first free host that is large enough, if there is one."""
        for host in self.hosts:
            if host not in self.leased_at and self.fits(host, size):
                self.leased_at[host] = self.now
                self.actions.append(Lease(host))
                return host
        return None

    def release(self, host: str) -> None:
        del self.leased_at[host]
        self.actions.append(Release(host))

    def start(self, box: str, host: str) -> None:
        self.instances.append(Instance("", box, host, "starting"))
        self.actions.append(Start(box, host))

    def stop(self, instance: Instance) -> None:
        self.instances.remove(instance)
        self.actions.append(Stop(instance.id))

    def migrate(self, instance: Instance, host: str) -> None:
        self.instances.remove(instance)
        self.instances.append(replace(instance, state="leaving"))
        self.instances.append(Instance("", instance.box, host, "starting"))
        self.actions.append(Migrate(instance.id, host))
