"""Rollups that are finer than is required, for as long as queries need them."""

import asyncio

import numpy as np
import pytest

from narrows.model.sources import Source
from narrows.model.summaries import Sketch
from narrows_datastore.storage.rollups import Recipe
from tests.support.ageing import DAY_S, START_S, at, readings

HOURLY = {"m": Recipe(width_s=3600)}


def by(seconds):
    bucket = f"time_bucket(INTERVAL {seconds} second, time)"
    return f"SELECT {bucket}, machine, count(*), avg(v), max(n) FROM m GROUP BY ALL"


def during(condition):
    return f"SELECT count(*) FROM m WHERE {condition}"


def fill(box, *steps_s, recipes=HOURLY):
    """A partition of two hours for each."""
    for part, step_s in enumerate(steps_s):
        box.write(readings(START_S + part * 7200, 7200, step_s))
    box.store.rollups.recipes = recipes
    box.settle()


def want(box, *widths_s, site="plant"):
    note = Source(stream="m", source="rollup", use="wanted", sites=(site,))
    for _ in range(3):
        box.keeper.heed([note.model_copy(update={"resolution_s": one}) for one in widths_s])


def widths(box):
    return [box.store.rollups.of(one).width_s for one in box.stream.partitions]


def read(answer):
    return [(one["source"], one["use"], one["resolution_s"]) for one in answer["sources"]]


@pytest.fixture(scope="module")
def two_days(shared_box):
    shared_box.write(readings(START_S, 2 * DAY_S, 60, machines=1))
    return shared_box


@pytest.mark.parametrize(
    ("required_s", "sql", "wanted"),
    [
        (3600, by(300), {300}),
        (3600, by(10), {10}),
        (3600, by(5400), {1800}),
        (3600, by(90), {90}),
        (3600, by(7200), set()),
        (DAY_S, by(20), {20}),
        (DAY_S, "SELECT hour(time), count(*) FROM m GROUP BY 1", {3600}),
        (675, by(45), {45}),
        (
            3600,
            "SELECT time_bucket(INTERVAL 1 day, time, 'Asia/Kolkata') FROM m GROUP BY 1",
            {1800},
        ),
        (3600, during(f"time >= {at(900)} AND time < {at(DAY_S + 1200)}"), {900, 1200}),
        (3600, during(f"time >= {at(2096)}"), set()),
        (3600, during(f"time > {at(900)}"), set()),
        (3600, by(300).replace("GROUP", f"WHERE time > {at(2096)} GROUP"), {300}),
        (3600, by(300).replace("GROUP", f"WHERE time < {at(0)} GROUP"), set()),
        (3600, by(300).replace("GROUP", "WHERE v > 1000 GROUP"), set()),
        (3600, by(300).replace("300 second", "500 millisecond"), set()),
    ],
)
def test_a_query_wants_the_widest_buckets_that_would_answer_it(
    two_days, monkeypatch, required_s, sql, wanted
):
    two_days.store.rollups.recipes = {"m": Recipe(width_s=required_s)}
    two_days.settle()
    notes = []
    monkeypatch.setattr(two_days.keeper, "heed", notes.extend)
    two_days.query(sql)
    assert {note.resolution_s for note in notes if note.use == "wanted"} == wanted


def test_rollups_follow_the_queries_there_and_back(box):
    fill(box, 2, 2)
    for _ in range(3):
        box.settle()
        assert read(box.check(by(300))) == []
    while steps := box.keeper.steps({}):
        asyncio.run(steps[0].take())
        assert box.store.rollups.progress("m", box.stream) == (2, 2)
        assert set(widths(box)) <= {300, 3600}
    for _ in range(4):
        box.now += 3 * DAY_S
        box.settle()
        assert read(box.check(by(300))) == [("rollup", "exact", 300)]
    for _ in range(3):
        box.check(by(3600))
        box.now += 3 * DAY_S
    box.settle()
    assert read(box.check(by(3600))) == [("rollup", "exact", 3600)]
    assert len(list(box.store.files.folder.iterdir())) == 4
    assert box.store.rollups.size == box.store.rollups.size_of(box.stream)


def test_each_partition_goes_as_far_as_its_own_rate_allows(box):
    fill(box, 2, 20, 120)
    want(box, 60, 300, site="elsewhere")
    assert not box.keeper.steps({})
    want(box, 60, 300)
    box.write(readings(START_S + 3 * 7200, 3600, 4))
    box.settle()
    assert widths(box) == [60, 300, 3600, 60]
    assert {width for *_, width in read(box.check(by(300)))} == {60, 300}


def test_a_width_that_cannot_be_made_is_tried_once(box):
    fill(box, 120)
    (partition,) = box.stream.partitions
    mistaken = box.store.rollups.entry(partition).model_copy(update={"finer": {60: 1}})
    box.store.rollups._entries[partition.file] = mistaken
    want(box, 60)
    assert box.keeper.steps({})
    box.settle()
    assert read(box.check(by(3600))) == [("rollup", "exact", 3600)]


def test_a_restart_rebuilds_nothing_and_demand_still_fades(box):
    fill(box, 2, 20)
    want(box, 60, 300)
    box.settle()
    box.reopen()
    box.store.rollups.recipes = HOURLY
    box.now += DAY_S
    assert (box.keeper.steps({}), widths(box)) == ([], [60, 300])
    box.now += 4 * DAY_S
    box.settle()
    assert widths(box) == [3600, 3600]


def test_a_new_resolution_is_the_new_guarantee(box):
    fill(box, 2)
    want(box, 1200)
    box.settle()
    box.store.rollups.recipes = {"m": Recipe(width_s=1800)}
    box.settle()
    assert widths(box) == [600]


def test_under_a_budget_a_rollup_does_not_outweigh_its_rows(box):
    table = readings(START_S, 7200).select(["time", "machine"])
    box.write(table.append_column("v", [np.random.default_rng(0).integers(16, size=len(table))]))
    fill(box)
    want(box, 10, 300)
    box.settle()
    assert widths(box) == [10]
    box.retain("drop", max_bytes="1GB")
    box.settle()
    assert widths(box) == [300]


def test_finer_rollups_take_only_spare_room_and_give_it_back(box):
    fill(box, 1, 1, 1, 1)

    def use(share):
        """Past the check of a setting's least value."""
        quota = int((box.store.used_bytes - box.store.log_bytes) / share * 8 / 7)
        box.store.settings = box.store.settings.model_copy(update={"max_data_bytes": quota})

    use(0.85)
    want(box, 20)
    box.settle()
    assert widths(box) == [3600] * 4
    use(0.3)
    box.settle()
    assert widths(box) == [20] * 4
    # The new partition's rollup has no room until a finer one has gone.
    box.write(readings(START_S + 4 * 7200, 600))
    use(1.01)
    box.settle()
    assert widths(box) == [3600] * 5


def test_coarsening_still_begins_at_the_required_resolution(box):
    sketch = Sketch(form="distinct", columns=("status",), settings={"bits": 7})
    fill(box, 2, 2, recipes={"m": Recipe(width_s=1800, sketches=(sketch,))})
    want(box, 300)
    box.settle()
    assert widths(box) == [300, 300]
    box.retain("coarsen", max_bytes=box.stream.size)
    box.settle()
    assert {one.width_s for one in box.stream.summaries} == {1800}
    box.check(by(1800))
