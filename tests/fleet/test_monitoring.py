"""What an operator sees: metrics of the sites below, status, usage and logs."""

import json
import re
import subprocess
import sys
from importlib.metadata import version

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from narrows_loadgen.plant import Plant, line_protocol
from narrows_loadgen.ports import Port
from narrows_loadgen.wire import Wire
from tests.serving import events
from tests.support.live import ask, degraded, eventually, metric, replicas, run, set_policy


@pytest.fixture(scope="module")
def tiers(shared_fleet):
    often = {"report_interval_s": 0.2}
    cloud = shared_fleet.start("cloud", split=True, **often)
    plant = shared_fleet.start("plant", parent=cloud, **often)
    return cloud, plant, shared_fleet.start('line "1"\\', parent=plant, split=True, **often)


def samples(site, service):
    text = site.http.get(f"{site.url_of(service)}/metrics").text
    return [one for family in text_string_to_metric_families(text) for one in family.samples]


def reported(cloud, name, **labels):
    found = (s for s in samples(cloud, "manager") if s.name == f"narrows_site_{name}")
    return next((s.value for s in found if s.labels == labels), None)


def test_a_parent_exposes_the_key_metrics_of_every_site_below(tiers):
    cloud, plant, line = tiers
    plant.client.write_lines("counted v=1 1\ncounted v=1 2")
    line.client.write_lines("counted v=1 1\ncounted v=1 2\ncounted v=1 3")
    # With one for each of its links.
    eventually(lambda: reported(cloud, "rows_written_total", site=line.name) == 3 + 1)
    eventually(lambda: reported(cloud, "rows_written_total", site="plant") == 2 + 2)
    size = reported(cloud, "disk_size_bytes", site=line.name, service="datastore")
    assert size == pytest.approx(metric(line, "narrows_disk_size_bytes"), rel=1e-3)
    listed = cloud.http.get(f"{cloud.url_of('manager')}/v1/reports").json()["reports"]
    assert [report["site"] for report in listed] == ["cloud", line.name, "plant"]

    line.kill("datastore")
    eventually(lambda: reported(cloud, "degraded", site=line.name, component="datastore") == 1)
    line.kill()
    eventually(lambda: reported(cloud, "report_age_seconds", site=line.name) >= 2)
    states = {s.labels["site"]: s.value for s in samples(cloud, "broker") if "site_conn" in s.name}
    assert states == {"plant": 1, line.name: 0}
    line.restart()
    eventually(lambda: reported(cloud, "degraded", site=line.name, component="datastore") == 0)


def test_status_shows_each_site_at_any_depth_even_after_it_has_gone(fleet):
    often = {"report_interval_s": 0.2}
    cloud = fleet.start("cloud", replication="ship-only", **often)
    plant = fleet.start("plant", parent=cloud, replication="replicate-all", **often)
    line = fleet.start("line", parent=plant, **often)
    for site in (plant, line):
        site.client.write_lines(line_protocol("pumps", Plant(20).advance(400)))
    cloud.client.flush(), plant.client.flush(), line.client.flush()

    def shows(pattern):
        line.client.flush()  # A row about the link may arrive at any time.
        return re.search(pattern, " ".join(run("status", url=cloud.url).stdout.split()))

    known = rf"{version('narrows')} (now|\d+ \w+ ago) [+-]\d+\.\d s 0 s [\d.]+ .B \(\d+%\)"
    eventually(lambda: shows(rf"line plant connected {known} 0 bytes"))
    eventually(lambda: shows(rf"plant cloud connected {known} [\d.]+ kB"))
    eventually(lambda: shows(r"line up [\d.]+ \w+ 0 bytes [\d.]+ kB"))
    plant.kill()
    cloud.stop()
    cloud.restart()
    eventually(lambda: shows(rf"plant cloud down {known} [\d.]+ kB"))


def test_callers_cannot_add_series(tiers):
    cloud = tiers[0]

    def series(number):
        cloud.http.get(f"{cloud.url}/absent-{number}")
        cloud.http.get(f"{cloud.url}/v1/streams/absent-{number}/changes")
        cloud.client.write(f"stream-{number}", [{"v": 1}])
        found = samples(cloud, "datastore")
        return {str((s.name, s.labels)) for s in found if "/internal" not in str(s.labels)}

    series(0)
    assert series(1) == series(2)


