"""The control loop of load shedding: read the metrics, plan, and publish."""

import asyncio
import logging
import math
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from prometheus_client import Gauge
from pydantic import ValidationError

from narrows.algorithms.shedding.inference import Reading
from narrows.algorithms.shedding.loop import Loop
from narrows.algorithms.shedding.planning import Aims
from narrows.backends.metrics import MetricSource
from narrows.model.errors import Unavailable
from narrows.model.names import fold
from narrows.model.pipelines import Pipeline
from narrows.model.shedding import DropPlan, Drops
from narrows.runtime.service import Context
from narrows_manager.publisher import Publisher
from narrows_manager.resources import Resources
from narrows_manager.shedding.readings import read_pipelines

log = logging.getLogger(__name__)

_INTERVALS_OF_LIFE = 3


class Shedder:
    def __init__(
        self,
        context: Context,
        source: MetricSource,
        pipelines: Resources,
        publisher: Publisher[DropPlan],
    ) -> None:
        self._interval_s = context.settings.shedding_interval_s
        self._source, self._pipelines, self._publisher = source, pipelines, publisher
        self._loop, self._plans = Loop(), dict[str, Drops]()
        Gauge(
            "narrows_shedding_blind",
            "The pipelines that may shed, and whose metrics the manager lacks.",
            registry=context.metrics,
        ).set_function(lambda: len(self._loop.blind))

    async def run(self) -> None:
        while True:
            await asyncio.sleep(self._interval_s)
            with suppress(Unavailable):
                await self._step()

    async def _step(self) -> None:
        aims = await asyncio.to_thread(_aims, await self._pipelines.specs())
        readings, cores = dict[str, Reading](), math.inf
        with suppress(Unavailable):
            if aims:
                readings, cores = await read_pipelines(self._source)
        plans = await asyncio.to_thread(self._loop.step, time.monotonic(), readings, aims, cores)
        lifetime_s = _INTERVALS_OF_LIFE * self._interval_s
        plan = DropPlan(pipelines=plans, renewal=time.time_ns() // 10**6, lifetime_s=lifetime_s)
        await self._publisher.publish(plan if plans else DropPlan())

        for name in plans.keys() - self._plans.keys():
            log.warning(
                "A pipeline has planned drops",
                extra={"pipeline": name, "reason": plans[name].reason},
            )
        for name in self._plans.keys() - plans.keys():
            log.info("A pipeline has no more planned drops", extra={"pipeline": name})
        self._plans = plans


def _aims(specs: Mapping[str, dict[str, Any]]) -> dict[str, Aims]:
    aims = {}
    for name, spec in specs.items():
        with suppress(ValidationError):
            pipeline = spec.get("shedding") and Pipeline.model_validate(spec).continuous
            if pipeline and pipeline.shedding and pipeline.sheds and pipeline.outputs:
                outputs = pipeline.outputs.items()
                curves = {f"outputs.{n}": one.qos.dropped for n, one in outputs}
                aims[fold(name)] = Aims(pipeline.shedding, pipeline.delay_s, curves)
    return aims
