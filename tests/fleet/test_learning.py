"""A live site learns from its own queries, and exports them as a trace."""

import csv
import json
import os
import signal
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import numpy as np
import psutil
import pyarrow as pa
import pytest

from narrows.model.names import sql_name
from narrows.model.replication import LESSONS, Lessons
from tests.support.live import degraded, eventually, metric, replicas, run, set_policy, write_table

ROWS = 4000


@pytest.fixture(scope="module")
def pair(shared_fleet):
    cloud = shared_fleet.start("cloud", split=True, token="root", replication_window_s=1)
    link = cloud.create_token("plant", "link", site="plant")
    return cloud, shared_fleet.start("plant", parent=cloud, parent_token=link, partition_rows=ROWS)


def seal(plant, stream, number=0):
    """One partition, whose `n` runs on from `number * ROWS`."""
    n = np.arange(number * ROWS, (number + 1) * ROWS)
    # The link would compress a result that it has just carried for another stream.
    x = np.random.default_rng([number, *stream.encode()]).random(ROWS)
    write_table(plant, stream, pa.table({"n": n, "x": x}))
    plant.client.flush()


def lesson(cloud, strategy, stream):
    """As the datastore has applied it."""
    listed = cloud.http.get(f"{cloud.url_of('manager')}/v1/resources/{LESSONS}").json()
    applied = [each for each in listed["resources"] if each["status"]["state"] == "applied"]
    return next((Lessons(**each["spec"]).lesson(strategy, stream) for each in applied), None)


def trace(cloud, token="root", **params):
    headers = {"authorization": f"Bearer {token}"}
    return cloud.http.get(f"{cloud.url}/v1/replication/trace", params=params, headers=headers)


def reads(cloud, token="root", **params):
    return list(csv.DictReader(trace(cloud, token, **params).raise_for_status().iter_lines()))


def stop_manager(cloud):
    os.kill(cloud.pid_of("manager"), signal.SIGTERM)
    eventually(lambda: 0 in cloud.exit_codes())


def restart_manager(cloud, window_s):
    stop_manager(cloud)
    cloud.restart(replication_window_s=window_s)


def copied_rows(cloud, stream):
    return sum(each["rows"] for each in replicas(cloud, stream))


def read_tenths(cloud, stream, number, tenths):
    within = f"n >= {number * ROWS} AND n < {(number + 1) * ROWS}"
    for tenth in range(tenths):
        cloud.client.query(f"SELECT x FROM {stream} WHERE {within} AND n % 10 = {tenth}")


def test_repeated_reads_lower_the_threshold_for_good(pair):
    cloud, plant = pair
    seal(plant, "pumps")
    read_tenths(cloud, "pumps", 0, 5)
    assert not replicas(cloud, "pumps")

    for tenth in range(3):
        cloud.client.query(f"SELECT x FROM pumps WHERE n % 10 != {tenth}")
    eventually(lambda: len(reads(cloud, stream="pumps")) == 8)
    eventually(lambda: (found := lesson(cloud, "learned", "pumps")) and found.threshold < 0.4)

    # With the published lessons gone and no window about to end, only the saved state has it.
    stop_manager(cloud)
    with closing(sqlite3.connect(cloud.folder_of("manager") / "manager/state.sqlite")) as db, db:
        assert db.execute("DELETE FROM resources WHERE kind = ?", [LESSONS]).rowcount == 1
    cloud.restart(replication_window_s=3600)
    assert eventually(lambda: lesson(cloud, "learned", "pumps")).threshold < 0.4
    seal(plant, "pumps", 1)
    read_tenths(cloud, "pumps", 1, 5)
    assert copied_rows(cloud, "pumps") == 2 * ROWS


