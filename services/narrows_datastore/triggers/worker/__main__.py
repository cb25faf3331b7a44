"""The worker's loop."""

from collections import defaultdict

import psutil

from narrows.backends.sql.confined import connect, translated_errors
from narrows.backends.sql.functions import Functions
from narrows.runtime.heap import lasting, spare_dataframes
from narrows.runtime.worker_process import answer_jobs, give_way, join_parent
from narrows_datastore.triggers.jobs import Check, Forget, Judge
from narrows_datastore.triggers.worker.binding import check
from narrows_datastore.triggers.worker.conditions import Parser
from narrows_datastore.triggers.worker.panel import Panel


class Worker:
    def __init__(self, memory_bytes: int) -> None:
        self._memory_bytes = memory_bytes
        self._db = connect(memory_bytes)
        self._parser = Parser(self._db, Functions.of(self._db))
        self._panels = defaultdict[str, Panel](lambda: Panel(self._db, self._parser))

    def do(self, job: Check | Judge | Forget) -> object:
        with translated_errors(self._memory_bytes):
            match job:
                case Check():
                    return self._check(job)
                case Judge():
                    return self._panels[job.stream].judge(job)
                case Forget():
                    for stream, panel in list(self._panels.items()):
                        if not panel.forget(job.triggers):
                            del self._panels[stream]
                    return None

    def _check(self, job: Check) -> list[str] | None:
        """DuckDB keeps what a monstrous expression took, which the running triggers would lack."""
        before = psutil.Process().memory_info().rss
        try:
            return check(self._db, self._parser.parse(job.spec), job.schema)
        finally:
            if psutil.Process().memory_info().rss - before > self._memory_bytes // 4:
                raise MemoryError


def main() -> None:
    spare_dataframes()
    channel, memory_bytes = join_parent()
    with lasting():
        worker = Worker(memory_bytes)
    give_way(memory_bytes, niceness=0)
    answer_jobs(channel, worker.do)


if __name__ == "__main__":
    main()
