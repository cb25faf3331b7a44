"""Keeps a pipeline's job on Flink as the pipeline says: submitted, replaced, stopped or resumed."""

import asyncio
import secrets
import time
from typing import TYPE_CHECKING, Any

from narrows.model.errors import BadInput, Unavailable
from narrows.model.pipelines import Pipeline
from narrows.runtime.service import Context
from narrows.runtime.tasks import until_one_ends
from narrows_analytics.flink.cluster import Cluster, Listed
from narrows_analytics.flink.job import SAVEPOINT_WITHIN_S, Job
from narrows_analytics.flink.plan import Plan
from narrows_analytics.flink.results import JOB, standing
from narrows_analytics.flink.session import Session
from narrows_analytics.flink.translator import translate
from narrows_analytics.journal import Journal
from narrows_analytics.messages import Design, SavedBox, State
from narrows_analytics.plans import Plans
from narrows_analytics.run import Run
from narrows_analytics.sources import Outdated, Sources

if TYPE_CHECKING:
    from narrows.backends.bus.kafka import KafkaBus
    from narrows.backends.bus.kafka_lanes import Lanes

_WATCH_EVERY_S, _STARTS_WITHIN_S = 1, 10


def check_site(context: Context) -> None:
    settings = context.settings
    for what, setting in ("Flink", "flink_url"), ("Kafka to feed Flink", "kafka_brokers"):
        if not getattr(settings, setting):
            remedy = f"Set {setting}, or use `runner: embedded`."
            raise BadInput(f"runner: This site has no {what}. {remedy}", place="runner")


