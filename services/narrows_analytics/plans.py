"""The manager's latest plan of drops, for as long as it lives."""

import math
import time

from narrows.model.names import fold
from narrows.model.shedding import DROP_PLAN, DropPlan, Drops
from narrows.runtime.resources import ResourceCache
from narrows.runtime.service import Context


class Plans:
    def __init__(self, context: Context) -> None:
        self.cache = ResourceCache(context, DROP_PLAN, DropPlan, self._arrive)
        self._arrived_at = -math.inf

    def drops(self, pipeline: str, run: str) -> Drops | None:
        for plan in self.cache.specs.values():
            drops = plan.pipelines.get(fold(pipeline))
            is_alive = time.monotonic() - self._arrived_at < plan.lifetime_s
            if drops and drops.run == run and is_alive:
                return drops
        return None

    def _arrive(self) -> None:
        self._arrived_at = time.monotonic()
