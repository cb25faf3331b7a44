"""The triggers of one stream. One query evaluates all their conditions on a batch of rows."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import duckdb
import numpy as np
import pyarrow as pa

from narrows.backends.sql.confined import Connection
from narrows.backends.sql.syntax import identifier
from narrows.model.errors import TooCostly
from narrows.model.names import fold
from narrows_datastore.triggers.jobs import Judge, Load, Loss, Verdict
from narrows_datastore.triggers.worker.binding import absent, nulls, reason_of, types_in
from narrows_datastore.triggers.worker.conditions import Parser
from narrows_datastore.triggers.worker.series import Series, key_sql
from narrows_datastore.triggers.worker.watch import Watch
from narrows_datastore.triggers.worker.writing import Writer, as_json, plain_rows


class Panel:
    def __init__(self, db: Connection, parser: Parser) -> None:
        self._db = db
        self._parser = parser
        self._watches: dict[str, Watch] = {}
        self._series = defaultdict[frozenset[str] | None, Series](Series)
        """By the `by` of the triggers that share it."""

    def judge(self, job: Judge) -> dict[str, Verdict]:
        """After an error, the state of its triggers is not to be used."""
        for key, load in job.loads.items():
            self._watches[key] = self._load(load, job)
        watches = [self._watches[key] for key in job.triggers]
        for watch in watches:
            known_fault, watch.verdict = watch.fault, Verdict()
            watch.bind(job.schema)
            if watch.fault and watch.fault != known_fault and not watch.missing:
                reason = f"No row is judged until this is mended. {watch.fault}"
                watch.verdict.losses.append(Loss("when", reason, len(job.rows or ())))
        sound = [watch for watch in watches if not watch.fault]
        if sound and job.rows:
            self._take(sound, job.rows, job)
        for watch in sound:
            watch.finish(job.now_us, caught_up=job.caught_up)
        verdicts = {key: _verdict(self._watches[key], job) for key in job.triggers}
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

    def _take(self, watches: Sequence[Watch], rows: pa.Table, job: Judge) -> None:
        lacking = (name for w in watches for name in absent(w.conditions, rows.column_names))
        tags = (name for w in watches for name in w.by if name not in rows.column_names)
        gaps = {identifier(name): name for name in (*lacking, *tags)}.values()
        source = f"(SELECT {', '.join(['*', *nulls(gaps, types_in(job.schema))])} FROM batch)"
        keys = {watch.memory.series: key_sql(watch.by) for watch in watches}
        items = list(dict.fromkeys(f"TRY({watch.conditions.of_a_row})" for watch in watches))
        listed = ", ".join(f"{sql} AS c{n}" for n, sql in enumerate([*items, *keys.values()]))
        self._db.register("batch", rows)
        found = self._db.sql(f"SELECT {listed} FROM {source}").to_arrow_table().columns
        grouped = {s: s.group(rows, found[n]) for n, s in enumerate(keys, len(items))}
        for watch in watches:
            outcomes = found[items.index(f"TRY({watch.conditions.of_a_row})")]
            if outcomes.null_count:
                watch.verdict.losses.append(self._failure(watch, rows, outcomes, source))
            watch.take(rows, grouped[watch.memory.series], outcomes, job.now_us)

    def _failure(
        self, watch: Watch, rows: pa.Table, outcomes: pa.ChunkedArray, source: str
    ) -> Loss:
        """The first row that failed is tried again, alone, to learn why."""
        row = rows.slice(int(np.argmax(np.asarray(outcomes.is_null()))), 1)
        place, reason = "when", "The condition failed."
        self._db.register("batch", row)
        found = watch.conditions
        tests = {"when": found.of_a_row} if watch.spec.window else found.tests
        for name, sql in {"where": found.where, **tests}.items():
            try:
                self._db.sql(f"SELECT {sql} FROM {source}").to_arrow_table()
            except duckdb.Error as error:
                place, reason = name, reason_of(error)
                break
        return Loss(place, reason, outcomes.null_count, as_json(plain_rows(row, 1)[0]).decode())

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


def _verdict(watch: Watch, job: Judge) -> Verdict:
    verdict, memory = watch.verdict, watch.memory
    if len(memory.series.keys) > job.max_series and memory.busy().sum() > job.max_series:
        raise TooCostly(
            f"It would follow over {job.max_series} series at once. Give it a coarser `by`, or "
            "raise max_trigger_series."
        )
    if job.save or verdict.fired or verdict.losses:
        verdict.state = memory.save()
    if not watch.fault:
        verdict.due_us = memory.next_due()
    verdict.firing = int(memory.machine.state["firing"].sum())
    verdict.late_rows = memory.take_late_rows()
    verdict.missing, verdict.fault = watch.missing, None if watch.missing else watch.fault
    return verdict
