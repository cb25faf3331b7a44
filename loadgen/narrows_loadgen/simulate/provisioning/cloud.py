"""Hosts that take time to boot and instances that take time to start, as a policy orders them."""

import itertools
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from narrows.algorithms.provisioning import (
    Action,
    Host,
    Instance,
    Lease,
    Migrate,
    Release,
    Start,
    Stop,
)


class Cloud:
    def __init__(self, hosts: Iterable[Host], boot_s: float, start_s: float) -> None:
        self.hosts = {host.name: host for host in hosts}
        self.instances: dict[str, Instance] = {}
        self.counts: Counter[type[Action]] = Counter()
        self._boot_s, self._start_s = boot_s, start_s
        self._ids = map(str, itertools.count())
        self._up_at: dict[str, float] = {}
        self._ready_at: dict[str, float] = {}
        self._replaces: dict[str, str] = {}
        self._ended_leases_s: list[float] = []

    def apply(self, now: float, actions: Iterable[Action]) -> None:
        for action in actions:
            self.counts[type(action)] += 1
            match action:
                case Lease(host):
                    self.hosts[host] = replace(self.hosts[host], leased_at=now)
                    self._up_at[host] = now + self._boot_s
                case Release(host):
                    leased_at = self.hosts[host].leased_at
                    assert leased_at is not None
                    self._ended_leases_s.append(now - leased_at)
                    self.hosts[host] = replace(self.hosts[host], leased_at=None)
                case Start(box, host):
                    self._start(now, box, host)
                case Stop(instance):
                    self._stop(instance)
                case Migrate(instance, host):
                    old = self.instances[instance]
                    self.instances[instance] = replace(old, state="leaving")
                    self._replaces[self._start(now, old.box, host)] = instance

    def advance(self, now: float) -> None:
        for key in [key for key, ready_at in self._ready_at.items() if ready_at <= now]:
            del self._ready_at[key]
            self.instances[key] = replace(self.instances[key], state="ready")
            if old := self._replaces.pop(key, None):
                self._stop(old)

    def warm_up(self) -> None:
        """Make what was ordered so far ready at once, and leave it out of the counts."""
        self.advance(float("inf"))
        self._up_at = dict.fromkeys(self._up_at, 0)
        self.counts.clear()

    def at_work(self) -> Counter[str]:
        """The instances of each box. One that migrates works until its successor is ready."""
        return Counter(one.box for one in self.instances.values() if one.state != "starting")

    def leases_s(self, now: float) -> list[float]:
        """How long each lease has lasted, ended or not."""
        running = [now - one.leased_at for one in self.hosts.values() if one.leased_at is not None]
        return self._ended_leases_s + running

    def _start(self, now: float, box: str, host: str) -> str:
        key = next(self._ids)
        self.instances[key] = Instance(key, box, host, "starting")
        self._ready_at[key] = max(now, self._up_at[host]) + self._start_s
        return key

    def _stop(self, key: str) -> None:
        del self.instances[key]
        self._ready_at.pop(key, None)
        if old := self._replaces.pop(key, None):
            self._stop(old)
