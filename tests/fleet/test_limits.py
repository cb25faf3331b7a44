"""Runaway queries, silent sites and overload."""

import os
import signal
import threading

import httpx
import psutil
import pytest

from tests.support.live import ask, eventually, metric, run

# Only then is a query worker the child of its datastore. Whichever test runs first starts `pair`.
cold = pytest.mark.cold

ENDLESS = "SELECT count(*) FROM range(1000000000000) t(n) WHERE hash(n) = 1"


@pytest.fixture(scope="module")
def pair(shared_fleet):
    limits = {"query_memory_bytes": "300MB", "max_result_bytes": "1MB"}
    cloud = shared_fleet.start(
        "cloud", replication="ship-only", max_query_link_bytes="300kB", **limits
    )
    plant = shared_fleet.start("plant", parent=cloud, **limits)
    plant.client.write_lines("\n".join(f"s v={n}i {n}" for n in range(200_000)), precision="s")
    return cloud, plant


@cold
@pytest.mark.parametrize(
    ("sql", "limit", "cause"),
    [
        (
            "SELECT length(repeat('x', 1000000000 + n::INT)) FROM range(3) t(n)",
            "memory",
            "query_memory_bytes",
        ),
        ("SELECT count(DISTINCT n) FROM range(1000000000) t(n)", "memory", "query_memory_bytes"),
        ("SELECT max(length(repeat('x', 1000000000 + v))) FROM s", "memory", "At site 'plant'"),
        ("FROM range(1000000000000)", "result", "max_result_bytes"),
        ("SELECT median(v) FROM s", "result", "At site 'plant'"),
        ("SELECT DISTINCT md5(v::VARCHAR) FROM s WHERE v < 22000", "link", "max_query_link_bytes"),
    ],
)
def test_a_query_past_a_limit_is_refused_by_name_and_the_next_one_works(pair, sql, limit, cause):
    cloud, _ = pair
    refused = ask(cloud, sql)
    assert (refused.status_code, refused.json().get("limit")) == (422, limit), refused.text
    assert cause in refused.json()["detail"]
    assert cloud.client.query("SELECT count(*) FROM s")["rows"] == [[200_000]]


@cold
def test_a_runaway_query_is_stopped_while_ingest_goes_on(pair):
    _, plant = pair
    answers = []
    query = threading.Thread(target=lambda: answers.append(ask(plant, ENDLESS, timeout_s=3)))
    query.start()
    written = 0
    while query.is_alive():
        plant.client.write("beside", [{"v": written}])
        written += 1
    assert (answers[0].status_code, answers[0].json()["limit"]) == (422, "time")
    assert "raise timeout_s, up to the setting" in answers[0].json()["detail"]
    assert plant.client.query("SELECT count(*) FROM beside")["rows"] == [[written]]
    assert written > 1


@cold
def test_hanging_up_stops_the_work_at_the_plant(pair):
    cloud, plant = pair
    cloud.client.query("SELECT count(*) FROM s")
    (worker,) = psutil.Process(plant.pid_of("datastore")).children()
    slow = "SELECT max(levenshtein(repeat(v::VARCHAR, 500), repeat('7', 3000))) FROM s"
    with pytest.raises(httpx.ReadTimeout):
        httpx.post(f"{cloud.url}/v1/query", json={"sql": slow}, timeout=3)
    eventually(lambda: not worker.is_running(), patience_s=30)
    assert metric(plant, "narrows_query_workers") == 0


@cold
def test_a_frozen_site_is_missing_and_does_not_fail_a_partial_answer(pair):
    cloud, plant = pair
    cloud.client.query("SELECT count(*) FROM s")
    os.kill(plant.pid_of("datastore"), signal.SIGSTOP)
    try:
        # The tenth of the time that is kept for the final step has to be enough on a busy machine.
        partial = ask(cloud, "SELECT count(*) FROM s", allow_partial=True, timeout_s=8).json()
        refused = ask(cloud, "SELECT count(*) FROM s", timeout_s=4)
    finally:
        os.kill(plant.pid_of("datastore"), signal.SIGCONT)
    assert (partial["rows"], partial["complete_until"]) == ([[0]], {"plant": None})
    assert (refused.status_code, refused.json()["missing_sites"]) == (503, ["plant"])


