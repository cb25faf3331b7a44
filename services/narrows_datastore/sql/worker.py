"""A query worker.

It runs in the datastore's folder, one job at a time, and dies with the datastore.
"""

import sys
from typing import Any

from narrows.backends.sql.confined import translated_errors
from narrows.backends.sql.functions import Functions
from narrows.runtime.worker_pool import Job
from narrows.runtime.worker_process import answer_jobs, give_way, join_parent
from narrows_datastore import jobs
from narrows_datastore.sql.admission import checked_condition, checked_fragment
from narrows_datastore.sql.engine import connect
from narrows_datastore.sql.execution import (
    appraise,
    fit_rollups,
    merge_results,
    render_rows,
    run_final,
    run_fragment,
)
from narrows_datastore.sql.planner import Planner, find_streams
from narrows_datastore.sql.restriction import restrict
from narrows_datastore.sql.sketch_answers import ask_sketch
from narrows_datastore.sql.slicing import find_slicing
from narrows_datastore.sql.summarising import summarise
from narrows_datastore.storage.partition import PARTITIONS

# DuckDB parses expressions 1,000 deep, and each level takes several frames here. It writes out
# only trees of up to 256 JSON levels, about 80 of an expression, so deeper ones are then refused.
_RECURSION_LIMIT = 8000
_READING_ROWS = jobs.RunFragment, jobs.Appraise, jobs.MergeResults, jobs.RunFinal
_READING_SUMMARIES = jobs.Summarise, jobs.AskSketch, jobs.FitRollups


class Worker:
    def __init__(self, memory_bytes: int) -> None:
        self._memory_bytes = memory_bytes
        self._planning = connect(memory_bytes)
        self._running = connect(memory_bytes, PARTITIONS)
        self._functions = Functions.of(self._planning)

    def do(self, job: Job[Any]) -> Any:
        """Each job has a connection of its own, so its views end with it."""
        reads = isinstance(job, _READING_ROWS + _READING_SUMMARIES)
        database = self._running if reads else self._planning
        with translated_errors(self._memory_bytes), database.cursor() as db:
            match job:
                case jobs.FindStreams():
                    return find_streams(db, self._functions, job.sql)
                case jobs.MakePlan():
                    return Planner(db, self._functions, job).plan()
                case jobs.FindSlicing():
                    return find_slicing(db, self._functions, job)
                case jobs.CheckFragments():
                    return [checked_fragment(db, self._functions, one) for one in job.fragments]
                case jobs.Restrict():
                    return restrict(db, job)
                case jobs.Summarise():
                    return summarise(db, job)
                case jobs.AskSketch():
                    return ask_sketch(db, job)
                case jobs.CheckCondition():
                    return checked_condition(db, job.sql)
                case jobs.MergeResults():
                    return merge_results(db, job)
                case jobs.RunFragment():
                    return run_fragment(db, job)
                case jobs.FitRollups():
                    return fit_rollups(db, job)
                case jobs.Appraise():
                    return appraise(db, job)
                case jobs.RunFinal():
                    return run_final(db, job)
                case jobs.RenderRows():
                    return render_rows(db, job)
        raise TypeError(job)


def main() -> None:
    channel, memory_bytes = join_parent()
    sys.setrecursionlimit(_RECURSION_LIMIT)
    worker = Worker(memory_bytes)
    give_way(memory_bytes)
    answer_jobs(channel, worker.do)
