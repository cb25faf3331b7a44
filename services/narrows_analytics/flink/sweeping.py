"""Removes from Flink and Kafka what no pipeline has any more, whenever they can be reached."""

import asyncio
import logging
from collections.abc import Mapping
from pathlib import Path

from narrows.model.errors import NarrowsError
from narrows.runtime.outside import pauses
from narrows_analytics.flink.cluster import Cluster
from narrows_analytics.flink.job import Job
from narrows_analytics.flink.run import FlinkRun
from narrows_analytics.running import Means, Running

log = logging.getLogger(__name__)

_EVERY_S = 1


async def keep_sweeping(means: Means, running: Mapping[str, Running]) -> None:
    context, waits, fault = means.context, pauses(), None
    if not (context.settings.flink_url and means.kafka):
        await asyncio.Event().wait()
    while means.kafka:
        await asyncio.sleep(next(waits) if fault else _EVERY_S)
        try:
            for job, has_journal in await asyncio.to_thread(_jobs, context.folder):
                # A journal that nothing runs is of a pipeline that has yet to start.
                run = next(
                    (one.run for one in running.values() if one.journal.path.name == job.journal),
                    None,
                )
                if (isinstance(run, FlinkRun) and run.job_id == job.id) or (
                    has_journal and not run
                ):
                    continue
                async with Cluster.of(context.settings) as cluster:
                    with means.kafka.lanes() as lanes:
                        await job.remove(cluster, lanes, context.folder)
        except NarrowsError as error:
            if error.detail != fault:
                log.warning("Cannot remove an old job from Flink, and will try again. %s", error)
            fault = error.detail
        else:
            waits, fault = pauses(), None


def _jobs(folder: Path) -> list[tuple[Job, bool]]:
    jobs = (Job.load(folder, path.stem) for path in folder.glob("flink-*.json"))
    return [(job, (folder / job.journal).exists()) for job in jobs if job]
