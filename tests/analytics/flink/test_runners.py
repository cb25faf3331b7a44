"""What both runners promise, and what only Flink does, on one real cluster with a real Kafka.

The oracle is a batch query over the same streams. The site stays up from one test to the next.
"""

import asyncio
import itertools
import random
import shutil
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
import yaml
from aiokafka.admin import AIOKafkaAdminClient

from tests.analytics.engine import START_S, applied, at, table
from tests.analytics.live import follow, pipelines, put, rows_of, status, submit
from tests.support.flink import Flink
from tests.support.live import eventually, metric, write_table

EXAMPLES = Path(__file__).parents[3] / "examples"
PATIENCE_S = 200


@pytest.fixture(scope="module")
def flink(tmp_path_factory):
    Flink.require()
    with closing(Flink(tmp_path_factory.mktemp("flink"))) as cluster:
        yield cluster.start()


@pytest.fixture(scope="module")
def site(flink, kafka, shared_fleet):
    """It logs in to Kafka over TLS, and so does its job."""
    login = {"kafka_username": kafka.USER, "kafka_password": kafka.PASSWORD, "kafka_tls": True}
    login |= {"kafka_brokers": kafka.sasl_tls_address, "tls_ca": kafka.ca, "kafka_changes": False}
    return shared_fleet.start("plant", flink_url=flink.url, shedding_interval_s=1, **login)


@pytest.fixture(autouse=True)
def _without_its_pipelines(site):
    yield
    for one in site.http.get(pipelines(site)).json()["pipelines"]:
        site.http.delete(pipelines(site, one["name"])).raise_for_status()


@pytest.fixture(params=["embedded", "flink"])
def runner(request):
    return request.param


def put_table(site, name, csv):
    url, headers = f"{site.url}/v1/tables/{name}", {"content-type": "text/csv"}
    site.http.put(url, content=csv, headers=headers).raise_for_status()


def await_same(site, ours, batch):
    expected, deadline = (
        rows_of(site, f"FROM ({batch}) ORDER BY ALL"),
        time.monotonic() + PATIENCE_S,
    )
    assert expected
    expected, pause_s = [pytest.approx(row) for row in expected], 0.2
    while (found := rows_of(site, f"FROM ({ours}) ORDER BY ALL")) != expected:
        if time.monotonic() > deadline:
            assert found == expected, site.http.get(pipelines(site)).text
        time.sleep(pause_s := min(1.3 * pause_s, 1.5))


def await_read(site, name, rows):
    """Until it has committed so many of its sources' rows in this run."""

    def read():
        return sum(one["rows_in"] for one in status(site, name)["tasks"] if one["role"] == "source")

    eventually(lambda: read() >= rows, PATIENCE_S)


def letters(site, name):
    sql = "SELECT place, rows, reason, row FROM narrows_dead_letters "
    sql += f"WHERE name = '{name}' ORDER BY 1"
    return rows_of(site, sql) or []


def standing(log, *names):
    """Of an output that is written as changes."""
    listed = ", ".join(names)
    return f"SELECT {listed}, sum(_change) FROM {log} GROUP BY {listed} HAVING sum(_change) <> 0"


def topics(kafka):
    async def ask():
        await (admin := AIOKafkaAdminClient(bootstrap_servers=kafka.address)).start()
        try:
            return {name for name in await admin.list_topics() if ".flink-" in name}
        finally:
            await admin.close()

    return asyncio.run(ask())


# The contract.


