"""Gives one pipeline's readings to its policy, and carries out what that decides."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from narrows.algorithms import provisioning as terms
from narrows.model.boxes import Python
from narrows.model.pipelines import Pipeline
from narrows.model.scaling import DEFAULT_QUEUE_ROWS, Scaling
from narrows_analytics.elastic.gauge import SETTLE_S, Gauge
from narrows_analytics.elastic.leases import Leases
from narrows_analytics.elastic.team import Seat, Team

_DECIDE_EVERY_S, _SAMPLES = 1.0, 4
_DRAIN_S, _SHUN_S = 10, 60
_NO_ROOM = (
    "No host has room for a worker, and it has {had} where it needs {needed}. Raise "
    "max_host_workers, or add to docker_hosts."
)


class Aims(NamedTuple):
    scaling: Scaling
    drain_s: float = _DRAIN_S
    """A backlog that will be gone so soon needs no more workers."""
    headroom: float = 0
    """That of the pipeline's shedding."""

    @classmethod
    def of(cls, pipeline: Pipeline) -> "Aims":
        stated = (box.response_time or _DRAIN_S for box in pipeline.boxes.values())
        drain_s = min(_DRAIN_S, *stated, pipeline.delay_s / 2 if pipeline.sheds else _DRAIN_S)
        headroom = pipeline.shedding.headroom if pipeline.shedding else 0
        return cls(pipeline.scaling or Scaling(), drain_s, headroom)


@dataclass
class Post:
    """A box, and those who work for it."""

    spec: Python
    team: Team
    gauge: Gauge