def test_one_id_follows_a_query_through_every_site(tiers):
    cloud, plant, line = tiers
    line.client.write_lines("traced v=1")
    body = {"sql": "SELECT count(*) FROM traced"}
    for offered in ("my-id.1", None, "not an id"):
        headers = {"x-request-id": offered} if offered else {}
        answer = cloud.http.post(f"{cloud.url}/v1/query", json=body, headers=headers)
        request_id = answer.raise_for_status().headers["x-request-id"]
        assert (request_id == offered) == (offered == "my-id.1")
        for site, path in [(cloud, "/v1/query"), (plant, "/internal/fragment"), (line, None)]:

            def lines(site=site, request_id=request_id):
                return [e for e in events(site.log()) if e.get("request_id") == request_id]

            event = eventually(lines)[-1]
            assert (event["site"], event["status"]) == (site.name, 200)
            assert event["path"] == (path or "/internal/fragment")
            assert {"time", "level", "logger", "message", "elapsed_ms"} <= event.keys()


def test_usage_totals_what_was_drawn_once_across_restarts(fleet):
    cloud = fleet.start("cloud", split=True, replication="ship-only")
    plant = fleet.start("plant", parent=cloud)
    plant.client.write_lines(line_protocol("pumps", Plant(5).advance(100)))
    plant.client.flush()

    def totals():
        answer = cloud.http.get(f"{cloud.url_of('manager')}/v1/usage").json()
        return [
            (t["site"], t["stream"], t["results"], t["copies"]) for t in answer.get("usage", [])
        ]

    cloud.client.query("SELECT count(*) FROM pumps")
    eventually(lambda: totals() == [("plant", "pumps", 1, 0)])
    cloud.kill("manager")
    cloud.client.query("SELECT count(*) FROM pumps")
    cloud.stop()
    cloud.restart()
    eventually(lambda: totals() == [("plant", "pumps", 2, 0)])
    cloud.stop()
    cloud.restart()
    set_policy(cloud, "replicate-all", stream="pumps")
    eventually(lambda: totals() == [("plant", "pumps", 2, 1)])


def test_a_transfer_that_stalls_shows_until_it_ends(fleet):
    cloud = fleet.start("cloud", replication="ship-only")
    wire = Wire(cloud)
    plant = fleet.start("plant", parent=wire)
    plant.client.write_lines(line_protocol("pumps", Plant(20).advance(2000)))
    plant.client.flush()
    wire.stall_after(20_000)
    set_policy(cloud, "replicate-all", stream="pumps")
    stalled = 'narrows_transfer_stalled_seconds{site="plant"}'
    eventually(lambda: metric(cloud, stalled) > 1)
    wire.mend()
    eventually(lambda: replicas(cloud) and metric(cloud, stalled) == 0)


def test_without_the_manager_or_the_uplink_a_site_works_and_says_so(fleet):
    cloud = fleet.start("cloud")
    plant = fleet.start("plant", parent=cloud, split=True)
    eventually(lambda: "Nothing is degraded" in run("status", url=plant.url).stdout)
    cloud.kill()
    plant.kill("manager")
    eventually(lambda: degraded(plant).keys() == {"manager", "uplink"})
    plant.client.write_lines("m v=1")
    assert ask(plant, "SELECT v FROM m").json()["rows"] == [[1]]
    shown = run("status", url=plant.url).stdout
    assert "Degraded: manager. Cannot reach" in shown
    assert f"Degraded: uplink. No link to {cloud.url}" in shown
    services = json.loads(run("status", "--json", url=plant.url).stdout)["services"]
    assert services == {"datastore": True, "broker": True, "manager": False}
    eventually(lambda: metric(plant, 'narrows_degraded{component="manager"}'))
    assert metric(plant, 'narrows_degraded{component="uplink"}', "broker") == 1


def test_a_log_that_nobody_reads_stalls_nothing(tmp_path):
    port = Port()
    command = [sys.executable, "-m", "narrows", "serve", "--site", "a", "--services", "broker"]
    command += ["--data", tmp_path, "--listen", port.address]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        try:
            assert b"listening" in process.stderr.readline()
            with httpx.Client(trust_env=False, headers={"host": "x" * 100}, timeout=60) as http:
                # Each refusal is logged, and together they fill the pipe several times.
                assert {http.get(port.url + "/x" * 150).status_code for _ in range(500)} == {403}
            process.terminate()
            assert process.wait(60) == 0
        finally:
            process.kill()
            port.close()