@cold
def test_workers_die_with_their_datastore(fleet):
    site = fleet.start("plant")
    site.client.query("SELECT 1")
    process = psutil.Process(site.pid_of("datastore"))
    (worker,) = process.children()
    with pytest.raises(httpx.TransportError):
        threading.Timer(0.5, process.kill).start()
        ask(site, ENDLESS)
    eventually(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)


def test_a_site_works_without_its_broker_and_manager(fleet):
    cloud = fleet.start("cloud", split=True)
    fleet.start("plant", parent=cloud).client.write("s", [{"v": 1}])
    assert cloud.client.query("SELECT sum(v) FROM s")["rows"] == [[1]]
    cloud.kill("manager")
    assert cloud.client.query("SELECT sum(v) FROM s")["rows"] == [[1]]
    cloud.kill("broker")
    cloud.client.write("s", [{"v": 2}])
    assert ask(cloud, "SELECT sum(v) FROM s").json()["missing_sites"] == ["plant"]
    assert cloud.client.query("SELECT sum(v) FROM s WHERE _site = 'cloud'")["rows"] == [[2]]


def test_rows_that_cannot_be_sealed_hold_writes_back_until_they_can(fleet):
    site = fleet.start("plant", max_open_bytes="20kB")
    partitions = site.folder_of("datastore") / "datastore" / "partitions"
    site.client.write("s", [{"v": 0}])
    partitions.rmdir()
    partitions.touch()
    site.client.write("s", [{"v": 1}] * 2000)
    refused = site.http.post(f"{site.url}/write", content="s v=1", timeout=30)
    assert (refused.status_code, "retry-after" in refused.headers) == (503, True)
    assert "sealed" in refused.json()["error"]
    partitions.unlink()
    partitions.mkdir()
    eventually(lambda: site.http.post(f"{site.url}/write", content="s v=1", timeout=30).is_success)
    assert site.client.query("SELECT count(*) FROM s")["rows"] == [[2002]]


def test_a_token_gives_its_queries_defaults_that_a_request_can_change(fleet):
    cloud = fleet.start("cloud", token="root", replication="ship-only", max_result_bytes="1MB")
    plant = fleet.start(
        "plant", parent=cloud, parent_token=cloud.create_token("p", "link", site="plant")
    )
    plant.client.write("m", [{"text": os.urandom(50).hex()} for _ in range(500)])

    def asking(*flags):
        made = run(
            "token",
            "create",
            "t",
            "--replace",
            "--scope",
            "read",
            *flags,
            url=cloud.url,
            token="root",
        )
        headers = {"authorization": f"Bearer {made.stdout.strip()}"}
        return lambda sql, **options: cloud.http.post(
            f"{cloud.url}/v1/query", json={"sql": sql, **options}, headers=headers
        ).json()

    query = asking("--max-link-bytes", "5kB")
    assert query("FROM m")["limit"] == "link"
    assert len(query("FROM m", max_link_bytes="1MB")["rows"]) == 500
    query = asking("--max-result-bytes", "5kB")
    assert query("FROM m")["limit"] == "result"
    assert query("FROM range(1000000)", max_result_bytes="1GB")["limit"] == "result"
    assert (
        asking("--timeout", "0.2")("SELECT sum(hash(range)) FROM range(1e12::BIGINT)")["limit"]
        == "time"
    )

    query = asking("--allow-partial")
    plant.kill()
    assert query("FROM m")["rows"] == []
    assert query("FROM m", allow_partial=False)["status"] == 503
