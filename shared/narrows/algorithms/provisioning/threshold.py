"""Follows the load both ways at once (Hochreiner et al., CLOUD 2016)."""

from narrows.algorithms.provisioning.plan import Plan
from narrows.algorithms.provisioning.policy import Policy
from narrows.algorithms.provisioning.terms import Size


class ThresholdPolicy(Policy):
    """Stops an instance as soon as it can be spared, and releases a host as soon as it is empty."""

    def _find_room(self, plan: Plan, size: Size) -> str | None:
        leased = list(plan.leased_at)
        return (
            plan.best_fit(size, leased) or self._make_room(plan, size, leased) or plan.lease(size)
        )

    def _shrink(self, plan: Plan) -> None:
        for box in plan.boxes:
            for _ in range(self._spare(plan, box)):
                plan.stop(min(plan.ready(box), key=lambda one: plan.fullness(one.host)))
        for host in list(plan.leased_at):
            if not plan.on(host):
                plan.release(host)
