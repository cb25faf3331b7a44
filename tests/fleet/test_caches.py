"""Replicas of single fields, pins, remembered groups, and the terms of a query."""

import json
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest

from narrows.client import BadInput
from narrows_loadgen.plant import START_S, Plant
from narrows_loadgen.wire import Wire
from tests.fleet.copying import decisions, fields, load, pin, until_copied
from tests.support.live import ask, eventually, metric, replicas, run, set_policy, write_table


@pytest.fixture(scope="module")
def pair(shared_fleet):
    cloud = shared_fleet.start("cloud")
    return cloud, shared_fleet.start("plant", parent=cloud)


def spent(site, sql, **terms):
    return site.client.query(sql, **terms)["stats"]["link_bytes"]


def test_a_reader_of_two_fields_in_fifty_pays_for_two_and_later_for_a_third_alone(pair):
    cloud, plant = pair
    noise, rows = np.random.default_rng(1), 10_000
    jittery = pa.array(np.cumsum(noise.integers(1, 2**24, rows)), pa.timestamp("us", "UTC"))
    values = {f"f{n}": noise.integers(0, 2**32, rows) for n in range(50)}
    write_table(plant, "wide", pa.table({"time": jittery} | values))
    plant.client.flush()

    two = until_copied(cloud, "SELECT median(f7), median(f9) FROM wide")
    (replica,) = replicas(cloud, "wide")
    assert (fields(replica), len(replica["lacks"])) == ({"f7", "f9"}, 48)
    assert two[-1] < 1.1 * (4 + 4 + 3) * rows
    assert spent(cloud, "SELECT time, f9 FROM wide WHERE f7 > 5") < 600
    assert metric(plant, "narrows_uncopied_rows") >= rows

    sql = "SELECT time, f7, f30 FROM wide ORDER BY time"
    assert until_copied(cloud, sql)[-1] < 1.1 * 4 * rows
    assert [fields(one) for one in replicas(cloud, "wide")] == [{"f7", "f9", "f30"}]
    assert cloud.client.query(sql)["rows"] == plant.client.query(sql)["rows"]
    assert cloud.client.query("SELECT sum(f0) FROM wide")["rows"] == [[int(values["f0"].sum())]]


def test_each_copy_tells_what_was_shipped_what_it_cost_and_what_it_has_saved(pair):
    cloud, plant = pair
    load(plant, "told", seconds=3000)
    sql = "SELECT median(speed) FROM told"
    *shipping, copying = until_copied(cloud, sql)
    assert shipping
    for _ in range(3):
        cloud.client.query(sql)
    eventually(lambda: decisions(cloud, stream="TOLD")["copies"][0]["reads"] == 4)

    (stream,), (copy,) = decisions(cloud, stream="told").values()
    assert (stream["strategy"], stream["threshold"], stream["copies"]) == ("learned", 1, 1)
    assert (copy["fields"], copy["state"]) == (["speed"], "held")
    assert copy["shipped_bytes"] == pytest.approx(sum(shipping), rel=0.05)
    assert copy["copy_bytes"] == pytest.approx(copying, rel=0.05)
    assert copy["saved_bytes"] == pytest.approx(4 * shipping[0], rel=0.05)
    assert metric(cloud, "narrows_replica_saved_bytes_total") >= copy["saved_bytes"] - 1

    shown = run("replication", "explain", "--stream", "told", url=cloud.url).stdout
    assert f"It had shipped {copy['shipped_bytes']:,} bytes" in shown
    assert "in 4 reads, and is held" in shown

    def traced():
        return run("replication", "trace", "--stream", "told", url=cloud.url).stdout.splitlines()

    eventually(lambda: len(traced()) == 1 + len(shipping) + 4)
    assert {line.split(",")[2] for line in traced()[1:]} == {"plant/1/speed"}


