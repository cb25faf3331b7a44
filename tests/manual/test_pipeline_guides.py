"""The pages on pipelines, their boxes, placement and shedding, and the worked examples."""

import json
import re
import time

import pytest

from tests.manual.blocks import ROOT, block
from tests.manual.samples import assert_like
from tests.support.hooks import Hook
from tests.support.live import call, eventually, rows_of

HOT = block("pipelines.md", "/v1/pipelines/hot")
ITS_ROW = block("pipelines.md", '"window_end"')
TAILS = block("pipelines.md", "--file")
DEAD_LETTERS = block("pipelines.md", "narrows_dead_letters")
SOURCE = block("boxes.md", "source:")
STATELESS = block("boxes.md", "filter:")
LOOK_UP = block("boxes.md", "lookup:")
UNION = block("boxes.md", "union:")
SORT = block("boxes.md", "sort:")
JOIN = block("boxes.md", "join:")
AGGREGATE = block("boxes.md", "aggregate:")
PYTHON = block("boxes.md", "python:")
OVERLOAD = block("shedding.md", "/v1/pipelines/scored")
QOS = block("shedding.md", "qos:")
ON_PAPER = block("shedding.md", "narrows simulate")
THREE_SITES = block("placement.md", "narrows serve")
WIND_PARKS = block("cookbook.md", "narrows serve")
ONE_SITE = block("examples.md", "--site plant")
DEPOTS = block("examples.md", "--site depot-a")
CAP = block("examples.md", "over-cap")
CHARGE = block("examples.md", "wanted_kw")
TOTAL = block("examples.md", "/v1/gossip/demand")

_ONE, _SPREAD = "tests/analytics/test_examples.py::", "tests/analytics/spread/test_examples.py::"
_EQUIPMENT = _ONE + "test_equipment_effectiveness_with_an_alarm_that_slows_a_machine"
_EVERY_PLANT = _SPREAD + "test_equipment_effectiveness_equals_the_batch_answer_after_an_outage"
ELSEWHERE = {
    block("placement.md", "narrows placement"): _SPREAD + "test_the_first_pipeline_across_sites",
    block("examples.md", "cool-down.yml"): _EQUIPMENT,
    block("examples.md", "narrows tail oee"): _EQUIPMENT,
    block("examples.md", "traffic.yml"): _ONE + "test_network_monitoring",
    block("examples.md", "large-by-network"): _ONE + "test_network_monitoring",
    block("examples.md", "hand_down"): _EVERY_PLANT,
    block("examples.md", "fleet-oee.yml"): _EVERY_PLANT,
}


@pytest.fixture(scope="module")
def shared_site(shared_fleet, tmp_path_factory):
    """It has the operator that operators.md shows."""
    packages = tmp_path_factory.mktemp("packages")
    (packages / "plant_models.py").write_text(block("operators.md", "class Anomaly").text)
    (about := packages / "plant_models-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: plant-models\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[narrows.operators]\nanomaly = plant_models:Anomaly\n")
    return shared_fleet.start("plant", env={"PYTHONPATH": str(packages)})


@pytest.fixture
def site(shared_site, user):
    yield user.at(shared_site)
    for one in call(shared_site, "GET", "/v1/pipelines")["pipelines"]:
        call(shared_site, "DELETE", f"/v1/pipelines/{one['name']}")
    call(shared_site, "DELETE", "/v1/streams/pumps")


def printed_rows(job):
    """Those that `narrows tail` has printed whole, after any answer of curl."""
    return [json.loads(row) for row in re.findall(r'(\{"time":.*\})\n', job.stdout)]


def test_a_first_pipeline_and_following_it(user, site):
    first = user.start(HOT)
    (row,) = eventually(lambda: printed_rows(first))
    assert_like(row, ITS_ROW.value(), ["time", "window_end"])
    eventually(lambda: rows_of(site, "SELECT pump, n, top FROM warm_pumps") == [["p1", 1, 71.5]])

    user.save("query.yml", "boxes: {kept: {pipeline: hot, source: out}, f: {map: {f: 2 * top}}}")
    from_now, kept, ad_hoc = map(user.start, TAILS.text.splitlines())
    assert eventually(lambda: printed_rows(kept)) == [row]
    assert eventually(lambda: printed_rows(ad_hoc))[0]["f"] == 143

    def hears_of_a_late_row():
        late = {"time": row["time"], "pump": f"p{time.time()}", "temperature": 61}
        site.client.write("pumps", [late])
        return printed_rows(from_now)

    assert {one["top"] for one in eventually(hears_of_a_late_row)} == {61}

    failing = "boxes: {r: {source: pumps, start: earliest}, n: {map: {n: pump::BOOLEAN}}}"
    user.send("PUT", "/v1/pipelines/hot", f"{failing}\noutputs: {{out: {{keep: 1m}}}}")
    letters = eventually(lambda: rows_of(site, DEAD_LETTERS.text))
    assert {place for _, place, *_ in letters} == {"boxes.n"}


