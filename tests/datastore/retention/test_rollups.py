"""Summaries beside the raw rows."""

import pytest

from narrows.model.summaries import Sketch
from narrows_datastore.storage.rollups import Recipe
from tests.support.ageing import START_S, at, readings

HOURLY = "SELECT date_trunc('hour', time), machine, count(*), avg(v), max(n) FROM m GROUP BY ALL"


def used(answer):
    return {one["source"] for one in answer["sources"]}


@pytest.fixture
def box(box):
    for part in range(3):
        box.write(readings(START_S + part * 5000, 5000, 2))
    sketch = Sketch(form="quantiles", columns=("v",))
    box.store.rollups.recipes = {"m": Recipe(width_s=300, sketches=(sketch,))}
    assert box.store.rollups.progress("m", box.stream) == (0, 3)
    box.settle()
    assert box.store.rollups.progress("m", box.stream) == (3, 3)
    return box


def test_a_rollup_answers_in_the_place_of_the_rows(box):
    box.check("FROM m LIMIT 0")
    for partition in box.stream.partitions:
        box.store.files.verify(partition)
        (box.store.files.folder / partition.file).write_bytes(b"")
    box.store.files.verify = lambda _: None
    assert used(box.check(HOURLY)) == {"rollup"}
    answer = box.query("SELECT approx_quantile(v, 0.5) FROM m")
    assert used(answer) == {"rollup", "sketch"}
    assert answer["rows"] == [[pytest.approx(box.oracle.value("SELECT median(v) FROM m"), abs=0.1)]]


def test_the_rows_answer_wherever_a_rollup_would_not_be_exact(box):
    assert used(box.check(f"SELECT count(*), sum(v) FROM m WHERE time > {at(100)}")) == {"rollup"}
    for sql in (HOURLY.replace("hour", "minute"), "SELECT count(*) FROM m WHERE v > 1000"):
        assert not used(box.check(sql, resolution_s=3600))


def test_late_rows_and_overwrites_count_at_once_and_repair_their_rollups(box):
    changed = readings(START_S + 10, 2, 2, seed=1).drop_columns("v")
    for machine, n in zip(*changed.select(["machine", "n"]).to_pydict().values(), strict=True):
        where = f"time = {at(10)} AND machine = '{machine}'"
        box.oracle.run(f"UPDATE m SET n = {n} WHERE {where}")
    add, box.oracle.add = box.oracle.add, lambda _: None
    box.write(changed, seal=False)
    box.oracle.add = add
    box.write(readings(START_S + 11, 3000, 2), seal=False)
    sql = HOURLY.replace("max(n)", "sum(n)")
    box.check(sql)
    box.sealer.flush("m")
    box.settle()
    assert all(map(box.store.rollups.of, box.stream.partitions))
    box.check(sql)


@pytest.mark.parametrize("restarts", [False, True])
def test_a_damaged_or_lost_rollup_is_rebuilt_from_the_rows(box, restarts):
    recipes, first = box.store.rollups.recipes, box.stream.partitions[0]
    damaged, lost, _ = (box.store.rollups.of(one).file for one in box.stream.partitions)
    (box.store.files.folder / damaged).write_bytes(b"damage")
    (box.store.files.folder / lost).unlink()
    if restarts:
        box.reopen()
        box.store.rollups.recipes = recipes
    box.check(HOURLY)
    assert box.store.rollups.progress("m", box.stream) == (1, 3)
    box.settle()
    assert box.store.rollups.sound(first).file != damaged
    assert len(list(box.store.files.folder.iterdir())) == 6


def test_rollups_go_with_their_aggregator_and_one_no_smaller_is_not_kept(box):
    for recipes in ({"m": Recipe(width_s=2)}, {}):
        box.store.rollups.recipes = recipes
        box.settle()
        assert len(list(box.store.files.folder.iterdir())) == 3


def test_a_sketch_that_its_column_does_not_fit_holds_up_nothing(box):
    odd = (Sketch(form="quantiles", columns=(name,)) for name in ("status", "absent"))
    box.store.rollups.recipes = {"m": Recipe(width_s=60, sketches=tuple(odd))}
    box.settle()
    assert used(box.check(HOURLY)) == {"rollup"}