def test_late_rows_and_overwrites_revise_just_what_they_change(site, runner):
    stream, name = f"pumps_{runner}", f"revised-{runner}"
    put(
        site,
        name,
        f"""
        runner: {runner}
        history: 100s
        boxes:
          a:
            source: {stream}
            idle: 1h
            delay: 0s
            columns: {{pump: varchar, state: varchar, v: bigint}}
          shares: {{map: {{share: 100 // v}}}}
          sums: {{aggregate: {{total: sum(share)}}, by: state, window: 10s, parallel: 2}}
          large: {{filter: total > 5}}
          so_far: {{from: a, aggregate: {{n: count(*)}}, window: 1d, timeout: 1s}}
        outputs:
          out: {{from: large, keep: 1h}}
          early: {{from: so_far, stream: early_{runner}}}""",
    )

    def write(*rows):
        seconds, pump, state, v = zip(*rows, strict=True)
        rows = table(seconds, pump=pump, state=state, v=v)
        write_table(site, stream, rows, tags="pump", identity="series")

    def changes(count):
        rows = events.take(len(events.rows) + count)[-count:]
        return sorted((r["time"][-3:-1], r["state"], r["total"], r["_change"]) for r in rows)

    with follow(site, pipeline=name, output="out") as events:
        write(
            (1, "p", "on", 10),
            (2, "p", "on", 5),
            (3, "p", "on", 0),
            (4, "q", "off", 2),
            (10, "p", "on", 1),
        )
        assert changes(2) == [("00", "off", 50, 1), ("00", "on", 30, 1)]
        write((5, "p", "on", 4))
        assert changes(2) == [("00", "on", 30, -1), ("00", "on", 55, 1)]
        write((4, "q", "off", 2), (1, "p", "off", 10))
        moved = [
            ("00", "off", 50, -1),
            ("00", "off", 60, 1),
            ("00", "on", 45, 1),
            ("00", "on", 55, -1),
        ]
        assert changes(4) == moved
        write((4, "q", "off", 100), (1, "p", "off", 100))
        assert changes(1) == [("00", "off", 60, -1)]
        write((200, "p", "on", 100))
        assert changes(1) == [("10", "on", 100, 1)]
        write((6, "p", "on", 1), (7, "p", "on", 1), (195, "p", "on", 2))
        assert changes(1) == [("10", "on", 50, 1)]
    assert len(applied(events.rows)) == 3
    await_same(site, standing(f"early_{runner}", "n"), "SELECT 8, 1")
    eventually(lambda: len(letters(site, name)) == 3)
    failed, _, late = letters(site, name)
    assert failed[:2] == ["boxes.shares", 1]
    assert '"v":0' in failed[3]
    assert late[:3] == [
        "boxes.sums",
        2,
        "They came too late for the pipeline's history, and are left out here.",
    ]


def test_unions_joins_look_ups_and_silence_give_the_batch_answer(site, runner):
    orders, scans, parts = (f"{name}_{runner}" for name in ("orders", "scans", "parts"))
    put_table(site, parts, "part,Maker's `name`\n0,x\n1,y\n1,z\n")
    chance = random.Random(1)

    def write(count):
        for stream, kind in (orders, int), (scans, float):
            seconds = [chance.randrange(60_000) / 1000 for _ in range(count)]
            part = chance.choices([0, 1, 2, None], k=count)
            rows = table(seconds, part=part, v=[kind(chance.randrange(9)) for _ in seconds])
            write_table(site, stream, rows)

    write(150)
    write_table(site, f"log_{runner}", table([1, 2], v=[7, 8], _change=[1, 1]))
    put(
        site,
        f"mixed-{runner}",
        f"""
        runner: {runner}
        boxes:
          o: {{source: {orders}, start: earliest, idle: 1s}}
          s: {{source: {scans}, start: earliest, idle: 1s}}
          pairs: {{join: [o, s], by: part, within: 2s, parallel: 2}}
          both: {{union: [o, s]}}
          made: {{lookup: {parts}, by: part, parallel: 2}}
          sums:
            aggregate: {{total: sum(v)}}
            by: "Maker's `name`"
            window: 3s
            every: 2s
            offset: 1s
          log: {{source: log_{runner}, start: earliest}}
        outputs:
          log: {{from: log, stream: echo_{runner}}}
          pairs: {{from: pairs, stream: pairs_{runner}}}
          sums: {{from: sums, stream: sums_{runner}}}""",
    )
    await_read(site, f"mixed-{runner}", 302)
    write(50)
    write_table(site, f"log_{runner}", table([1, 1], v=[7, 9], _change=[-1, 1]))
    await_same(site, standing(f"echo_{runner}", "v"), "VALUES (8, 1), (9, 1)")
    await_same(
        site,
        f"SELECT time, o_time, s_time, part, v, s_v FROM pairs_{runner}",
        f"SELECT greatest(o.time, s.time), o.time, s.time, part, o.v, s.v FROM {orders} o "
        f"JOIN {scans} s USING (part) WHERE abs(epoch_us(o.time) - epoch_us(s.time)) <= 2e6",
    )
    await_same(
        site,
        standing(f"sums_{runner}", "time", '"Maker\'s `name`"', "total"),
        f'SELECT to_timestamp(range) AS start, "Maker\'s `name`", sum(v), 1 '
        f"FROM (FROM {orders} UNION ALL BY NAME FROM {scans}) LEFT JOIN {parts} USING (part), "
        f"range({START_S - 3}, {START_S + 60}, 2) "
        "WHERE time >= start AND time < start + INTERVAL 3 SECOND GROUP BY ALL",
    )


