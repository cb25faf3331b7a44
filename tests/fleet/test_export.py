"""`narrows export` from three real tiers: cloud, plant, and a line behind a wire."""

import csv
import gc
import json
import os
import pty
import re
import signal
import struct
import subprocess
import sys
import weakref
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from narrows_loadgen.wire import Wire
from tests.support.live import ask, eventually, replicas, run, set_policy, write_table

TIME = pa.timestamp("us", tz="UTC")
START_US = 1_735_689_600_000_000
ROWS = 30_000


def readings(seed, rows=ROWS, step_us=60_000_000, start_us=START_US):
    random = np.random.default_rng(seed)
    return pa.table(
        {
            "time": pa.array(start_us + np.arange(rows) * step_us, TIME),
            "machine": np.array(["a", "b", "c"])[random.integers(0, 3, rows)],
            "v": random.normal(size=rows),
            "n": random.integers(0, 1000, rows),
        }
    )


@pytest.fixture(scope="module")
def tiers(shared_fleet):
    # The small limit makes slices overflow, and the replicas are left to each test.
    both = {"replication": "ship-only", "partition_rows": 5000, "wait": False}
    cloud = shared_fleet.start("cloud", **both)
    plant = shared_fleet.start("plant", parent=cloud, **both)
    wire = Wire(plant)
    line = shared_fleet.start("line", parent=wire, max_result_bytes="600kB", **both)
    shared_fleet.wait()
    oracle = duckdb.connect(config={"threads": 1})
    oracle.execute("SET TimeZone = 'UTC'")

    def write(site, stream, table, **params):
        write_table(site, stream, table, **params)
        oracle.register("given", table)
        given = f"SELECT *, '{site.name}' AS _site FROM given"
        oracle.execute(f"CREATE TABLE IF NOT EXISTS {stream} AS {given} LIMIT 0")
        oracle.execute(f"INSERT INTO {stream} BY NAME {given}")

    for seed, site in enumerate((cloud, plant, line)):
        write(site, "m", readings(seed, ROWS if site is line else ROWS // 3))
        site.client.flush()
    for wrong_us in (0, START_US * 3):
        write(line, "m", readings(3, 1, start_us=wrong_us))
    return SimpleNamespace(
        cloud=cloud, plant=plant, line=line, wire=wire, oracle=oracle, write=write
    )


def export(tiers, out, *flags):
    return run("export", out, *flags, url=tiers.cloud.url)


def start(tiers, out, *flags, **options):
    command = [sys.executable, "-m", "narrows", "export", out, "--url", tiers.cloud.url, *flags]
    return subprocess.Popen(command, **{"stdin": subprocess.DEVNULL, "stderr": -1, **options})


def assert_equal(tiers, out, sql):
    ours, theirs = pq.read_table(out), tiers.oracle.sql(sql).to_arrow_table()
    assert ours.schema.names == theirs.schema.names
    keys = [(name, "ascending") for name in ours.schema.names]
    assert ours.sort_by(keys).equals(theirs.cast(ours.schema).sort_by(keys))
    assert not out.with_name(out.name + ".partial").exists()
    return ours


def plan(tiers, sql):
    answer = tiers.cloud.http.post(f"{tiers.cloud.url}/v1/export/plan", json={"sql": sql})
    return answer.raise_for_status().json()


def sent_up(site):
    return SimpleNamespace(**{"query": 0, "replication": 0, **site.links().uplink.link_bytes.up})


def state_of(out):
    path = out.with_name(out.name + ".partial") / "state.json"
    return json.loads(path.read_bytes()) if path.exists() else {"rows": 0}


def interrupted(tiers, out, *flags):
    """An export that has stopped at its cap, after its first slices."""
    result = export(tiers, out, *flags, "--max-link-bytes", "200kB")
    assert "Going on would pass --max-link-bytes" in result.output
    assert not out.exists() and state_of(out)["rows"] and state_of(out)["link_bytes"] < 205_000


def test_a_stream_crosses_both_links_as_bulk_for_about_the_estimate(tiers, tmp_path):
    out, sites = tmp_path / "m.parquet", (tiers.plant, tiers.line)
    estimate = plan(tiers, "FROM m")["estimate"]
    before = [sent_up(site) for site in sites]
    assert "Estimate: about" in export(tiers, out, "--stream", "m", "--dry-run").output
    assert list(tmp_path.iterdir()) == []

    result = export(tiers, out, "--stream", "m")
    assert result.exit_code == 0, result.output
    times = assert_equal(tiers, out, "FROM m")["time"].cast(pa.int64()).to_numpy()
    assert (np.diff(times) >= 0).all()
    assert (estimate["rows"], estimate["rows_here"]) == (len(times), ROWS // 3)
    for site, earlier in zip(sites, before, strict=True):
        now = sent_up(site)
        assert now.query - earlier.query < 3000
        bulk = now.replication - earlier.replication
        assert bulk == pytest.approx(estimate["links"][site.name], rel=0.1)
    assert not any(one["shipped_bytes"] for one in tiers.line.client.partitions())

    assert "exists" in export(tiers, out, "--sql", "SELECT 1 AS one").output
    assert export(tiers, out, "--sql", "SELECT 1 AS one", "--overwrite").exit_code == 0
    assert pq.read_table(out).to_pylist() == [{"one": 1}]


def test_the_estimate_counts_only_the_columns_and_times_that_are_read(tiers, tmp_path):
    sql = "SELECT n FROM m WHERE time >= '2025-01-02 01:00' AND time < '2025-01-12 13:30'"
    estimate = plan(tiers, sql)["estimate"]
    output = export(tiers, out := tmp_path / "n.parquet", "--sql", sql).output
    assert estimate["rows"] == pytest.approx(len(assert_equal(tiers, out, sql)), abs=3)
    used = int(re.search(r"with ([\d,]+) bytes", output)[1].replace(",", ""))
    assert used == pytest.approx(estimate["link_bytes"], rel=0.2)
    assert (
        not estimate["upper_bound"] and plan(tiers, f"{sql} AND v > 2")["estimate"]["upper_bound"]
    )

    times = "--from", "2025-01-02T02:00+01:00", "--to", "2025-01-03"
    out = tmp_path / "day.parquet"
    assert export(tiers, out, "--stream", "m", *times).exit_code == 0
    assert_equal(tiers, out, "FROM m WHERE time >= '2025-01-02 01:00' AND time < '2025-01-03'")


def test_queries_equal_the_oracle_whether_sliced_or_whole(tiers, tmp_path):
    kinds = [{"machine": "a", "kind": "press"}, {"machine": "b", "kind": "pump"}]
    tiers.cloud.http.put(f"{tiers.cloud.url}/v1/tables/kinds", json=kinds).raise_for_status()
    tiers.oracle.from_arrow(pa.Table.from_pylist(kinds)).create("kinds")
    joined = "SELECT time, kind, v * 2 AS w FROM m LEFT JOIN kinds USING (machine) WHERE n > 100"
    for number, (sql, whole) in enumerate(
        [
            (f"{joined} ORDER BY time DESC, w", False),
            ("SELECT machine, count(*) AS c, max(v) AS top FROM m GROUP BY ALL", True),
            ("SELECT time, n FROM m ORDER BY v LIMIT 5", True),
            ("FROM m WHERE n < 0", False),
        ]
    ):
        result = export(tiers, out := tmp_path / f"{number}.parquet", "--sql", sql)
        assert (result.exit_code, "in one piece" in result.output) == (0, whole), result.output
        ours = assert_equal(tiers, out, sql)
        if "ORDER" in sql:
            assert ours[-1] == tiers.oracle.sql(sql).to_arrow_table()[-1]

    result = export(tiers, tmp_path / "big.csv", "--sql", "FROM m ORDER BY v")
    assert "max_result_bytes" in result.output and "not sorted by time" in result.output

    interrupted(tiers, out := tmp_path / "stale.csv", "--sql", joined)
    tiers.cloud.http.put(f"{tiers.cloud.url}/v1/tables/kinds", json=kinds[:1]).raise_for_status()
    assert "'kinds' has been replaced" in export(tiers, out, "--sql", joined).output


def test_replicas_at_either_tier_spare_the_links_below_them(tiers, tmp_path):
    tiers.write(tiers.line, "held", readings(4))
    tiers.line.client.flush()
    for site, spared in ((tiers.plant, [tiers.line]), (tiers.cloud, [tiers.line, tiers.plant])):
        set_policy(site, "replicate-all", stream="held")
        eventually(lambda site=site: sum(p["rows"] for p in replicas(site, "held")) == ROWS)
        tiers.write(tiers.line, "held", readings(5, 10))
        links = plan(tiers, "FROM held")["estimate"]["links"]
        before = [sent_up(one).replication for one in spared]
        out = tmp_path / f"{site.name}.parquet"
        assert export(tiers, out, "--stream", "held").exit_code == 0
        assert_equal(tiers, out, "FROM held")
        for one, earlier in zip(spared, before, strict=True):
            assert links[one.name] < 1000 and sent_up(one).replication - earlier < 10_000
        assert (links["plant"] > 200_000) == (site is tiers.plant)


@pytest.mark.parametrize("identity", ["append", "series"])
def test_an_instant_with_more_rows_than_a_site_may_send_comes_in_parts(tiers, tmp_path, identity):
    numbers = np.arange(ROWS) if identity == "series" else np.zeros(ROWS, int)
    table = readings(6, step_us=0).select(["time"]).append_column("k", [numbers.astype(str)])
    tiers.write(tiers.line, f"at_{identity}", table, identity=identity, tags="k")
    assert ask(tiers.cloud, f"FROM at_{identity}").json()["limit"] == "result"
    result = export(tiers, out := tmp_path / "x.parquet", "--stream", f"at_{identity}")
    assert result.exit_code == 0, result.output
    assert_equal(tiers, out, f"FROM at_{identity}")


def test_it_resumes_after_a_kill_an_interrupt_and_a_lost_link(tiers, tmp_path):
    out, sql = tmp_path / "m.csv", "SELECT n, _site, epoch_us(now()) AS began, v FROM m"
    cost = plan(tiers, sql)["estimate"]["links"]["line"]
    for sent, share in ((signal.SIGINT, 0.3), (signal.SIGKILL, 0.75)):
        rows = state_of(out)["rows"]
        tiers.wire.stall_after(int(cost * share))
        with start(tiers, out, "--sql", sql) as process:
            assert tiers.wire.stalled.wait(60)
            assert "Another export is writing" in export(tiers, out, "--sql", sql).output
            process.send_signal(sent)
            assert (b"same command again" in process.stderr.read()) == (sent == signal.SIGINT)
        tiers.wire.mend()
        assert ask(tiers.cloud, "SELECT count(*) FROM m").is_success  # The wire has drained.
        assert state_of(out)["rows"] > rows and not out.exists()
    assert "another unfinished export" in export(tiers, out, "--stream", "m").output

    tiers.wire.cut()
    result = export(tiers, out, "--sql", sql, "--wait", "0")
    assert result.exit_code == 1 and "out of reach: line" in result.output
    with start(tiers, out, "--sql", sql, "--wait", "2m", text=True) as process:
        assert any(line.startswith("Waiting.") for line in process.stderr)
        # A crash between writing a slice and counting it leaves such a tail.
        with (tmp_path / "m.csv.partial" / "rows").open("a") as spool:
            spool.write("7,torn")
        before = tiers.wire.up
        tiers.wire.mend()
        assert "Wrote 50,002 rows" in process.stderr.read()
    assert tiers.wire.up - before < cost / 2

    with out.open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["n", "_site", "began", "v"] and len({row[2] for row in rows}) == 1
    expected = tiers.oracle.sql("SELECT n, _site, v FROM m").fetchall()
    assert sorted((int(n), site, float(v)) for n, site, _, v in rows) == sorted(expected)


def test_a_missing_site_fails_it_unless_a_partial_export_will_do(tiers, tmp_path):
    tiers.wire.cut()
    try:
        result = export(tiers, out := tmp_path / "m.parquet", "--stream", "m")
        assert result.exit_code == 1 and "give --allow-partial" in result.output
        assert list(tmp_path.iterdir()) == []
        result = export(tiers, out, "--stream", "m", "--allow-partial")
        assert "Partial export: line was out of reach" in result.output
        assert_equal(tiers, out, "FROM m WHERE _site <> 'line'")
    finally:
        tiers.wire.mend()
        tiers.line.wait()


def test_the_policy_of_a_lower_link_stops_it_and_says_so(tiers, tmp_path):
    later = datetime.now(UTC) + timedelta(hours=6)
    hours = f"{later:%H:00}-{later:%H:59}"
    policy = f"{tiers.plant.url}/v1/resources/link-policy/nights"
    tiers.plant.http.put(policy, json={"bulk_hours": hours}).raise_for_status()
    try:
        eventually(lambda: plan(tiers, "FROM m")["stopped_sites"] == ["line"])
        result = export(tiers, tmp_path / "m.csv", "--stream", "m", "--wait", "0")
        assert result.exit_code == 1 and "policy has stopped the export" in result.output
        assert hours in result.output
        assert ask(tiers.cloud, "SELECT count(*) FROM m").is_success
    finally:
        tiers.plant.http.delete(policy).raise_for_status()
        eventually(lambda: not tiers.line.links().uplink.stopped)


def test_the_file_keeps_the_columns_and_types_that_it_began_with(tiers, tmp_path):
    tiers.write(tiers.plant, "grows", readings(7))
    sql = "FROM grows WHERE n >= 0"
    for name in ("a", "b"):
        interrupted(tiers, tmp_path / f"{name}.parquet", "--sql", sql)
    late = readings(8, 1, start_us=START_US + 10**13)
    tiers.oracle.execute("INSERT INTO grows SELECT *, 'plant' FROM late")
    write_table(tiers.plant, "grows", late.append_column("more", [[1]]))
    out = tmp_path / "a.parquet"
    assert export(tiers, out, "--sql", sql).exit_code == 0
    assert_equal(tiers, out, sql)

    write_table(tiers.plant, "grows", late.set_column(3, "n", [[0.5]]))
    result = export(tiers, out := tmp_path / "b.parquet", "--sql", sql)
    assert "was BIGINT when the export began" in result.output and not out.exists()
    assert export(tiers, out, "--sql", sql, "--restart").exit_code == 0
    assert pq.read_table(out)["n"].to_pylist().count(0.5) == 1


def test_values_stay_bit_for_bit_in_parquet_and_stay_text_in_csv(tiers, tmp_path):
    bits = [0, 1 << 63, 1, 0x7FF0 << 48, 0x7FF8 << 48, (0x7FF8 << 48) + 5]
    table = pa.table(
        {
            "time": pa.array([START_US * 1000 + 1001 * n for n in range(6)], pa.timestamp("ns")),
            "x": [struct.unpack("d", struct.pack("Q", one))[0] for one in bits],
            "i": [2**63 - 1, -(2**63), 0, None, 1, 2**53 + 1],
            '=t,"': ["=1+1", 'a"\n,b', "", None, "é", "-2"],
        }
    )
    write_table(tiers.line, 'odd "one"', table)
    for name in ("odd.parquet", "odd.CSV"):
        assert "Wrote 6 rows" in export(tiers, tmp_path / name, "--stream", 'odd "one"').output
    ours = pq.read_table(tmp_path / "odd.parquet")
    assert ours["x"].to_numpy().view(np.uint64).tolist() == bits
    assert ours["_nanos"].to_pylist() == list(range(6))
    assert ours.select([2, 3]).to_pylist() == table.select([2, 3]).to_pylist()
    served = tiers.cloud.http.post(
        f"{tiers.cloud.url}/v1/query",
        json={"sql": 'FROM "odd ""one""" ORDER BY time'},
        headers={"accept": "text/csv"},
    )
    assert (tmp_path / "odd.CSV").read_bytes() == served.content and b",'=1+1," in served.content


def test_a_terminal_is_asked_first_and_shown_a_bar(tiers, tmp_path):
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm"}
    with start(tiers, tmp_path / "m.csv", "--stream", "m", stdin=theirs, stderr=theirs, env=env):
        shown = b""
        while b"Fetch it?" not in shown:
            shown += os.read(ours, 4096)
        assert state_of(tmp_path / "m.csv") == {"rows": 0}
        os.write(ours, b"y\n")
        while b"Wrote" not in shown:
            shown += os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert b"Exporting" in shown and b"rows, " in shown


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["x.xlsx", "--stream", "m"], ".parquet or .csv"),
        (["x.csv"], "either --sql or --stream"),
        (["x.csv", "--sql", "FROM m", "--from", "30d"], "go with --stream"),
        (["x.csv", "--stream", "m", "--from", "01/02/2025"], "is not a time"),
        (["x.csv", "--stream", "m", "--from", "2025-02-01", "--to", "2025-02-01"], "must be after"),
        (["x.csv", "--stream", "m", "--max-link-bytes", "5,5GB"], "is not a size"),
        (["x.csv", "--stream", "m", "--max-link-bytes", "10kB"], "more than --max-link-bytes"),
        (["x.csv", "--stream", "nothing"], "nothing"),
        (["x.csv", "--sql", "EXPLAIN FROM m"], "takes a SELECT"),
        (["x.parquet", "--sql", "SELECT n, v AS n FROM m"], "Two columns are named 'n'"),
        (["x.parquet", "--sql", "SELECT time - now() AS age FROM m"], "no type for the column"),
        (["absent/x.csv", "--stream", "m"], "No such file or directory"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(tiers, tmp_path, arguments, complaint):
    result = export(tiers, tmp_path / arguments[0], *arguments[1:])
    assert result.exit_code and complaint in result.output
    assert list(tmp_path.iterdir()) == []


def test_an_answer_is_freed_without_the_garbage_collector(tiers):
    gc.disable()
    try:
        answer = weakref.ref(tiers.cloud.client._request("GET", "/v1/streams"))
        assert answer() is None
    finally:
        gc.enable()
