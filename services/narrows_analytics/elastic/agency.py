"""Gives a pipeline's replicable Python boxes, and those with an image, workers of their own."""

import asyncio
import time
from collections.abc import AsyncIterator, Coroutine, Iterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from narrows.model.boxes import Python
from narrows.model.errors import NarrowsError
from narrows.model.names import fold
from narrows.model.scaling import Scaling, scales
from narrows.runtime.service import Context
from narrows.runtime.tasks import background
from narrows_analytics.elastic.foreman import Aims, Foreman, Post
from narrows_analytics.elastic.gauge import Gauge
from narrows_analytics.elastic.pool import Described
from narrows_analytics.elastic.pools import Pools, placed
from narrows_analytics.elastic.team import Team
from narrows_analytics.elastic.wire import Job
from narrows_analytics.messages import Design, Signature

LINGER_S = 5
"""How long workers wait for the next version or attempt of their pipeline."""
_WATCH_EVERY_S, _MOST_FAULTS = 0.5, 3


@dataclass(eq=False)
class _Crew:
    foreman: Foreman
    deciding: asyncio.Task[None]
    is_standing: bool
    """Otherwise it is of a view or an ad hoc query."""
    work: dict[str, tuple[Job, Signature, int]] = field(default_factory=dict)
    idle_since: float | None = None


class Workers:
    """Making one blocks."""

    def __init__(self, context: Context) -> None:
        self._context, self._pools = context, Pools(context)
        self._crews, self._closing = list[_Crew](), set[asyncio.Task[None]]()

    @property
    def foremen(self) -> list[Foreman]:
        return [crew.foreman for crew in self._crews]

    async def described(self, design: Design) -> Design:
        scaling, signatures = design.pipeline.scaling or Scaling(), dict(design.signatures)
        for box, spec in design.pipeline.boxes.items():
            is_for_workers = isinstance(spec, Python) and (spec.image or scales(spec))
            if is_for_workers and box not in signatures and design.pipeline.runner == "embedded":
                assert isinstance(spec, Python)
                try:
                    hello = await self._pools.hello(
                        self._pools.job(spec, scaling), design.name, box
                    )
                    signatures[box] = Described.of(hello)
                except NarrowsError as error:
                    raise placed(box, error) from error
        return replace(design, signatures=signatures)

    @asynccontextmanager
    async def hired(self, design: Design) -> AsyncIterator[Mapping[str, Team]]:
        scaling, crews = design.pipeline.scaling or Scaling(), list[_Crew]()
        jobs = {
            box: self._pools.job(spec, scaling)
            for box, spec in design.pipeline.boxes.items()
            if isinstance(spec, Python) and isinstance(design.signatures.get(box), Described)
        }
        try:
            for in_containers in (False, True):
                if some := {b: job for b, job in jobs.items() if bool(job.image) == in_containers}:
                    crews.append(self._crew(design, some))
            for crew in self._idle(design):
                self._disband(crew)
            for crew in crews:
                crew.foreman.decide(time.monotonic())
            yield {box: post.team for crew in crews for box, post in crew.foreman.posts.items()}
        finally:
            for crew in crews:
                crew.idle_since = time.monotonic()
                for post in crew.foreman.posts.values():
                    post.team.line.forget()

    def status(self, pipeline: str) -> dict[str, Any]:
        crews = sorted(self._crews, key=lambda crew: crew.is_standing)
        named = (crew.foreman for crew in crews if fold(crew.foreman.name) == fold(pipeline))
        boxes = {box: foreman.status(box) for foreman in named for box in foreman.posts}
        return {"scaling": boxes} if boxes else {}

    async def keep_watch(self) -> None:
        yard = self._pools.yard
        async with background(*([yard.keep_clean()] if yard else [])):
            while True:
                for crew in list(self._crews):
                    self._look_after(crew)
                faults = " ".join(islice(self._faults(), _MOST_FAULTS))
                self._context.health.report("workers", faults or None, quietly=True)
                await asyncio.sleep(_WATCH_EVERY_S)

    async def close(self) -> None:
        for crew in list(self._crews):
            self._disband(crew)
        await asyncio.gather(*self._closing)
        if self._pools.yard:
            await self._pools.yard.close()

    def _crew(self, design: Design, jobs: Mapping[str, Job]) -> _Crew:
        """Where a box's work is the same as in the run before, so are its workers."""
        aims, hosts = Aims.of(design.pipeline), self._pools.hosts(next(iter(jobs.values())))
        idle = (one for one in self._idle(design) if one.foreman.hosts == hosts)
        crew = next((one for one in idle if one.foreman.aims == aims), None)
        if crew is None:
            foreman = Foreman(design.name, aims, hosts, self._free)
            deciding = asyncio.create_task(foreman.keep_deciding())
            self._crews.append(crew := _Crew(foreman, deciding, _is_standing(design)))
        foreman, before, crew.idle_since = crew.foreman, crew.foreman.posts, None
        foreman.posts, work, crew.work = {}, crew.work, {}
        for box, job in jobs.items():
            spec, signature = design.pipeline.boxes[box], design.signatures[box]
            assert isinstance(spec, Python) and isinstance(signature, Described)
            crew.work[box] = job, signature, (most := aims.scaling.bounds(spec)[1])
            if work.get(box) == crew.work[box] and not before[box].team.is_outdated:
                foreman.posts[box] = replace(before.pop(box), spec=spec)
            else:
                pool = self._pools.pool(job, design.name, box, most)
                title = f"boxes.{box} in {design.name!r}"
                team = Team(title, pool, signature, foreman.gives_up)
                foreman.posts[box] = Post(spec, team, Gauge(team, time.monotonic()))
        for post in before.values():
            self._in_the_background(post.team.close())
        return crew

    def _idle(self, design: Design) -> list[_Crew]:
        alike = (one for one in self._crews if one.is_standing == _is_standing(design))
        named = (one for one in alike if fold(one.foreman.name) == fold(design.name))
        return [one for one in named if one.idle_since is not None]

    def _free(self, host: str) -> int:
        taken = sum(seat.host == host for one in self.foremen for _, seat in one.seats.values())
        return max(0, self._context.settings.max_host_workers - taken)

    def _look_after(self, crew: _Crew) -> None:
        if crew.deciding.done():
            crew.deciding.result()
        if crew.idle_since is not None and time.monotonic() - crew.idle_since > LINGER_S:
            self._disband(crew)
        for box, post in crew.foreman.posts.items():
            if post.team.is_outdated:
                self._pools.forget(crew.work[box][0])
                post.team.line.refuse(f"boxes.{box}: Its operator has changed. It starts anew.")

    def _faults(self) -> Iterator[str]:
        for foreman in self.foremen:
            for box in foreman.posts:
                if fault := foreman.fault(box):
                    yield f"{foreman.name or 'An ad hoc query'}: boxes.{box}: {fault}"

    def _disband(self, crew: _Crew) -> None:
        self._crews.remove(crew)
        crew.deciding.cancel()
        for post in crew.foreman.posts.values():
            self._in_the_background(post.team.close())

    def _in_the_background(self, closing: Coroutine[Any, Any, None]) -> None:
        self._closing.add(task := asyncio.create_task(closing))
        task.add_done_callback(self._closing.discard)


def _is_standing(design: Design) -> bool:
    return not any(output.is_view for output in design.pipeline.outputs.values())