def test_the_trace_feeds_the_simulator_and_keeps_to_a_tokens_streams(pair, tmp_path):
    cloud, plant = pair
    began, formula = datetime.now(UTC), '=sum(a,"b")'
    set_policy(cloud, "ship-only", name="valves", stream="valves")
    for stream in formula, "valves":
        seal(plant, stream)
        read_tenths(cloud, sql_name(stream), 0, 3)
    eventually(lambda: len(reads(cloud, stream="VALVES", site="Plant")) == 3)
    assert reads(cloud, site="elsewhere") == []
    assert {read["stream"] for read in reads(cloud, stream=formula)} == {f"'{formula}"}

    token = cloud.create_token("analyst", "read", streams=["valves"])
    seen = reads(cloud, token)
    assert {read["stream"] for read in seen} == {"valves"}
    assert all(began < datetime.fromisoformat(read["time"]) < datetime.now(UTC) for read in seen)
    assert trace(cloud, token, stream=formula).status_code == 403
    lessons = f"{cloud.url_of('manager')}/v1/resources/{LESSONS}"
    assert cloud.http.get(lessons, headers={"authorization": f"Bearer {token}"}).status_code == 403

    def simulated(answer):
        assert answer.headers["content-type"].startswith("text/csv")
        (path := tmp_path / "trace.csv").write_bytes(answer.content)
        done = run("simulate", "replication", "--trace", path, "--json")
        assert done.exit_code == 0, done.output
        return json.loads(done.stdout)["bytes"]

    shipped = sum(int(read["result_bytes"]) for read in seen)
    assert simulated(trace(cloud, token))["ship-only"] == shipped
    assert simulated(trace(cloud))["ship-only"] > shipped


def test_the_classifier_trains_and_marks_what_is_worth_copying(pair):
    cloud, plant = pair
    restart_manager(cloud, 3600)
    set_policy(cloud, "classifier", name="fans", stream="fans")

    def read_twelve(first, turns):
        """Most of each of the first six, and a twelfth of each of the rest."""
        for number in range(first, first + 12):
            seal(plant, "fans", number)
        for turn in range(turns):
            share = f"CASE WHEN n < {(first + 6) * ROWS} THEN n % 12 >= 4 ELSE n % 12 = {turn} END"
            cloud.client.query(f"SELECT x FROM fans WHERE n >= {first * ROWS} AND {share}")

    read_twelve(0, turns=5)
    eventually(lambda: metric(cloud, "narrows_learning_reads_total", "manager") >= 50)
    restart_manager(cloud, 0.2)
    trained = 'narrows_learning_trainings_total{outcome="trained"}'
    eventually(lambda: metric(cloud, trained, "manager"))
    maps = psutil.Process(cloud.pid_of("manager")).memory_maps()
    assert not any("sklearn" in each.path for each in maps)

    restart_manager(cloud, 3600)
    eventually(lambda: (found := lesson(cloud, "classifier", "fans")) and not found.fault)
    held = copied_rows(cloud, "fans")
    read_twelve(12, turns=1)
    eventually(lambda: (found := lesson(cloud, "classifier", "fans")) and len(found.marked) == 6)
    assert copied_rows(cloud, "fans") == held
    cloud.client.query(f"SELECT x FROM fans WHERE n >= {12 * ROWS} AND n % 12 = 1")
    assert copied_rows(cloud, "fans") == held + 6 * ROWS
    assert not degraded(cloud)


def test_without_its_model_the_classifier_is_ski_rental_and_says_so(pair, tmp_path, monkeypatch):
    (tmp_path / "sklearn.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    cloud, plant = pair
    restart_manager(cloud, 0.2)
    set_policy(cloud, "classifier", name="mills", stream="mills")
    seal(plant, "mills")
    read_tenths(cloud, "mills", 0, 5)
    fault = eventually(lambda: (found := lesson(cloud, "classifier", "mills")) and found.fault)
    assert "pip install" in fault
    assert "act as ski rental" in degraded(cloud)["classifier"]
    assert "Degraded: classifier" in run("status", url=cloud.url, token="root").stdout
    assert "scikit-learn" in cloud.log()

    assert not replicas(cloud, "mills")
    cloud.client.query("SELECT x FROM mills")
    assert replicas(cloud, "mills")
