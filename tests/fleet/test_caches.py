"""Replicas of single fields, pins, the quota, remembered groups, and the terms of a query."""

import json
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest

from narrows.client import BadInput
from narrows_loadgen.plant import START_S, Plant, line_protocol
from narrows_loadgen.wire import Wire
from tests.support.live import ask, eventually, metric, replicas, run, set_policy, write_table

KEYS = ["time", "line", "machine", "model"]


@pytest.fixture(scope="module")
def pair(shared_fleet):
    cloud = shared_fleet.start("cloud")
    return cloud, shared_fleet.start("plant", parent=cloud)


def load(plant, stream, source=None, seconds=1000, flush=True):
    plant.client.write_lines(line_protocol(stream, (source or Plant(20)).advance(seconds)))
    if flush:
        plant.client.flush()


def pin(site, name, **spec):
    site.http.put(f"{site.url}/v1/resources/pin/{name}", json=spec).raise_for_status()


def spent(site, sql, **terms):
    return site.client.query(sql, **terms)["stats"]["link_bytes"]


def until_copied(cloud, sql):
    """What each query cost, up to the one that set off a copy."""
    costs = []
    while True:
        stats = cloud.client.query(sql)["stats"]
        costs.append(stats["link_bytes"])
        if stats["partitions_replicated"]:
            return costs
        assert len(costs) < 50


def fields(replica):
    return {name for name in replica["columns"] if name not in KEYS}


def decisions(site, **params):
    return site.http.get(f"{site.url}/v1/replication/decisions", params=params).json()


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

    pin(cloud, "all", stream="pinned")
    eventually(lambda: [one["lacks"] for one in replicas(cloud, "pinned")] == [[]] * 3)
    sql = "FROM pinned ORDER BY ALL"
    assert cloud.client.query(sql)["rows"] == plant.client.query(sql)["rows"]
    assert {copy["reason"] for copy in decisions(cloud, stream="pinned")["copies"]} == {
        "It is pinned."
    }


@pytest.mark.parametrize(
    "spec", [{}, {"stream": "s", "since": "2025-02-01", "until": "2025-01-01"}], ids=str
)
def test_a_pin_without_a_stream_or_with_a_backward_range_is_refused(pair, spec):
    cloud, _ = pair
    assert cloud.http.put(f"{cloud.url}/v1/resources/pin/bad", json=spec).status_code == 400


def test_past_the_quota_the_least_read_go_and_never_a_pin_or_a_lost_sites_rows(fleet):
    cloud = fleet.start("cloud")
    plant, other = (fleet.start(name, parent=cloud) for name in ("plant", "other"))
    load(other, "away")
    for stream in ("kept", "cold", "hot", "new"):
        load(plant, stream)
    pin(cloud, "kept", stream="kept")
    for stream in ("away", "hot", "cold"):
        until_copied(cloud, f"FROM {stream}")
    for _ in range(8):
        cloud.client.query("SELECT median(COLUMNS(* EXCLUDE time)) FROM hot")
    eventually(lambda: decisions(cloud, stream="hot")["copies"][0]["reads"] == 9)
    eventually(lambda: len(replicas(cloud)) == 4)

    quota = int(metric(cloud, "narrows_replica_bytes") * 1.1)
    other.stop()
    cloud.stop()
    cloud.restart(max_replica_bytes=quota)
    sql = "FROM new WHERE _site = 'plant'"
    eventually(lambda: cloud.client.query(sql)["stats"]["partitions_replicated"])
    assert {one["stream"] for one in replicas(cloud)} == {"away", "kept", "hot", "new"}
    assert metric(cloud, "narrows_replica_bytes") <= quota
    assert decisions(cloud, stream="cold")["copies"][0]["state"] == "evicted"
    assert cloud.client.query("SELECT count(*) FROM cold WHERE _site = 'plant'")["rows"] == [
        [20_000]
    ]

    cloud.stop()
    cloud.restart(max_replica_bytes=1000)
    eventually(lambda: {one["stream"] for one in replicas(cloud)} == {"away", "kept"})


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
    pin(cloud, "v", stream="s", columns=["v"])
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


def test_a_row_counts_once_when_two_tiers_hold_different_fields_of_it(fleet):
    cloud = fleet.start("cloud", replication="ship-only")
    plant = fleet.start("plant", parent=cloud, replication="ship-only")
    line = fleet.start("line", parent=plant)
    load(line, "m", seconds=50)
    for site in (plant, cloud):
        pin(site, "p", stream="m", columns=["flow"])
    eventually(lambda: replicas(cloud))

    # The plant swaps its field for another, while the cloud keeps the first.
    plant.http.delete(f"{plant.url}/v1/resources/pin/p").raise_for_status()
    plant.stop()
    plant.restart(max_replica_bytes=1)
    eventually(lambda: not replicas(plant))
    plant.stop()
    plant.restart(max_replica_bytes=10**9)
    pin(plant, "p", stream="m", columns=["speed"])
    eventually(lambda: replicas(plant))

    set_policy(cloud, "threshold", threshold=0.001)
    both = (
        "SELECT (SELECT count(flow + speed) FROM m), (SELECT count(speed) FROM m WHERE speed > 0)"
    )
    eventually(lambda: all(site["connected"] for site in cloud.client.sites()))
    for sql in (both, "SELECT 1000, count(speed) FROM m", both):
        assert cloud.client.query(sql)["rows"] == [[1000, 1000]]
    assert [fields(one) for one in replicas(cloud)] == [{"flow", "speed"}]


def test_rows_that_are_evicted_for_the_next_are_not_promised_to_be_here(fleet):
    cloud = fleet.start("cloud")
    plant, source = fleet.start("plant", parent=cloud, partition_rows=20_000), Plant(20)
    set_policy(cloud, "threshold", threshold=0.001)
    load(plant, "m", source)
    until_copied(cloud, "FROM m")
    size = replicas(cloud)[0]["bytes"]
    cloud.stop()
    cloud.restart(max_replica_bytes=int(1.5 * size))
    load(plant, "m", source)
    later = datetime.fromtimestamp(START_S + 1000, UTC).isoformat()
    sql = f"FROM m WHERE time >= '{later}'"
    eventually(lambda: cloud.client.query(sql)["stats"]["partitions_replicated"])
    assert [one["seq"] for one in replicas(cloud)] == [[[2, 2]]]
    plant.kill()
    answer = cloud.client.query("SELECT count(*) FROM m", allow_partial=True)
    assert answer["complete_until"] == {"plant": "2025-01-01T00:00:00Z"}