class Foreman:
    """For the boxes of one run that have one kind of worker, and so the same hosts."""

    def __init__(
        self, name: str, aims: Aims, hosts: Sequence[str], free: Callable[[str], int]
    ) -> None:
        """`free` gives the room that all of the site's workers leave on a host."""
        self.name, self.aims, self.hosts = name, aims, tuple(hosts)
        scaling = aims.scaling
        self.posts: dict[str, Post] = {}
        self.leases = Leases(scaling.unit)
        self.decisions = Counter[tuple[str, str]]()
        """By box, which is empty for a host's, and action."""
        self._free, self._shunned = free, dict[str, float]()
        thresholds = terms.Thresholds(calm_s=scaling.calm, settle_s=SETTLE_S, drain_s=aims.drain_s)
        self._policy: terms.Policy = terms.ThresholdPolicy(thresholds)
        if scaling.policy == "billing-unit" and scaling.unit:
            self._policy = terms.BillingUnitPolicy(scaling.unit, thresholds)

    @property
    def seats(self) -> dict[str, tuple[str, Seat]]:
        """By id, each with its box."""
        posts = self.posts.items()
        return {f"{box}/{s.number}": (box, s) for box, post in posts for s in post.team.seats}

    async def keep_deciding(self) -> None:
        while True:
            for _ in range(_SAMPLES):
                await asyncio.sleep(_DECIDE_EVERY_S / _SAMPLES)
                for post in self.posts.values():
                    post.gauge.sample()
            for post in self.posts.values():
                # A plan of drops holds a bottleneck just below its headroom.
                post.gauge.read(time.monotonic(), pressed_above=(1 - self.aims.headroom) / 2)
            self.decide(time.monotonic())

    def decide(self, now: float) -> None:
        seats = self.seats
        instances = [
            terms.Instance(key, box, seat.host, _state(seat), seat.has_failed_to_start)
            for key, (box, seat) in seats.items()
        ]
        hosts = [
            terms.Host(host, terms.Size(self._room(host, now)), self.leases.since.get(host))
            for host in self.hosts
        ]
        boxes = [self._box(name, post) for name, post in self.posts.items()]
        decision = self._policy.decide(now, boxes, instances, hosts)
        for action in decision.actions:
            self.decisions[self._carry_out(action, seats, now), type(action).__name__.lower()] += 1
        has_room = any(self._free(host) and not self._is_shunned(host, now) for host in self.hosts)
        for box in boxes:
            team, gauge = self.posts[box.name].team, self.posts[box.name].gauge
            staying = [seat for seat in team.seats if not seat.is_leaving]
            is_growing = any(seat.state != "ready" for seat in staying)
            may_grow = has_room and len(staying) < box.most and box.name not in decision.starved
            is_catching_up = gauge.is_catching_up(now, is_growing=is_growing)
            team.is_spared = (may_grow or is_catching_up) and not team.fault

    def gives_up(self, seat: Seat) -> bool:
        """A host where a worker did not start is left alone for a time, if there is another.

        For one that was to move there, the host that it is on will do.
        """
        host, now = seat.host, time.monotonic()
        others = (one for one in self.hosts if one != host and not self._is_shunned(one, now))
        if has_other := bool(seat.replaces) or any(map(self._free, others)):
            self._shunned[host] = now + _SHUN_S
        return has_other

    def fault(self, box: str) -> str | None:
        post = self.posts[box]
        needed = max(self.aims.scaling.bounds(post.spec)[0], bool(post.team.line))
        if (had := len(post.team.seats)) < needed and not any(map(self._free, self.hosts)):
            return post.team.fault or _NO_ROOM.format(had=had, needed=needed)
        return post.team.fault

    def status(self, box: str) -> dict[str, Any]:
        post, paid = self.posts[box], self.leases.paid(time.monotonic())
        least, most = self.aims.scaling.bounds(post.spec)
        return {
            "least": least,
            "most": most,
            "queued_rows": round(post.gauge.queued),
            "load": round(post.gauge.load, 2),
            "may_grow": post.team.is_spared,
            "crashes": post.team.crashes,
            "fault": self.fault(box),
            "workers": [
                {"number": seat.number, "host": seat.host, "state": shown_state(seat)}
                for seat in post.team.seats
            ],
            "hosts": {
                host: {"leased": host in self.leases.since, "paid_units": paid[host]}
                for host in self.hosts
            },
        }

    def _box(self, name: str, post: Post) -> terms.Box:
        least, most = self.aims.scaling.bounds(post.spec)
        spec, gauge = post.spec, post.gauge
        is_late = gauge.waited_s > (spec.response_time or math.inf)
        is_unserved = bool(post.team.line) and not post.team.seats
        return terms.Box(
            name,
            queued=max(gauge.queued, is_late, is_unserved),
            queue_limit=spec.queue_length or DEFAULT_QUEUE_ROWS,
            cpu=gauge.load,
            least=least,
            most=most,
            response_s=gauge.waited_s,
            response_limit_s=spec.response_time,
            movable=spec.replicable is not False and not (spec.stateful or spec.by),
        )

    def _room(self, host: str, now: float) -> int:
        own = sum(seat.host == host for _, seat in self.seats.values())
        return own + (0 if self._is_shunned(host, now) else self._free(host))

    def _is_shunned(self, host: str, now: float) -> bool:
        return now < self._shunned.get(host, -math.inf)

    def _carry_out(
        self, action: terms.Action, seats: Mapping[str, tuple[str, Seat]], now: float
    ) -> str:
        """Returns its box."""
        box = ""
        match action:
            case terms.Lease():
                self.leases.begin(action.host, now)
            case terms.Release():
                self.leases.end(action.host, now)
            case terms.Start():
                self.posts[box := action.box].team.add(action.host)
            case terms.Stop():
                box, seat = seats[action.instance]
                self.posts[box].team.dismiss(seat)
            case terms.Migrate():
                box, seat = seats[action.instance]
                self.posts[box].team.add(action.host, replacing=seat)
        return box


def shown_state(seat: Seat) -> str:
    return "leaving" if seat.is_leaving else seat.state


def _state(seat: Seat) -> Any:
    return "starting" if (state := shown_state(seat)) == "backing off" else state
