"""Boxes that are lent, and the loss of their sites."""

import json

from tests.analytics.live import rows_of, status
from tests.analytics.spread.counting import WINDOW
from tests.analytics.spread.sites import (
    Readings,
    delete,
    deploy,
    letters,
    until,
    where,
)
from tests.support.hooks import Hook
from tests.support.live import eventually, metric


def test_a_lost_site_has_its_boxes_run_by_the_next_with_their_state(sites, name):
    cloud, a, b, c = sites
    with Hook() as hook:
        spec = f"""
        boxes:
          readings: {{source: {name}, at: a, idle: 1s, columns: {{pump: varchar, v: bigint}}}}
          scored: {{python: score, pool: gpu, on_failure: {{notify: "{hook.url}"}}}}
          summed: {{aggregate: {{total: sum(score)}}, by: pump, window: 10s, pool: gpu}}
        outputs:
          out: {{stream: {name}_out}}
        """
        readings = Readings(name)
        deploy(cloud, name, spec)
        assert where(cloud, name) == {"readings@a": "a", "scored@a": "b", "summed": "b"}
        readings.write([a], 14, rows=400)
        eventually(lambda: rows_of(cloud, f"FROM {name}_out"))
        b.kill()
        readings.write([a], 5, rows=400)
        until(lambda: where(cloud, name)["summed"], "c")
        readings.write([a], 11, rows=400)
        readings.agree(
            cloud,
            f"SELECT {WINDOW}, pump, sum(total * _change) FROM {name}_out GROUP BY ALL",
            f"SELECT {WINDOW}, pump, sum(2 * v) FROM readings WHERE v != 13 GROUP BY ALL",
            name,
        )
        unlucky = readings.batch("SELECT count(*) FROM readings WHERE v = 13")[0][0]
        assert letters(cloud, name) == [["boxes.scored@a", "ValueError: unlucky", 1]] * unlucky
        told = hook.wait(1)[0].json
        assert (told["pipeline"], told["lost"], told["boxes"]) == (name, "b", ["scored"])
    assert metric(c, 'narrows_link_bytes_total{direction="down",purpose="pipeline"')
    b.restart()


def test_a_stuck_box_that_is_lent_holds_up_no_other_and_misses_its_time(sites, name, tmp_path):
    cloud = sites[0]
    boxes = {"readings": {"source": name, "columns": {"v": "bigint"}}}
    stuck = {"python": "gate", "params": {"path": str(tmp_path / "open")}, "response_time": "1s"}
    for suffix, box in ("_stuck", stuck), ("", {"filter": "v >= 0"}):
        outputs = {"out": {"stream": f"{name}{suffix}_out"}}
        deploy(
            cloud,
            name + suffix,
            json.dumps({"boxes": boxes | {"b": box | {"at": "c"}}, "outputs": outputs}),
        )
    try:
        (readings := Readings(name)).write([cloud])
        until(lambda: list(status(cloud, f"{name}_stuck")["missed"]), ["b"])
        readings.write([cloud])
        readings.agree(cloud, f"SELECT v FROM {name}_out", "SELECT v FROM readings")
        (tmp_path / "open").touch()
        readings.agree(cloud, f"SELECT v FROM {name}_stuck_out", "SELECT v FROM readings")
        until(lambda: status(cloud, f"{name}_stuck")["missed"], {})
    finally:
        delete(cloud, f"{name}_stuck")