def test_state_outlasts_a_rescaling_a_new_table_a_wider_column_and_a_killed_site(site, runner):
    stream, name, rates = f"meters_{runner}", f"kept-{runner}", f"rates_{runner}"
    spec = f"""
        runner: {runner}
        boxes:
          a: {{source: {stream}, idle: 1h, columns: {{k: bigint, v: bigint}}}}
          rated: {{lookup: {rates}, by: k}}
          sums:
            aggregate: {{n: count(*), top: max(v), paid: sum(rate)}}
            by: k
            window: 1m
            parallel: %d
        outputs: {{out: {{stream: totals_{runner}}}}}"""

    def write(second, v=1):
        write_table(site, stream, table([second] * 6, k=range(6), v=[v] * 6))

    put_table(site, rates, "k,rate\n" + "".join(f"{k},1\n" for k in range(6)))
    put(site, name, spec % 1)
    write(1)
    await_read(site, name, 6)
    put(site, name, spec % 3)
    eventually(lambda: len(status(site, name)["tasks"]) == 6, PATIENCE_S)
    put_table(site, rates, "k,rate\n" + "".join(f"{k},10\n" for k in range(6)))
    write(2)
    await_read(site, name, 6)
    assert status(site, name)["restarted"] == []
    write(3)
    site.kill()
    site.restart()
    write(4, 2.5)
    write(70)
    await_same(
        site,
        f"SELECT k, n, top, paid, _change FROM totals_{runner}",
        "SELECT range, 4, 2.5::DOUBLE, 31, 1 FROM range(6)",
    )
    assert (status(site, name)["restarted"], letters(site, name)) == ([], [])


# Flink alone.


