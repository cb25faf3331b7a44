"""What the policies share: they keep each box within its bounds, and grow it on thresholds."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from narrows.algorithms.provisioning.demand import Demand, Thresholds
from narrows.algorithms.provisioning.plan import Plan
from narrows.algorithms.provisioning.terms import Box, Decision, Host, Instance, Size


class Policy(ABC):
    def __init__(self, thresholds: Thresholds | None = None) -> None:
        self._thresholds = thresholds or Thresholds()
        self._demands: dict[str, Demand] = {}

    def decide(
        self, now: float, boxes: Sequence[Box], instances: Sequence[Instance], hosts: Sequence[Host]
    ) -> Decision:
        """What to do at `now`, in seconds on any clock that never goes back.

        `hosts` has all that are leased or may be, in order of preference. Leave out one that is
        down, and its instances count as lost. Instances of a box that is not in `boxes` are
        stopped. No action is remembered, so one that failed is ordered again if still needed.
        """
        plan = Plan(now, boxes, instances, hosts)
        self._stop_the_unwanted(plan)
        self._observe(plan)
        neediest = sorted(boxes, key=lambda box: -box.queued / box.queue_limit)
        for box in neediest:
            self._add(plan, box, box.least - len(plan.staying(box.name)))
        starved = frozenset(box.name for box in neediest if not self._grow(plan, box))
        self._stop_the_failed(plan)
        self._shrink(plan)
        return Decision(tuple(plan.actions), starved)

    @abstractmethod
    def _find_room(self, plan: Plan, size: Size) -> str | None:
        """A leased host with room for `size`, after whatever actions that takes."""

    @abstractmethod
    def _shrink(self, plan: Plan) -> None:
        """Give up instances and hosts."""

    def _spare(self, plan: Plan, box: str) -> int:
        return max(0, len(plan.ready(box)) - self._demands[box].enough)

    def _make_room(self, plan: Plan, size: Size, hosts: Sequence[str]) -> str | None:
        """Stop spare instances on the host where the fewest are in the way, if any will do."""
        drafts = {}
        for host in hosts:
            draft = plan.draft()
            for one in plan.on(host):
                if one.state == "ready" and self._spare(draft, one.box):
                    draft.stop(one)
                    if draft.fits(host, size):
                        drafts[host] = draft
                        break
        best = min(drafts, key=lambda host: len(drafts[host].actions), default=None)
        if best is not None:
            plan.adopt(drafts[best])
        return best

    def _stop_the_unwanted(self, plan: Plan) -> None:
        for name in dict.fromkeys(one.box for one in plan.instances):
            most = plan.boxes[name].most if name in plan.boxes else 0
            for one in sorted(plan.staying(name), key=lambda one: one.state != "ready")[most:]:
                plan.stop(one)

    def _stop_the_failed(self, plan: Plan) -> None:
        """Those that their box can do without, since they would keep their hosts leased."""
        for one in [one for one in plan.instances if one.has_failed and one.state == "starting"]:
            if len(plan.staying(one.box)) > self._demands[one.box].enough:
                plan.stop(one)

    def _observe(self, plan: Plan) -> None:
        self._demands = {
            name: self._demands.get(name) or Demand(self._thresholds, plan.now)
            for name in plan.boxes
        }
        for name, box in plan.boxes.items():
            ready = len(plan.ready(name))
            self._demands[name].observe(plan.now, box, ready, len(plan.staying(name)) - ready)

    def _grow(self, plan: Plan, box: Box) -> bool:
        """Add what the box wants. False if it is pressed, and no help is coming or could."""
        demand, staying = self._demands[box.name], plan.staying(box.name)
        if any(one.state == "starting" for one in staying):
            return True
        if not staying and box.queued:
            return self._add(plan, box, 1)
        if demand.more:
            return self._add(plan, box, demand.more)
        if not demand.pressed:
            return True
        return len(staying) < box.most and self._find_room(plan.draft(), box.size) is not None

    def _add(self, plan: Plan, box: Box, count: int) -> bool:
        """Start up to `count` instances, and say whether any was."""
        added = False
        for _ in range(min(count, box.most - len(plan.staying(box.name)))):
            if (host := self._find_room(plan, box.size)) is None:
                break
            plan.start(box.name, host)
            self._demands[box.name].grew(plan.now)
            added = True
        return added