class FlinkRun(Run):
    """Its job outlives it. The next run takes that over, or replaces it from its last state."""

    def __init__(
        self,
        pipeline: Pipeline,
        journal: Journal,
        sources: Sources,
        plans: Plans,
        context: Context,
        kafka: "KafkaBus | None",
    ) -> None:
        super().__init__(pipeline, journal, sources, context.drain.begun, plans)
        self._context, self._kafka = context, kafka
        self._job: Job | None = None
        self._listed: Listed | None = None
        self._plan: tuple[object, Plan] | None = None
        self._is_halted, self._switching = False, asyncio.Lock()
        self._submission = secrets.token_hex(16)
        """Flink's id for the next job. It stays if an answer is lost, so that there is only one."""

    @property
    def job_id(self) -> str | None:
        saved = self.journal.book.state.boxes.get(JOB)
        return self._job.id if self._job else saved.shape if saved else None

    def status(self) -> dict[str, Any]:
        job, listed = self._job, self._listed
        state = "stopped" if self._is_halted else listed.state.lower() if listed else "unknown"
        savepoint = job.savepoint if job and self._is_halted else None
        flink = {"job": listed and listed.id, "state": state, "savepoint": savepoint}
        return {"flink": flink} | ({"running": False} if self._is_halted else {})

    async def switch(self, *, stop: bool) -> None:
        """The wish lasts from here on. A stop returns once the job has ended."""
        async with self._switching:
            if not (job := await self._known_job()):
                raise Unavailable("The pipeline has no job on Flink yet. Try again shortly.")
            await job.model_copy(update={"is_stopped": stop}).save(self._context.folder)
            job.is_stopped, self._is_halted = stop, self._is_halted and stop
            self.journal.changed.notify()
        await self.journal.changed.until(
            lambda: self._is_halted or not job.is_stopped, SAVEPOINT_WITHIN_S + 15
        )
        if stop and not self._is_halted:
            why = f" {self.error.detail}" if self.error else ""
            raise Unavailable(f"Its job has yet to stop, and the site keeps trying.{why}")

    async def _attempt(self) -> None:
        check_site(self._context)
        assert self._kafka is not None
        await self.pin()
        self.design = design = await self._sources.design()
        plan = await self._translated(design)
        self.layout, self._listed = plan.layout, None
        async with Cluster.of(self._context.settings) as cluster:
            with self._kafka.lanes() as lanes:
                job = await self._sound_job(lanes)
                session = Session(self, self._sources, design, plan, job, lanes)
                collecting = session.collect(int(self._context.settings.pipeline_memory_bytes))
                if job.is_stopped:
                    await until_one_ends(collecting, self._rest(cluster, job))
                else:
                    await until_one_ends(collecting, self._lead(cluster, job, lanes, plan, session))
        raise Outdated  # It has been stopped or resumed, which is no fault.

    async def _translated(self, design: Design) -> Plan:
        """Not again for each try at a Flink that is down."""
        given = design.feeds, {name: table.schema for name, table in design.tables.items()}
        if not self._plan or self._plan[0] != given:
            self._plan = given, await translate(self._context, design)
        return self._plan[1]

    async def _known_job(self) -> Job | None:
        if not self._job and (id_ := self.job_id):
            self._job = await asyncio.to_thread(Job.load, self._context.folder, id_)
        return self._job

    async def _sound_job(self, lanes: "Lanes") -> Job:
        """A new one, unless the topics still have all that the journal lacks."""
        async with self._switching:
            old, boxes = await self._known_job(), self.journal.book.state.boxes
            is_made = old and JOB in boxes and boxes[JOB].shape == old.id
            if old and is_made and await lanes.exist([old.pages, old.results]):
                kept = await lanes.bounds(old.results)
                if kept.start <= boxes[JOB].tasks[0].values["offset"] <= kept.stop:
                    return old
            new = Job(journal=self.journal.path.name, is_stopped=bool(old and old.is_stopped))
            job = self._job = old if old and not is_made else new
            await job.save(self._context.folder)
            await lanes.create([job.pages, job.results])
            # The embedded runner's rows are of no use to Flink.
            bare = {
                place: SavedBox(
                    shape=box.shape, tasks=[box.tasks[0].model_copy(update={"stores": {}})]
                )
                for place, box in boxes.items()
            }
            await self.journal.commit(state=State(boxes=bare | {JOB: standing(job)}))
            return job

    async def _rest(self, cluster: Cluster, job: Job) -> None:
        if savepoint := await job.halt(cluster):
            async with self._switching:
                job.savepoint = savepoint
                await job.save(self._context.folder)
        self._is_halted, self.error = job.is_stopped, None
        self.journal.changed.notify()
        await self.journal.changed.until(lambda: not job.is_stopped, None)

    async def _lead(
        self, cluster: Cluster, job: Job, lanes: "Lanes", plan: Plan, session: Session
    ) -> None:
        settings, job.savepoint = self._context.settings, None
        order = await job.order(f"narrows {settings.site}/{self.name}", plan, settings, lanes)
        await job.halt(cluster, sparing=order["digest"])
        if not await cluster.jobs(job.id):
            try:
                await cluster.run(order, self._submission)
            except Unavailable as error:
                if not error.__cause__:  # Flink has answered, and may have used up the id.
                    self._submission = secrets.token_hex(16)
                raise
        self._submission = secrets.token_hex(16)
        slots = max(task["parallel"] for task in plan.tasks)
        await until_one_ends(session.feed(order["digest"]), self._watch(cluster, job, lanes, slots))

    async def _watch(self, cluster: Cluster, job: Job, lanes: "Lanes", slots: int) -> None:
        """Until it is to stop. Flink mends a failed task by itself, so that is only reported."""
        due_at = time.monotonic() + _STARTS_WITHIN_S
        while not job.is_stopped:
            if len(jobs := await cluster.jobs(job.id)) != 1:
                raise Unavailable(
                    "Its job on Flink has ended. It goes on from its last checkpoint."
                )
            (self._listed,) = jobs
            if self._listed.is_working:
                due_at = 0
            elif time.monotonic() > due_at:
                self.error = Unavailable(await cluster.why_idle(self._listed.id, slots))
                if not await lanes.exist([job.pages, job.results]):
                    raise Unavailable("Its topics are gone from Kafka. It makes new ones.")
            await self.journal.changed.until(lambda: job.is_stopped, _WATCH_EVERY_S)
