"""Which plans are remembered, and that one is never used where it could differ."""

from dataclasses import replace
from datetime import UTC, datetime

import pyarrow as pa
import pytest

from narrows_datastore import jobs
from narrows_datastore.query.plans import Plans
from narrows_datastore.sql.worker import Worker

PUMPS = jobs.Table("pumps", {"time": "TIMESTAMPTZ", "flow": "BIGINT", "_site": "VARCHAR"})
THEN, LATER = datetime(2025, 1, 1, tzinfo=UTC), datetime(2025, 2, 3, 4, tzinfo=UTC)


@pytest.fixture(scope="module")
def worker():
    return Worker(2**30)


class Counted(Plans):
    def __init__(self, worker):
        async def work(job, _):
            self.jobs += 1
            return worker.do(job)

        super().__init__(work)
        self.jobs = 0


def planning(sql):
    return jobs.MakePlan(sql, THEN, {"pumps": PUMPS}, ("plant",))


async def test_a_repeat_asks_no_worker(worker):
    plans, job = Counted(worker), planning("SELECT last(flow, time), count(*) FROM pumps")
    for now in THEN, LATER:
        assert await plans.streams(job.sql, None) == ["pumps"]
        assert await plans.make(replace(job, now=now), None) == worker.do(replace(job, now=now))
    assert plans.jobs == 2


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count(*) FROM pumps WHERE time > now() - INTERVAL 1 HOUR",
        "SELECT count(*) FROM pumps WHERE time > (SELECT current_date)",
        "SELECT count(*) FROM pumps WHERE age(time) < INTERVAL 1 DAY",
        "SELECT time_bucket_gapfill(INTERVAL 1 DAY, time) AS t, sum(flow) FROM pumps "
        "WHERE time >= '2024-12-25' GROUP BY t",
    ],
)
async def test_one_that_reads_the_clock_is_made_afresh(worker, sql):
    plans, job = Counted(worker), planning(sql)
    first, second = [await plans.make(replace(job, now=now), None) for now in (THEN, LATER)]
    assert first != second == worker.do(replace(job, now=LATER))


@pytest.mark.parametrize(
    "change",
    [
        {"tables": {"pumps": replace(PUMPS, columns={**PUMPS.columns, "flow": "DOUBLE"})}},
        {"sites": ("plant", "other")},
        {"resolution_s": 60},
    ],
)
async def test_any_other_input_makes_another_plan(worker, change):
    plans, job = Counted(worker), planning("SELECT sum(flow) FROM pumps WHERE _site = 'plant'")
    first, second = await plans.make(job, None), await plans.make(replace(job, **change), None)
    assert first != second == worker.do(replace(job, **change))


async def test_what_is_large_or_old_is_not_kept(worker, monkeypatch):
    monkeypatch.setattr("narrows_datastore.query.plans._MAX_ENTRIES", 2)
    plans, table = Counted(worker), jobs.Reference("t", pa.table({"n": [1]}))
    long = planning(f"SELECT '{'x' * 40_000}' AS s")
    joined = replace(planning("FROM t"), references={"t": table})
    for job in long, long, joined, joined, *(planning(f"SELECT {n}") for n in (1, 2, 1, 3, 1, 2)):
        await plans.make(job, None)
    assert plans.jobs == 4 + 4