def test_the_examples_give_the_same_rows_on_both_across_a_killed_task_manager(site, flink):
    put_table(site, "products", (EXAMPLES / "equipment/products.csv").read_bytes())
    put_table(site, "services", (EXAMPLES / "network/services.csv").read_bytes())
    for runner in "embedded", "flink":
        for example in "equipment/oee.yml", "network/traffic.yml":
            spec = yaml.safe_load((EXAMPLES / example).read_text()) | {"runner": runner}
            for output in (one for one in spec["outputs"].values() if "stream" in one):
                output["stream"] += f"_{runner}"
            put(site, f"{Path(example).stem}-{runner}", yaml.safe_dump(spec, sort_keys=False))
    chance, first = random.Random(2), (time.time() - START_S) // 60 * 60 - 900

    def write(step, count=300):
        """Ten seconds of rows, and as many that are up to half a minute late."""

        def some(*pool):
            return chance.choices(pool, k=count)

        seconds = [first + 10 * step + chance.uniform(-30 * (n % 2), 10) for n in range(count)]
        flows = {"router": some("r1", "r2"), "src_addr": some("a", "b", "c"), "dst_net": some("n")}
        flows |= {"dst_addr": some(*map(str, range(60))), "protocol": some("tcp", "udp")}
        flows |= {"dst_port": some(22, 53, 443, 3389, 9), "bytes": some(40, 1500, 2 * 10**6)}
        write_table(site, "flows", table(seconds, **flows))
        machines = {"machine": some("press-1", "press-2"), "product": some("bracket", "hinge")}
        machines |= {"running": some(True, True, False)}
        machines |= {"parts": some(1, 2, 3), "rejects": some(0, 0, 1)}
        rows = table([round(one, 1) for one in seconds], **machines)
        rows = rows.append_column("seconds", [some(0.25, 0.5)])
        write_table(site, "machines", rows, tags="machine", identity="series")

    for step in range(8):
        write(step)
    await_read(site, "traffic-flink", 2400)
    await_read(site, "oee-flink", 1)
    for step in range(8, 24):
        write(step)
        if step == 14:
            flink.task_manager.kill()
        time.sleep(0.1)
    eventually(lambda: "Flink" in (status(site, "oee-flink")["fault"] or ""))
    flink.task_manager.start()
    write(40, 2)

    closed = f"'{at([first + 300])[0]}'"
    for runner in "embedded", "flink":
        await_same(
            site,
            f"SELECT time, machine, oee FROM oee_{runner} WHERE _change = 1",
            "SELECT time_bucket(INTERVAL 1 MINUTE, time), machine, CASE WHEN bool_or(running) THEN "
            "sum(parts * ideal_cycle_s) / sum(seconds) * (1 - sum(rejects) / sum(parts)) "
            "ELSE 0 END FROM machines JOIN products USING (product) GROUP BY ALL",
        )
        await_same(
            site,
            standing(
                f"(FROM traffic_{runner} WHERE time < {closed})",
                "time, router, service, flows, bits_per_s",
            ),
            "SELECT date_trunc('minute', time), router, service, count(*), sum(bytes) * 8 / 60, 1 "
            "FROM flows f LEFT JOIN services s ON f.protocol = s.protocol AND dst_port = port "
            f"WHERE time < {closed} GROUP BY ALL",
        )
        await_same(
            site,
            f"SELECT time, src_addr, peers FROM scanners_{runner} WHERE _change = 1",
            "SELECT time_bucket(INTERVAL 20 SECOND, time) - to_seconds(20 * range), src_addr, "
            "count(DISTINCT dst_addr) AS peers FROM flows, range(3) WHERE dst_port IN (22, 3389) "
            "GROUP BY ALL HAVING peers >= 20",
        )
        large = rows_of(site, "SELECT epoch_ms(time), dst_addr FROM flows WHERE bytes > 1000000")
        with follow(site, pipeline=f"traffic-{runner}", output="large", history=True) as events:
            assert sorted(one["dst_addr"] for one in events.take(len(large))) == sorted(
                b for _, b in large
            )
        assert letters(site, f"traffic-{runner}") == letters(site, f"oee-{runner}") == []
    (job,) = flink.jobs("traffic-flink")
    assert flink.get(f"jobs/{job['jid']}/checkpoints")["counts"]["restored"] >= 1


@contextmanager
def writing(site, stream, rows_each_tenth):
    def write():
        while not done.wait(0.1):
            seconds = [time.time() - START_S] * rows_each_tenth
            write_table(site, stream, table(seconds, v=range(rows_each_tenth)))

    done, thread = threading.Event(), threading.Thread(target=write)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def test_a_slow_task_is_shed_by_the_managers_plan_and_its_results_say_so(site):
    put(
        site,
        "slow",
        """
        runner: flink
        shedding: true
        boxes:
          readings: {source: flood, columns: {v: bigint}}
          model: {python: pause, params: {ms: 10}}
          counted:
            aggregate: {seen: count(*), estimate: sum(1 / _kept), at: max(paused_at)}
            window: 1s
            timeout: 1s
        outputs:
          counts: {stream: counts}
          all: {from: readings, stream: spared, critical: true}""",
    )
    eventually(lambda: status(site, "slow")["running"], PATIENCE_S)

    def planned_drops():
        tasks = status(site, "slow")["tasks"]
        return sum(one["dropped"] - one["dropped_unplanned"] for one in tasks)

    with writing(site, "flood", 60):
        eventually(lambda: "model/0 gets" in str(status(site, "slow")["drops"]), PATIENCE_S)
        eventually(lambda: planned_drops() > 1500, PATIENCE_S)
    ((written,),) = rows_of(site, "SELECT count(*) FROM flood")
    await_same(site, "SELECT count(*) FROM spared", f"SELECT {written}")
    dropped = metric(site, "narrows_task_dropped_rows_total", "analytics")
    await_same(site, "SELECT sum(seen * _change) FROM counts", f"SELECT {written - dropped}")
    sql = "SELECT sum(estimate * _change), min(_kept) FROM counts"
    ((estimate, least_kept),) = rows_of(site, sql)
    assert least_kept < 0.9
    assert estimate == pytest.approx(written, rel=0.5)


