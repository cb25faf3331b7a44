"""Seeded histories of writes, copies, deletions and crashes, while the lowest site coarsens."""

import os
import random

import pytest

from tests.support.ageing import DAY_S, START_S, TAGS, Everything, at, readings
from tests.support.live import put, set_policy

SEEDS = range(int(os.environ.get("FLEET_SEEDS", "1")))
STEPS, STRIDE_S, EVERY_S = 16, DAY_S // 2, 30
QUERIES = (
    "SELECT time::DATE, machine, count(*), count(v), sum(n), min(v) FROM m GROUP BY ALL",
    "SELECT status, avg(v), stddev(v) FROM m GROUP BY 1",
    "SELECT machine, max(n) FROM m GROUP BY 1",
)


class History:
    def __init__(self, fleet, seed):
        self.random, self.oracle, self.end_s = random.Random(seed), Everything(), 0
        self.cloud = fleet.start("cloud")
        self.plant = fleet.start("plant", parent=self.cloud)
        self.line = fleet.start("line", parent=self.plant, partition_rows=4000)
        put(self.line, "retention", "m", stream="m", mode="coarsen", max_bytes="300kB")

    def store(self, rows):
        """A write that retention has passed is refused whole."""
        rows_as_json = [{**row, "time": row["time"].isoformat()} for row in rows.to_pylist()]
        url, params = f"{self.line.url}/v1/streams/m/rows", {"identity": "series", "tags": TAGS}
        answer = self.line.http.post(url, json=rows_as_json, params=params)
        assert answer.status_code in (200, 409), answer.text
        if answer.is_success:
            self.oracle.upsert(rows, "line")

    def write(self):
        self.store(readings(START_S + self.end_s, STRIDE_S, EVERY_S))
        self.end_s += STRIDE_S

    def overwrite(self):
        first_s = self.end_s - EVERY_S * self.random.randrange(20, 5000)
        self.store(readings(START_S + first_s, 600, EVERY_S, seed=self.random.randrange(1, 99)))

    def delete_a_day(self):
        since_s = DAY_S * self.random.randrange(self.end_s // DAY_S + 1)
        span = {"since": at(since_s).strip("'"), "until": at(since_s + DAY_S).strip("'")}
        self.line.http.delete(f"{self.line.url}/v1/streams/m", params=span).raise_for_status()
        self.oracle.run(
            f"DELETE FROM m WHERE time >= {at(since_s)} AND time < {at(since_s + DAY_S)}"
        )

    def change_a_strategy(self):
        site = self.random.choice([self.cloud, self.plant, self.plant])
        strategy = self.random.choice(["ship-only", "replicate-all", "replicate-all", "threshold"])
        set_policy(site, strategy, **({"threshold": 0.001} if strategy == "threshold" else {}))

    def crash(self):
        site = self.random.choice([self.cloud, self.plant, self.line])
        site.kill()
        if site is not self.line:
            for action in (self.write, self.overwrite, self.delete_a_day, self.write):
                action()
        site.restart()

    def read_rows(self):
        column = self.random.choice(["v", "n"])
        self.random.choice([self.cloud, self.plant]).client.query(f"SELECT median({column}) FROM m")

    def check(self):
        site, sql = (
            self.random.choice([self.cloud, self.plant, self.line]),
            self.random.choice(QUERIES),
        )
        self.oracle.check(sql, answer := site.client.query(sql))
        assert answer.get("exact", True), answer["sources"]


@pytest.mark.parametrize("seed", SEEDS)
def test_daily_figures_stay_exact_at_every_tier(fleet, seed):
    history = History(fleet, seed)
    actions = {
        "overwrite": 4,
        "change_a_strategy": 4,
        "read_rows": 4,
        "delete_a_day": 1,
        "crash": 1,
    }
    for _ in range(STEPS):
        history.write()
        if history.random.random() < 0.8:
            history.line.client.flush()
        for action in history.random.choices(list(actions), list(actions.values()), k=2):
            getattr(history, action)()
        history.check()
    assert any("resolution_s" in one for one in history.line.client.partitions())