def test_a_dashboard_pays_for_what_has_changed_through_seals_and_overwrites(pair):
    cloud, plant = pair
    set_policy(cloud, "ship-only", name="panel", stream="panel")
    source = Plant(40)
    load(plant, "panel", source, seconds=3600)

    def refresh(minute):
        since = datetime.fromtimestamp(START_S + 60 * minute + 17, UTC).isoformat()
        sql = "SELECT machine, time_bucket('1 min', time), round(avg(flow), 7), max(speed) "
        sql += f"FROM panel WHERE time >= '{since}' GROUP BY ALL ORDER BY ALL"
        answer = cloud.client.query(sql)
        for ours, theirs in zip(answer["rows"], plant.client.query(sql)["rows"], strict=True):
            assert ours == pytest.approx(theirs)
        return answer["stats"]["link_bytes"]

    first = refresh(0)
    for minute in range(1, 6):
        load(plant, "panel", source, seconds=60, flush=minute > 1)
        assert refresh(minute) < first / 10
    series = "panel,line=line-00,machine=machine-0000,model=press"
    plant.client.write_lines(f"{series} flow=9000 {START_S + 1000}", precision="s")
    assert refresh(5) < first / 20
    assert metric(cloud, "narrows_remembered_bytes") > 0


def test_a_pin_copies_its_fields_and_its_times_unasked_and_goes_on_doing_so(pair):
    cloud, plant = pair
    source = Plant(20)
    for _ in range(2):
        load(plant, "pinned", source, seconds=100)
    since = datetime.fromtimestamp(START_S + 100, UTC).isoformat()
    pin(cloud, "recent", stream="Pinned", columns=["FLOW", "not_yet"], since=since)
    eventually(lambda: replicas(cloud, "pinned"))
    load(plant, "pinned", source, seconds=100)
    eventually(lambda: len(replicas(cloud, "pinned")) == 2)
    held = [(one["seq"], fields(one)) for one in replicas(cloud, "pinned")]
    assert held == [([[2, 2]], {"flow"}), ([[3, 3]], {"flow"})]

    assert decisions(cloud, stream="pinned")["streams"][0]["notes"] == [
        "pinned has no column 'not_yet' to pin"
    ]

    pin(cloud, "all", stream="pinned")
    eventually(lambda: [one["lacks"] for one in replicas(cloud, "pinned")] == [[]] * 3)
    sql = "FROM pinned ORDER BY ALL"
    assert cloud.client.query(sql)["rows"] == plant.client.query(sql)["rows"]
    assert {copy["reason"] for copy in decisions(cloud, stream="pinned")["copies"]} == {
        "It is pinned."
    }


@pytest.mark.parametrize(
    "spec",
    [
        {},
        {"stream": "s", "since": "2025-02-01", "until": "2025-01-01"},
        {"stream": "s", "since": 20250101},
    ],
    ids=str,
)
def test_a_pin_without_a_stream_or_with_a_wrong_range_is_refused(pair, spec):
    cloud, _ = pair
    assert cloud.http.put(f"{cloud.url}/v1/resources/pin/bad", json=spec).status_code == 400


def test_max_staleness_gives_no_state_that_never_was(pair):
    cloud, plant = pair
    plant.client.write_lines("edited v=1 10\nedited v=2 20\nedited v=4 30", precision="s")
    plant.client.flush()
    pin(cloud, "edited", stream="edited")
    eventually(lambda: replicas(cloud, "edited"))
    plant.client.write_lines("edited v=200 20", precision="s")
    for terms in ({}, {"max_staleness": "1h"}):
        assert cloud.client.query("SELECT sum(v) FROM edited", **terms)["rows"] == [[205]]

    # That a child lacks a stream is as old as its last answer, however lively its link.
    cloud.client.write_lines("only_above v=1")
    assert "as_of" not in cloud.client.query("FROM only_above", max_staleness="1h")
    asked = datetime.now(UTC)
    cloud.client.query("FROM edited")
    as_of = cloud.client.query("FROM only_above", max_staleness="1h")["as_of"]
    assert datetime.fromisoformat(as_of) < asked


