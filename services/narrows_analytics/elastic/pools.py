"""Chooses each box's pool, and asks it what the box's operator reads and adds."""

import asyncio
import time
from typing import TYPE_CHECKING

from narrows.model.boxes import Python
from narrows.model.errors import BadInput, NarrowsError
from narrows.model.scaling import Scaling
from narrows.runtime.service import Context
from narrows_analytics.elastic.pool import START_WITHIN_S, Pool
from narrows_analytics.elastic.processes import Processes
from narrows_analytics.elastic.wire import Hello, Job

if TYPE_CHECKING:
    from narrows_analytics.elastic.yard import Yard

_REMEMBERED_S, _MOST_REMEMBERED = 30, 256
_AT_ONCE = 2


class Pools:
    """Making one blocks."""

    def __init__(self, context: Context) -> None:
        self._settings, self._folder = context.settings, context.folder
        self._known: dict[str, tuple[Hello, float]] = {}
        self._asking = asyncio.Semaphore(_AT_ONCE)
        self.yard: Yard | None = None
        if self._settings.docker_hosts and self._settings.kafka_brokers:
            # Imported when used, which spares a small box's memory.
            from narrows_analytics.elastic import yard

            self.yard = yard.Yard(self._settings)

    def job(self, spec: Python, scaling: Scaling) -> Job:
        """Raises BadInput if the site cannot run it."""
        image = spec.image
        if image or scaling.workers == "containers":
            if not self.yard:
                raise BadInput(
                    "Containers need an engine and Kafka. Set docker_hosts and kafka_brokers."
                )
            self.yard.check()
            if not (image := image or self._settings.worker_image):
                raise BadInput("Its containers need an image. Give `image`, or set worker_image.")
        return Job(
            operator=spec.python, params=spec.params, image=image, memory_bytes=scaling.memory
        )

    def hosts(self, job: Job) -> tuple[str, ...]:
        return tuple(self.yard.engines) if job.image and self.yard else Processes.hosts

    def pool(self, job: Job, pipeline: str, box: str, most: int) -> Pool:
        if not (job.image and self.yard):
            return Processes(job, self._folder)
        from narrows_analytics.elastic.containers import Containers

        about = {"site": self._settings.site, "pipeline": pipeline, "box": box}
        return Containers(job, self.yard, {f"narrows.{k}": v for k, v in about.items()}, most)

    async def hello(self, job: Job, pipeline: str, box: str) -> Hello:
        """Raises BadInput if the operator cannot be made."""
        key = job.model_dump_json()
        if (known := self._known.get(key)) and time.monotonic() - known[1] < _REMEMBERED_S:
            return known[0]
        try:
            async with self._asking, asyncio.timeout(START_WITHIN_S):
                hello = await self.pool(job, pipeline, box, 1).describe()
        except TimeoutError:
            raise BadInput(f"The operator takes over {START_WITHIN_S} s to be made.") from None
        if hello.error:
            raise BadInput(hello.error)
        recent = list(self._known.items())[-_MOST_REMEMBERED:]
        self._known = dict([*recent, (key, (hello, time.monotonic()))])
        return hello

    def forget(self, job: Job) -> None:
        self._known.pop(job.model_dump_json(), None)


def placed(box: str, error: NarrowsError) -> NarrowsError:
    return type(error)(f"boxes.{box}: {error.detail}", place=f"boxes.{box}")
