"""The commands of the manual, run as they are written but for the ports."""

import json
import re
import shutil
import time

import numpy as np
import pyarrow as pa
import pytest

from tests.analytics.spread.sites import below, cut, mend, where
from tests.analytics.test_examples import EVERY_PLANT, HANDING_DOWN, ROOT, agree, shell
from tests.support.live import eventually, metric, run, write_table

_, HOT = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/placement.md").read_text(), re.DOTALL)
BATCH = """
SELECT time_bucket(INTERVAL 1 MINUTE, time) AS minute, m._site, machine,
    sum(seconds) FILTER (running) / sum(seconds)
    * sum(parts * ideal_cycle_s) / sum(seconds) FILTER (running)
    * (1 - sum(rejects) / sum(parts)) AS oee
FROM machines AS m JOIN products USING (product) GROUP BY ALL
"""

pytestmark = pytest.mark.skipif(not shutil.which("curl"), reason="curl is absent")


@pytest.fixture(scope="module")
def sites(shared_fleet):
    cloud = shared_fleet.start("cloud")
    permits = "resources,react,tables"
    plants = [below(shared_fleet, cloud, f"plant-{n}", parent_may=permits) for n in "abc"]
    shared_fleet.wait()
    return cloud, *plants


def test_the_first_pipeline_across_sites(sites):
    cloud, a, b, _ = sites
    commands = HOT.replace("http://127.0.0.1:8421", a.url).replace("http://127.0.0.1:8422", b.url)
    printed = shell(cloud, commands)
    assert re.search(r"plants@plant-a +plant-a +Its input is there", printed)
    assert "It is applied." in printed
    assert json.loads(printed.splitlines()[-1])["where"] in ("plant-a", "plant-b")
    eventually(lambda: agree(cloud, "SELECT sum(n), max(top) FROM warm_pumps", "SELECT 2, 88.0"))
    cloud.http.delete(f"{cloud.url}/v1/pipelines/hot").raise_for_status()
    assert "There is no pipeline 'hot'" in run("placement", "hot", url=cloud.url).output


def test_equipment_effectiveness_equals_the_batch_answer_after_an_outage(sites):
    cloud, *plants = sites
    shell(cloud, HANDING_DOWN)
    for plant in plants:
        eventually(lambda plant=plant: plant.http.get(f"{plant.url}/v1/tables").json()["tables"])
    shell(cloud, EVERY_PLANT)
    assert where(cloud, "oee")["minutes@plant-c"] == "plant-c"

    random, began = np.random.default_rng(0), (int(time.time()) // 60 - 30) * 60
    for minute in range(0, 24, 4):
        if minute in (4, 20):  # For longer than the history.
            (cut if minute == 4 else mend)(cloud, plants[0])
        for plant in plants:
            write_table(plant, "machines", _four_minutes(began + 60 * minute, random))
    machines = "SELECT time, _origin, machine, oee FROM machine_oee WHERE _change = 1"
    fleet = "SELECT time, machines, mean, worst FROM fleet_oee WHERE _change = 1"
    whole = f"SELECT minute, count(*), avg(oee), min(oee) FROM ({BATCH}) GROUP BY ALL"
    eventually(lambda: agree(cloud, machines, BATCH) and agree(cloud, fleet, whole))
    assert metric(cloud, 'narrows_arrow_rows_total{child="plant-a",pipeline="oee"}') == 24 * 2


def _four_minutes(start, random):
    parts = random.integers(1, 9, count := 480)
    return pa.table(
        {
            "time": pa.array((start + np.arange(count) // 2) * 10**6, pa.timestamp("us", "UTC")),
            "machine": ["press-1", "press-2"] * 240,
            "product": ["bracket", "hinge"] * 240,
            "seconds": np.ones(count),
            "running": random.random(count) > 0.1,
            "parts": parts,
            "rejects": random.binomial(parts, 0.05),
        }
    )
