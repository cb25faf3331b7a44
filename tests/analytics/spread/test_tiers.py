"""Pipelines over three tiers. The middle one has a process for each service."""

import json
import os
import random
from urllib.parse import quote

import pytest
import yaml

from tests.analytics.live import status
from tests.analytics.spread.sites import (
    Readings,
    below,
    connected,
    cut,
    deploy,
    journals,
    letters,
    mend,
    placement,
    until,
    where,
)
from tests.support.live import eventually, put

SPEC = """
boxes:
  readings:
    source: STREAM
    at: {labels: {kind: line}}
    idle: 1s
    columns: {pump: varchar, v: bigint}
  high: {filter: v >= 50}
  low: {from: readings, filter: v < 20}
  pairs: {join: [high, low], by: [_site, pump], within: 500ms}
  summed: {aggregate: {n: count(*), gap: sum(v - low_v)}, by: _site, window: 10s}
  running: {aggregate: {n: sum(n), gap: sum(gap)}, window: 10s, latch: true}
outputs:
  out: {stream: STREAM_out}
"""
BATCH = """
SELECT w, sum(sum(1)) OVER (ORDER BY w), sum(sum(gap)) OVER (ORDER BY w) FROM (
    SELECT epoch_us(greatest(h.time, l.time)) // 10000000 AS w, h.v - l.v AS gap
    FROM readings AS h JOIN readings AS l USING (_site, pump)
    WHERE h.v >= 50 AND l.v < 20 AND abs(epoch_us(h.time) - epoch_us(l.time)) <= 500000
) GROUP BY w
"""


def spec(stream, **places):
    found = yaml.safe_load(SPEC.replace("STREAM", stream))
    for box, at in places.items():
        found["boxes"][box]["at"] = at
    return json.dumps(found)


def agree(cloud, readings):
    ours = "SELECT epoch_us(time) // 10000000, sum(n * _change), sum(gap * _change)"
    readings.agree(cloud, f"{ours} FROM {readings.stream}_out GROUP BY ALL", BATCH, readings.stream)


@pytest.fixture(scope="module")
def sites(shared_fleet):
    cloud = shared_fleet.start("cloud")
    services = "datastore", "broker", "manager", "analytics"
    plant = below(shared_fleet, cloud, "plant", split=services)
    shared_fleet.wait()
    lines = [below(shared_fleet, plant, name) for name in ("line-1", 'Line "2"/ü@x')]
    shared_fleet.wait()
    for line in lines:
        url = f"{plant.url_of('manager')}/v1/resources/site/{quote(line.name, safe='')}"
        plant.http.put(url, json={"labels": {"kind": "line"}}).raise_for_status()
        eventually(lambda line=line: connected(cloud, line))
    return cloud, plant, *lines


@pytest.mark.parametrize("seed", range(1, 1 + int(os.environ.get("FLEET_SEEDS", 1))))
def test_no_row_is_lost_or_repeated_however_boxes_move_and_links_fail(sites, seed):
    cloud, plant, *lines = sites
    name = f"moving_{seed}"
    chance, readings = random.Random(seed), Readings(name)
    tiers = [[line.name for line in lines], ["plant"], ["cloud"]]
    deploy(cloud, name, spec(name))
    assert where(cloud, name)["running"] == "plant"
    heights = [(0, 0, 2, 2), (2, 2, 2, 2), (0, 0, 0, 1), (0, 1, 1, 2), (0, 0, 0, 2), (1, 1, 1, 1)]
    for filters, pairs, summed, running in chance.sample(heights, len(heights)):
        places = {"high": filters, "low": filters, "pairs": pairs, "summed": summed}
        places = {box: tiers[height] for box, height in (places | {"running": running}).items()}
        readings.write(lines, 3)
        away = chance.choice([plant, *lines])
        cut(cloud, away)
        readings.write(lines, 2)
        deploy(cloud, name, spec(name, **places), state=None)
        until(lambda: placement(cloud, name)["sites"].get("cloud", {}).get("state"), "applied")
        readings.write(lines, 2)
        if chance.random() < 0.4:
            (victim := chance.choice(sites)).kill("analytics")
            victim.restart()
        mend(cloud, away)
        readings.write(lines, 1, ago=5)
        if chance.random() < 0.7:
            until(
                lambda: placement(cloud, name)["state"],
                "applied",
                lambda: status(cloud, name),
            )
    until(lambda: placement(cloud, name)["state"], "applied", lambda: status(cloud, name))
    readings.write(lines, 2)
    agree(cloud, readings)
    assert not any(letters(site, name) for site in sites)
    cloud.http.delete(f"{cloud.url}/v1/pipelines/{name}").raise_for_status()


def test_a_site_that_gets_the_label_joins_in_and_one_that_was_away_is_rid_of_it(sites):
    cloud, plant, *lines = sites
    readings = Readings("growing")
    deploy(cloud, "growing", spec("growing"))
    readings.write(lines, 5)
    put(cloud, "site", "plant", labels={"kind": "line"})
    until(lambda: where(cloud, "growing").get("summed@plant"), "plant")
    until(lambda: placement(cloud, "growing")["state"], "applied")
    readings.write([plant, *lines], 15)
    agree(cloud, readings)

    cut(cloud, lines[0])
    cloud.http.delete(f"{cloud.url}/v1/pipelines/growing").raise_for_status()
    until(lambda: journals(lines[1]), [])
    cloud.kill()
    cloud.restart()
    assert journals(lines[0])
    mend(cloud, lines[0])
    until(lambda: [path for site in sites for path in journals(site)], [])


def test_a_box_goes_down_when_its_site_is_lost_and_a_line_that_moves_is_told_of(
    shared_fleet, sites
):
    cloud, _, line, _ = sites
    spare = below(shared_fleet, cloud, "spare", pools="gpu")
    eventually(lambda: connected(cloud, spare))
    readings = Readings("moving")
    boxes = {
        "readings": {"source": "moving", "at": line.name, "columns": {"v": "bigint"}},
        "kept": {"filter": "v >= 0", "at": "spare"},
    }
    spec = {"boxes": boxes, "outputs": {"out": {"stream": "moving_out"}}}
    deploy(cloud, "moving", json.dumps(spec))
    spare.kill()
    readings.write([line])
    until(
        lambda: status(cloud, "moving").get("lent", {}).get("kept@line-1", {}).get("fault") is None,
        False,
    )
    boxes["kept"]["at"] = ["spare", "plant"]
    deploy(cloud, "moving", json.dumps(spec))
    readings.write([line])
    readings.agree(cloud, "SELECT v FROM moving_out", "SELECT v FROM readings")
    assert not letters(cloud, "moving")

    del boxes["kept"]["at"]
    deploy(cloud, "moving", json.dumps(spec))
    line.stop()
    line.restart(parent=cloud.url, wait=False)
    ((place, reason, _),) = eventually(lambda: letters(cloud, "moving"))
    assert (place, "line-1 has a new parent" in reason) == ("arrows", True)
