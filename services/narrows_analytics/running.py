"""A run together with its deliveries, as one thing to start and stop."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from narrows.model.batch import MIN_TIME_US, rfc3339
from narrows.model.boxes import Source
from narrows.model.errors import Unavailable
from narrows.model.firings import DEAD_LETTERS
from narrows.model.pipelines import KEPT, Output, Pipeline
from narrows.runtime.outside import Outside
from narrows.runtime.service import Context
from narrows_analytics.agencies import Agency
from narrows_analytics.datastore import Datastore
from narrows_analytics.delivery import Delivery
from narrows_analytics.embedded import EmbeddedRun
from narrows_analytics.entries import LETTERS
from narrows_analytics.flink.run import FlinkRun
from narrows_analytics.journal import Journal
from narrows_analytics.messages import ID
from narrows_analytics.plans import Plans
from narrows_analytics.run import Run
from narrows_analytics.sinks import Origin, Sink, ToController, ToKafka, ToStream, ToWebhook
from narrows_analytics.sources import Point, Sources
from narrows_analytics.spares import Spares

if TYPE_CHECKING:
    from narrows.backends.bus.kafka import KafkaBus

RESUME_WITHIN_S = 60
"""Every entry is kept this long, for those who follow its output."""
_TRIM_EVERY_S = 2
_FOR_THE_MANAGER = {"offered", "offered_s"}


@dataclass(frozen=True)
class Means:
    """What all runs share."""

    context: Context
    datastore: Datastore
    outside: Outside
    point: Callable[[Source], Point]
    spares: Spares
    plans: Plans
    agencies: Sequence[Agency] = ()

    @property
    def kafka(self) -> "KafkaBus | None":
        return cast("KafkaBus", self.context.bus) if self.context.settings.kafka_brokers else None

    def sources(self, name: str, pipeline: Pipeline) -> Sources:
        return Sources(name, pipeline, self.datastore, self.point)


class Running:
    def __init__(
        self,
        means: Means,
        name: str,
        pipeline: Pipeline,
        journal: Journal,
        *,
        passing: bool = False,
        sources: Sources | None = None,
    ) -> None:
        """One that is `passing` writes nothing, so its dead letters stay in its log."""
        self.name, self.journal, self._means = name, journal, means
        sources, stopping = sources or means.sources(name, pipeline), means.context.drain.begun
        self.run: Run
        if pipeline.runner == "flink" and not passing:
            self.run = FlinkRun(pipeline, journal, sources, means.plans, means.context, means.kafka)
        else:
            self.run = EmbeddedRun(
                pipeline, journal, sources, stopping, means.plans, means.spares, means.agencies
            )
        self._max_bytes = int(means.context.settings.max_output_bytes)
        sinks = {
            (output, kind): self._sink(output, kind, spec)
            for output, spec in pipeline.outputs.items()
            for kind in spec.sinks
        }
        # One that reads the dead letters could fail on its own, each longer than the last.
        if not passing and DEAD_LETTERS not in pipeline.streams_read:
            to = DEAD_LETTERS, ("kind", "name"), "append"
            sinks[LETTERS, "stream"] = ToStream(means.datastore, journal, LETTERS, *to)
        journal.set_sinks(
            {o: [kind for of, kind in sinks if of == o] for o in (*pipeline.outputs, LETTERS)}
        )
        self.deliveries = [
            Delivery(self.run, *at, one, self._max_bytes) for at, one in sinks.items()
        ]
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._task = asyncio.create_task(self._run())

    async def stop(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def give_way(self) -> None:
        """Stop, for another version that goes on with the same journal."""
        await self.run.wind_down()
        await self.stop()

    @property
    def fault(self) -> str | None:
        if self.run.error:
            return self.run.error.detail
        return next((f"outputs.{d.output}: {d.error}" for d in self.deliveries if d.error), None)

    def status(self) -> dict[str, Any]:
        run, outputs = self.run, dict[str, Any]()
        for name, schema in run.layout.outputs.items() if run.layout else ():
            sinks = {
                one.kind: {"rows": one.delivered, "backlog_bytes": one.backlog, "error": one.error}
                for one in self.deliveries
                if one.output == name
            }
            is_shed = run.pipeline.sheds and not run.pipeline.outputs[name].is_critical
            columns = [one for one in schema.names if one != ID and (is_shed or one != KEPT)]
            outputs[name] = {"columns": columns, "sinks": sinks}
        return {
            "running": bool(run.figures.tasks) and not run.error,
            "fault": self.fault,
            "lag_s": round(run.lag_s, 1),
            "shedding": run.figures.is_shedding,
            "restarted": sorted(run.restarted),
            "tasks": [
                one.model_dump(exclude=_FOR_THE_MANAGER) | _when(one.watermark)
                for one in run.figures.tasks.values()
            ],
            "outputs": outputs,
            "drops": drops.model_dump(exclude={"run"}) if (drops := run.drops) else None,
            **run.status(),
        }

    async def _run(self) -> None:
        loops = [self.run.keep_running(), self._keep_trimming()]
        loops += [one.keep_delivering() for one in self.deliveries]
        async with self._means.context.health.vital("analytics", *loops):
            await asyncio.Event().wait()

    async def _keep_trimming(self) -> None:
        outputs = self.run.pipeline.outputs
        keep_s = {name: max(one.keep or 0, RESUME_WITHIN_S) for name, one in outputs.items()}
        while True:
            await asyncio.sleep(_TRIM_EVERY_S)
            with suppress(Unavailable):
                await self.journal.trim(keep_s | {LETTERS: RESUME_WITHIN_S}, self._max_bytes)

    def _sink(self, output: str, kind: str, spec: Output) -> Sink:
        means, context = self._means, self._means.context
        origin = Origin(context.settings.site, self.name, output)
        if kind == "stream" and spec.stream:
            to = spec.stream, spec.tags, identity_of(spec)
            return ToStream(means.datastore, self.journal, output, *to)
        if kind == "webhook" and spec.webhook:
            return ToWebhook(means.outside, origin, spec.webhook)
        return (
            ToKafka(means.kafka, spec)
            if kind == "kafka"
            else ToController(context.peers, origin, spec)
        )


def identity_of(output: Output) -> str:
    return "append" if output.tags is None else "series"


def _when(watermark: int | None) -> dict[str, str | None]:
    return {"watermark": None if watermark is None else rfc3339(max(watermark, MIN_TIME_US))}