def test_a_range_pin_takes_no_neighbours_from_a_merged_partition(pair):
    cloud, plant = pair
    source = Plant(20)
    pin(
        cloud,
        "range",
        stream="ranged",
        until=datetime.fromtimestamp(START_S + 100, UTC).isoformat(),
    )
    for _ in range(4):
        load(plant, "ranged", source, seconds=100)
        eventually(lambda: replicas(cloud, "ranged"))
    eventually(lambda: sum(p["stream"] == "ranged" for p in plant.client.partitions()) == 1)
    pin(cloud, "later", stream="ranged", since="2030-01-01")
    plant.client.write_lines("ranged flow=1 1900000000", precision="s")
    plant.client.flush()
    eventually(lambda: replicas(cloud, "ranged")[-1]["seq"] == [[5, 5]])
    assert [one["seq"] for one in replicas(cloud, "ranged")] == [[[1, 1]], [[5, 5]]]


def test_max_staleness_skips_the_link_only_where_replicas_were_complete(fleet):
    cloud = fleet.start("cloud", replication="ship-only")
    wire = Wire(cloud)
    plant = fleet.start("plant", parent=wire)
    plant.client.write_lines("s v=1,w=1 10\ns v=2,w=2 20", precision="s")
    plant.client.flush()

    def stale(sql="SELECT sum(v) FROM s", max_staleness="1h"):
        answer = cloud.client.query(sql, max_staleness=max_staleness)
        assert ("as_of" in answer) == (answer["stats"]["link_bytes"] == 0)
        as_of = answer.get("as_of")
        return answer["rows"][0][0], as_of and datetime.fromisoformat(as_of)

    assert stale() == stale() == (3, None)
    pinned_at = datetime.now(UTC).replace(microsecond=0)
    pin(cloud, "v", stream="s", columns="v")
    eventually(lambda: stale()[1])
    assert stale("SELECT sum(w) FROM s") == (3, None)
    plant.client.write_lines("s v=4 30", precision="s")
    written_at = datetime.now(UTC)
    assert stale()[0] == 3
    assert pinned_at <= stale()[1] <= written_at

    # Now the cloud hears of the unsealed row, and may no longer claim to be newer than it.
    assert stale(max_staleness=1e-6) == (7, None)
    assert stale()[0] == 3
    assert stale()[1] <= written_at
    assert stale("SELECT sum(v) FROM s WHERE time < '1970-01-01 00:00:25'")[
        1
    ] >= written_at.replace(microsecond=0)

    wire.cut()
    eventually(lambda: ask(cloud, "FROM s").status_code == 503)
    assert stale()[0] == 3
    done = run("query", "SELECT sum(v) FROM s", "--max-staleness", "2h", url=cloud.url)
    assert "From replicas, as of 20" in done.stderr
    narrow = ask(cloud, "SELECT sum(w) FROM s", allow_partial=True).json()
    assert (narrow["rows"], narrow["complete_until"]) == ([[None]], {"plant": None})
    for wrong in (-1, "soon", "nan", True):
        assert "such as 30s" in ask(cloud, "FROM s", max_staleness=wrong).json()["detail"]


def test_max_link_bytes_refuses_before_the_bytes_are_spent(fleet):
    cloud = fleet.start("cloud", replication="ship-only")
    large, small = (fleet.start(name, parent=cloud) for name in ("large", "small"))
    load(large, "m", seconds=3000)
    load(small, "m", seconds=1000)
    cost = spent(cloud, "FROM m")

    def on_the_links():
        return metric(cloud, "narrows_link_bytes_total")

    before = on_the_links()
    with pytest.raises(BadInput, match="raise max_link_bytes") as refusal:
        cloud.client.query("FROM m", max_link_bytes=cost // 3)
    assert refusal.value.facts["needed_bytes"] == pytest.approx(cost, rel=0.02)
    assert on_the_links() - before < 5000

    # One site needs more than half, and both together fit.
    assert spent(cloud, "FROM m", max_link_bytes=int(cost * 1.05)) <= cost * 1.05

    # A copy that is due gives way to a result that fits.
    set_policy(cloud, "threshold", threshold=0.001)
    sql = "SELECT time, flow FROM m WHERE machine = 'machine-0003'"
    assert spent(cloud, sql, max_link_bytes="15kB") < 15_000
    assert not replicas(cloud)
    done = run("query", sql, "--format", "json", "--max-link-bytes", "1MB", url=cloud.url)
    assert json.loads(done.stdout)["stats"]["partitions_replicated"] == 2
