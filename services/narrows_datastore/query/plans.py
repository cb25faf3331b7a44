"""Asks the workers for plans, and remembers those that a dashboard will want again."""

import hashlib
import pickle
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import datetime
from typing import Any, TypeVar, cast

from narrows.model.limits import Limits
from narrows.runtime.worker_pool import Job
from narrows_datastore.jobs import FindStreams, MakePlan, Plan

R = TypeVar("R")

_MAX_ENTRIES = 512
_MAX_ENTRY_BYTES = 32 * 1024


class Plans:
    """An outcome is kept under all that it was made from, so there is nothing to invalidate."""

    def __init__(self, work: Callable[[Job[Any], Limits], Awaitable[Any]]) -> None:
        self._work = work
        self._kept = OrderedDict[bytes, object]()

    async def streams(self, sql: str, limits: Limits) -> list[str]:
        job = FindStreams(sql)
        return list(await self._once(job, job, limits, lambda _: True))

    async def make(self, job: MakePlan, limits: Limits) -> Plan:
        if job.references:  # Their rows can be in the plan, and are too many to compare.
            return cast(Plan, await self._work(job, limits))
        timeless = replace(job, now=datetime.min)
        return await self._once(job, timeless, limits, lambda plan: plan.is_timeless)

    async def _once(
        self, job: Job[R], inputs: object, limits: Limits, lasts: Callable[[R], bool]
    ) -> R:
        key = hashlib.sha256(pickle.dumps(inputs)).digest()
        if key in self._kept:
            self._kept.move_to_end(key)
            return cast(R, self._kept[key])
        outcome: R = await self._work(job, limits)
        if lasts(outcome) and len(pickle.dumps(outcome)) <= _MAX_ENTRY_BYTES:
            self._kept[key] = outcome
            if len(self._kept) > _MAX_ENTRIES:
                self._kept.popitem(last=False)
        return outcome
