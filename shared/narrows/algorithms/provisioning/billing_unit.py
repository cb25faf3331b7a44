"""Keeps what is paid for until its unit ends (Hochreiner et al., PeerJ Computer Science 2017)."""

from narrows.algorithms.provisioning.demand import Thresholds
from narrows.algorithms.provisioning.plan import Plan
from narrows.algorithms.provisioning.policy import Policy
from narrows.algorithms.provisioning.terms import Size

MAX_NOTICE_S = 120.0


class BillingUnitPolicy(Policy):
    """Shrinks a host only in the last `notice_s` of each `unit_s` since it was leased.

    Then its spare instances stop. If all the others fit on other leased hosts they migrate, and
    it is released once it is empty. Otherwise it is kept for another unit. At any other time, a
    spare instance stops only to make room for one that is needed.

    `notice_s` must cover an instance's start and two decisions. It is a fifth of the unit,
    and at most two minutes.
    """

    def __init__(self, unit_s: float, thresholds: Thresholds | None = None) -> None:
        super().__init__(thresholds)
        self.unit_s = unit_s
        self.notice_s = min(unit_s / 5, MAX_NOTICE_S)
        if not unit_s > 0:
            raise ValueError("The billing unit must be positive.")

    def _is_ending(self, plan: Plan, host: str) -> bool:
        return (plan.now - plan.leased_at[host]) % self.unit_s >= self.unit_s - self.notice_s

    def _kept(self, plan: Plan) -> list[str]:
        """The leased hosts, but for those that are about to be released."""
        return [
            host
            for host in plan.leased_at
            if not self._is_ending(plan, host)
            or any(one.state != "leaving" for one in plan.on(host))
        ]

    def _find_room(self, plan: Plan, size: Size) -> str | None:
        kept = self._kept(plan)
        return (
            plan.best_fit(size, kept)
            or self._make_room(plan, size, kept)
            or plan.best_fit(size, plan.leased_at)
            or plan.lease(size)
        )

    def _shrink(self, plan: Plan) -> None:
        ending = [host for host in plan.leased_at if self._is_ending(plan, host)]
        for host in sorted(ending, key=plan.fullness):
            for one in plan.on(host):
                if one.state == "ready" and self._spare(plan, one.box):
                    plan.stop(one)
            if self._evacuate(draft := plan.draft(), host):
                plan.adopt(draft)
            if not plan.on(host):
                plan.release(host)

    def _evacuate(self, plan: Plan, host: str) -> bool:
        """Migrate the host's instances, largest first. False if one has to stay."""
        others = [other for other in self._kept(plan) if other != host]
        staying = [one for one in plan.on(host) if one.state != "leaving"]
        for one in sorted(staying, key=lambda one: -plan.boxes[one.box].size.cpu):
            box = plan.boxes[one.box]
            if one.state == "starting" or not box.movable:
                return False
            target = plan.best_fit(box.size, others) or self._make_room(plan, box.size, others)
            if target is None:
                return False
            plan.migrate(one, target)
        return True