def test_a_job_is_stopped_resumed_lost_and_deleted_with_every_row_counted_once(site, flink, kafka):
    eventually(
        lambda: not topics(kafka) and not list(site.folder_of("analytics").glob("*/flink-*"))
    )
    spec = """
        runner: %s
        boxes:
          a: {source: ticks, idle: 1h, delay: 0s, columns: {v: bigint}}
          sums: {aggregate: {total: sum(v)}, window: 10s}
        outputs: {sums: {stream: tick_sums}, copy: {from: a, stream: tick_copies}}"""
    numbers = itertools.count()

    def write(count=4):
        seconds = list(itertools.islice(numbers, count))
        write_table(site, "ticks", table(seconds, v=seconds))

    def await_copies():
        await_same(site, "SELECT v FROM tick_copies", "SELECT v FROM ticks")

    def order(verb):
        return site.http.post(pipelines(site, f"a/b/{verb}"), timeout=120)

    put(site, "a/b", spec % "flink")
    write()
    await_copies()
    stopped = order("stop").raise_for_status().json()["flink"]
    assert stopped["state"] == "stopped"
    assert (Path(stopped["savepoint"].removeprefix("file:")) / "_metadata").exists()
    assert (flink.jobs("a/b"), status(site, "a/b")["running"]) == ([], False)
    write()
    order("resume").raise_for_status()
    await_copies()
    (job,) = flink.jobs("a/b")
    restored = flink.get(f"jobs/{job['jid']}/checkpoints")["latest"]["restored"]
    assert restored["external_path"] == stopped["savepoint"]

    write(1)
    flink.kill()
    eventually(lambda: "Cannot use Flink" in (status(site, "a/b")["fault"] or ""))
    assert submit(site, "other", spec % "flink").status_code == 503
    write()
    flink.start()
    await_same(site, "SELECT total, _change FROM tick_sums", "SELECT 45, 1")
    await_copies()
    assert (status(site, "a/b")["restarted"], letters(site, "a/b")) == ([], [])

    order("stop").raise_for_status()
    shutil.rmtree(flink.checkpoints)
    write()
    order("resume").raise_for_status()
    await_copies()
    assert "boxes.sums" in status(site, "a/b")["restarted"]
    assert "are gone" in eventually(lambda: letters(site, "a/b"))[0][2]

    write()
    put(site, "a/b", spec % "embedded")
    await_copies()
    assert order("stop").status_code == 409
    put(site, "a/b", spec % "flink")
    write()
    await_copies()
    assert len(topics(kafka)) >= 2
    site.http.delete(pipelines(site, "a/b")).raise_for_status()
    eventually(lambda: not list(site.folder_of("analytics").glob("*/flink-*")))
    assert (flink.jobs("a/b"), topics(kafka), list(flink.checkpoints.iterdir())) == ([], set(), [])


def test_a_box_that_flink_cannot_run_is_refused_unless_only_a_view_needs_it(site):
    spec = """
        runner: flink
        boxes: {a: {source: any, columns: {v: bigint}}, ordered: {sort: v, slack: 5}}
        outputs: {out: {%s}}"""
    answer = submit(site, "odd", spec % "keep: 1m")
    assert answer.status_code == 400
    assert answer.json()["detail"].startswith("boxes.ordered: Flink cannot run a `sort`.")
    assert submit(site, "odd", spec % "").is_success
