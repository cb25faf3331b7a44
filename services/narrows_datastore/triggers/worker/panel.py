"""The triggers of one stream. They share each batch's query, and the numbers of its series."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import pyarrow as pa

from narrows.algorithms.alarms import NEVER
from narrows.backends.sql.confined import Connection
from narrows.model.errors import TooCostly
from narrows.model.names import fold
from narrows.model.schema import StreamSchema
from narrows_datastore.triggers.jobs import Judge, Load, Loss, Verdict
from narrows_datastore.triggers.worker.batch import Batch
from narrows_datastore.triggers.worker.conditions import Parser
from narrows_datastore.triggers.worker.series import Series
from narrows_datastore.triggers.worker.watch import Watch
from narrows_datastore.triggers.worker.writing import Writer

_MAX_PUT_OFF_US = 250_000


class Panel:
    def __init__(self, db: Connection, parser: Parser) -> None:
        self._db = db
        self._parser = parser
        self._schema: StreamSchema | None = None
        """The same object while it is equal, which is quicker for each trigger to see."""
        self._watches: dict[str, Watch] = {}
        self._series = defaultdict[frozenset[str] | None, Series](Series)
        """By the `by` of the triggers that share it."""

    def judge(self, job: Judge) -> dict[str, Verdict]:
        """After an error, the state of its triggers is not to be used."""
        for key, load in job.loads.items():
            self._watches[key] = self._load(load, job)
        watches = [self._watches[key] for key in job.triggers]
        if job.schema != self._schema:
            self._schema = job.schema
        for watch in watches:
            known_fault, watch.verdict = watch.fault, Verdict()
            watch.bind(self._schema)
            if watch.fault and watch.fault != known_fault and self._schema:
                reason = f"No row is judged until this is mended. {watch.fault}"
                watch.verdict.losses.append(Loss("when", reason, len(job.rows or ())))
        sound = [watch for watch in watches if not watch.fault]
        if sound and job.rows:
            self._take(sound, job.rows, job.now_us)
        self._finish(sound, job)
        verdicts = {key: _verdict(self._watches[key], job, key in job.save) for key in job.triggers}
        self._bound_series(job.max_series)
        return verdicts

    def forget(self, triggers: Iterable[str]) -> bool:
        """Whether any are left."""
        for key in triggers:
            self._watches.pop(key, None)
        return bool(self._watches)

    def _load(self, load: Load, job: Judge) -> Watch:
        spec = load.spec
        writer = Writer(load.name, job.site, spec.stream)
        watch = Watch(self._db, self._parser.parse(spec), writer)
        watch.remember(self._series[_sharing(watch)], load.state)
        watch.memory.resume(job.now_us)
        return watch

    def _take(self, watches: Sequence[Watch], rows: pa.Table, now_us: int) -> None:
        batch = Batch(self._db, rows, self._schema, [watch.conditions for watch in watches])
        keys = {watch.memory.series: watch.key for watch in watches}
        outcomes, found = batch.evaluate(list(keys.values()))
        grouped = {s: s.group(rows, one) for s, one in zip(keys, found, strict=True)}
        for watch, own in zip(watches, outcomes, strict=True):
            if own.null_count:
                watch.verdict.losses.append(batch.failure(watch.conditions, own))
            watch.take(rows, grouped[watch.memory.series], own, now_us)

    def _finish(self, watches: Sequence[Watch], job: Judge) -> None:
        """Closing windows takes a query. It gets a job of its own, so that rows can pass it."""
        has_room = not job.rows
        for watch in watches:
            windows = watch.memory.windows
            if windows and windows.has_work(job.now_us if job.caught_up else None):
                watch.waits_since = min(watch.waits_since, job.now_us)
                if not has_room and job.now_us - watch.waits_since < _MAX_PUT_OFF_US:
                    continue
                has_room = False
            watch.waits_since = NEVER
            watch.finish(job.now_us, caught_up=job.caught_up)

    def _bound_series(self, most: int) -> None:
        """Past the limit, the series that are at rest are forgotten."""
        for by, series in list(self._series.items()):
            if len(series.keys) > max(most, 2 * series.kept):
                fresh = self._series[by] = Series()
                for watch in self._watches.values():
                    if watch.memory.series is series:
                        watch.remember(fresh, watch.memory.save(only_busy=True))
                fresh.kept = len(fresh.keys)


def _sharing(watch: Watch) -> frozenset[str] | None:
    return None if watch.spec.by is None else frozenset(map(fold, watch.spec.by))


def _verdict(watch: Watch, job: Judge, save: bool) -> Verdict:
    verdict, memory = watch.verdict, watch.memory
    if len(memory.series.keys) > job.max_series and memory.busy().sum() > job.max_series:
        raise TooCostly(
            f"It would follow over {job.max_series} series at once. Give it a coarser `by`, or "
            "raise max_trigger_series."
        )
    if save or verdict.fired or verdict.confirmed or verdict.losses:
        verdict.state = memory.save()
    if not watch.fault:
        verdict.due_us = min(memory.next_due(), watch.waits_since)
    verdict.firing = int(memory.machine.state["firing"].sum())
    verdict.late_rows = memory.take_late_rows()
    verdict.missing, verdict.fault = watch.missing, watch.fault if job.schema else None
    return verdict