def test_every_box(user, site):
    began = int(time.time()) // 300 * 300 - 1200
    first = 'temperature=90,message="a b",v=1,vibration=1'
    lines = [
        f"pumps,line=l,machine=m temperature=99 {began - 7200}",
        f"pumps,line=l,machine=m {first} {began}",
        f"pumps,line=l,machine=m temperature=70,v=4,vibration=0.8 {began + 1}",
        f"pumps,line=l,machine=m temperature=70 {began + 900}",
        f"fans rpm=5 {began}",
        f"orders,part=x n=1 {began}",
        *(f'scans,part=x station="{s}" {began + s}' for s in (30, 31)),
    ]
    site.client.write_lines("\n".join(lines), precision="s")
    site.client.put_table("machines", [{"id": "m", "model": "A"}])

    boxes = SOURCE.value() | STATELESS.value()
    for shown in LOOK_UP, SORT, AGGREGATE, PYTHON:
        boxes |= {name: box | {"from": "readings"} for name, box in shown.value().items()}
    for stream in "pumps", "fans", "orders", "scans":
        boxes[stream] = {"source": stream, "start": "1h"}
    boxes |= UNION.value() | JOIN.value()
    expected = {
        "words": ("word, round(kelvin), round(squared)", [["a", 363, 131878], ["b", 363, 131878]]),
        "named": ("model, count(*)", [["A", 3]]),
        "ordered": ("list(temperature ORDER BY time)", [[[90, 70, 70]]]),
        "minutes": ("count(*) FILTER (n = 2 AND spread = 3 AND round(p95, 2) = 3.85)", [[5]]),
        "scored": ("round(max(score), 2)", [[0.2]]),
        "both": ("count(temperature), count(rpm)", [[3, 1]]),
        "pairs": ("scans_station, epoch(scans_time - orders_time)", [["30", 30]]),
    }
    outputs = {name: {"from": name, "stream": name} for name in expected}
    user.send("PUT", "/v1/pipelines/all", json={"boxes": boxes, "outputs": outputs})
    for name, (columns, rows) in expected.items():
        sql = f'SELECT {columns} FROM "{name}" GROUP BY ALL ORDER BY ALL'
        eventually(lambda sql=sql, rows=rows: rows_of(site, sql) == rows)


def test_an_overloaded_pipeline_sheds_and_says_so(user, site):
    job = user.start(OVERLOAD)
    shed, *_ = eventually(lambda: [row for row in printed_rows(job) if row["_kept"] < 0.9])
    assert shed["estimate"] == pytest.approx(shed["seen"] / shed["_kept"])
    eventually(lambda: "Load is shed by scored" in str(user.send("GET", "/v1/status")))
    job.signal()


def test_what_an_output_asks_for(user, site):
    site.client.write_lines("pumps temperature=90")
    spec = f"shedding: true\nboxes: {{r: {{source: pumps, start: earliest}}}}\n{QOS.text}"
    user.send("PUT", "/v1/pipelines/asking", spec)
    eventually(lambda: [90, 1] in rows_of(site, "SELECT temperature, _kept FROM hot_pumps"))


def test_a_policy_on_paper(user):
    (_, graph), (command, shown) = ON_PAPER.exchanges()
    user.save("graph.json", graph)
    assert user.sh(command) == shown


@pytest.mark.parametrize("serving", [THREE_SITES, WIND_PARKS], ids=["placement", "cookbook"])
def test_starting_a_cloud_and_two_sites_below_it(user, serving):
    user.sh(serving)
    user.await_ready(8420, 8421, 8422)
    eventually(lambda: sum(one["connected"] for one in user.send("GET", "/v1/sites")["sites"]) == 2)
    assert len(re.findall(r"^\S+ +cloud +connected", user.sh("narrows status"), re.M)) == 2
    # Or else a site that is started again in this shell would dial itself.
    assert "NARROWS_PARENT" not in user.env


def test_the_site_of_the_first_examples(user):
    user.sh(ONE_SITE)
    user.await_ready()
    assert user.sql("SHOW TABLES") == []


def test_three_depots_share_a_cap(user):
    with Hook() as chargers:
        user.at(chargers, 9000)
        for file in (ROOT / "examples/power").iterdir():
            user.save(f"power/{file.name}", file.read_text())
        user.sh(DEPOTS)
        user.await_ready(*(ports := (8420, 8421, 8422)))
        for commands in CAP, CHARGE:
            for port in ports:
                user.sh(commands.text.replace("8420", str(port)))
        total = f"{user.url()}/v1/gossip/demand"
        eventually(lambda: user.http.get(total).json().get("sum") == 450)

        def limited():
            return {one.json["site"] for one in chargers.received if one.json["value"] == 100}

        eventually(lambda: len(limited()) == 3)
        printed = user.sh(TOTAL)
        assert re.search(r'"sum":450\b', printed) and "the rule 'fair-share'" in printed
