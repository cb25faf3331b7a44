"""Has a pipeline translated in a process of its own, since that takes DuckDB and users' SQL."""

import asyncio

from narrows.model.errors import NarrowsError, TooCostly, Unavailable
from narrows.runtime.service import Context
from narrows.runtime.worker_process import WorkerProcess
from narrows_analytics.flink.plan import Plan
from narrows_analytics.messages import Design

_WITHIN_S = 120


async def translate(context: Context, design: Design) -> Plan:
    """Raises BadInput with the place of what Flink cannot run."""
    memory_bytes = int(context.settings.pipeline_memory_bytes)
    try:
        worker = WorkerProcess("narrows_analytics.flink", context.folder, memory_bytes)
    except OSError as error:
        raise Unavailable(f"Cannot start a process to translate it: {error.strerror}.") from error
    try:
        async with asyncio.timeout(_WITHIN_S):
            outcome: Plan | NarrowsError = await asyncio.to_thread(worker.do, design)
    except (EOFError, OSError) as error:
        raise TooCostly(
            f"It could not be translated for Flink within {_WITHIN_S} s and pipeline_memory_bytes. "
            "Simplify it, or see the site's log."
        ) from error
    finally:
        worker.process.kill()
        asyncio.get_running_loop().run_in_executor(None, worker.end)
    if isinstance(outcome, NarrowsError):
        raise outcome
    return outcome
