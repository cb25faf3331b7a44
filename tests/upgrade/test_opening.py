"""Today's code starts on the folders of each kept version, finds all, and goes on with it."""

import json
import time
from collections import Counter
from contextlib import closing

import paho.mqtt.client as paho
import pyarrow.parquet as pq
import pytest

from tests.collector.plant import Publisher
from tests.fleet.conftest import assert_clean_logs
from tests.fleet.managed import resources
from tests.support.live import ask, call, degraded, eventually, replicas, rows_of, run
from tests.support.servers import Mosquitto
from tests.upgrade import inventory, kept, snapshot
from tests.upgrade.served_surface import served
from tests.upgrade.surroundings import MQTT_ADDRESS, READER, REVOKED, ROOT, T0

PATIENCE_S = 45


@pytest.fixture(scope="module", params=kept.versions())
def sites(request, tmp_path_factory):
    """The cloud starts alone, so that what it then has cannot have come from the plant."""
    folder = tmp_path_factory.mktemp("opened")
    with kept.opened(request.param, folder) as sites:
        if sites.broker:
            publish_while_away(sites.broker, sites.notes["mqtt_client"])
        sites.cloud.restart()
        sites.wrong_alone = wrong_answers(sites, sites.cloud, "cloud alone", allow_partial=True)
        sites.links_alone = call(sites.cloud, "GET", "/v1/sites")["sites"]
        sites.firings_alone = call(sites.cloud, "GET", "/v1/firings")["firings"]
        sites.plant.restart()
        sites.wrong_linked = [
            *wrong_answers(sites, sites.plant, "plant"),
            *wrong_answers(sites, sites.cloud, "cloud", "cloud alone"),
        ]
        sites.surface = served(sites) if request.param == kept.versions()[-1] else {}
        yield sites
        assert_clean_logs(sites.fleet)


def publish_while_away(broker, client_id):
    """Only a collector that calls itself as before gets the second message."""
    with closing(Publisher(broker)) as press:
        press.send("plant/press-1", {"time": "2025-01-01T00:00:00Z", "parts": 1}, retain=True)
        away = paho.Client(paho.CallbackAPIVersion.VERSION2, client_id, clean_session=False)
        away.connect(*MQTT_ADDRESS)
        away.subscribe("plant/other", 1)
        eventually(lambda: away.loop(0.05) == 0 and "SUBACK" in broker.log.read_text())
        away.disconnect()
        press.send("plant/other", {"time": "2025-01-01T00:01:00Z", "parts": 2})


def wrong_answers(sites, site, *places, **options):
    wanted = [each for each in sites.notes["answers"] if each["where"] in places]
    assert wanted
    wrong = []
    for each in wanted:
        answer = ask(site, each["sql"], **options).json()
        sources = [source["source"] for source in answer.get("sources", ())]
        if answer.get("rows") != each["rows"] or each["source"] not in (None, *sources):
            wrong.append((site.name, each, answer))
    return wrong


def soon(ask, wanted):
    try:
        eventually(lambda: ask() == wanted, PATIENCE_S)
    except AssertionError:
        assert ask() == wanted


def sent_to(sites, path):
    return [each.json for each in sites.hook.received if each.path == f"/hook/{path}"]


def test_replicas_and_archives_answer_while_the_plant_is_down(sites):
    assert sites.wrong_alone == []


def test_every_row_and_summary_is_there(sites):
    assert sites.wrong_linked == []


def test_routes_answers_sql_and_metrics_keep_to_the_snapshot(sites):
    """It is here to share the start of the sites."""
    snapshot.check(sites.surface)


def test_nothing_is_set_aside_as_damaged_or_unknown(sites):
    for site in (sites.cloud, sites.plant):
        aside = [path.name for path in site.folder_of("datastore").glob("datastore/unlisted/*")]
        assert aside == []
        soon(lambda s=site: [each for each in degraded(s) if "subscriptions" not in str(each)], [])


def test_archives_keep_their_states(sites):
    archives = call(sites.cloud, "GET", "/v1/archives")["archives"]
    assert {(each["site"], each["stream"], each["state"]) for each in archives} == {
        ("plant", "lost", "archived"),
        ("old-plant", "relics", "retired"),
    }


def test_sketches_of_every_kind_answer(sites):
    for form, (columns, column, values) in sites.notes["sketches"].items():
        body = {"stream": "requests", "form": form, "columns": columns}
        answer = call(sites.plant, "POST", "/v1/summaries", json=body)
        at = [each["name"] for each in answer["columns"]].index(column)
        assert Counter(row[at] for row in answer["rows"]) >= Counter(values), form
        assert "rollup" in {each["source"] for each in answer["sources"]}, form


def test_deleted_and_expired_time_stays_so(sites):
    assert "deleted" not in {each["name"] for each in sites.plant.client.streams()}
    late = [{"time": "2025-01-01T00:00:00Z", "n": 9}]
    url = f"{sites.plant.url}/v1/streams/expired/rows"
    assert sites.plant.http.post(url, json=late).status_code == 409


def test_new_rows_overwrite_old_ones_and_reach_the_replicas(sites):
    sites.plant.client.write_lines(f"pumps,pump=p2 flow=2.5 {T0 + 60}000000000")
    sites.plant.client.flush()
    assert rows_of(sites.cloud, "SELECT heat, flow FROM pumps WHERE pump = 'p2'") == [[60.25, 2.5]]
    soon(lambda: sum(each["rows"] for each in replicas(sites.cloud, "pumps")), 3)


def test_a_retried_key_is_a_duplicate(sites):
    duplicates = {
        stream: call(sites.plant, "POST", f"/v1/streams/{stream}/rows", **request)["duplicate"]
        for stream, request in sites.notes["keyed"].items()
    }
    assert duplicates == {"sealed": True, "unsealed": True}


def test_an_import_takes_only_what_its_file_has_gained(sites):
    with (sites.files / "tanks.csv").open("a") as file:
        file.write("2025-01-01T00:02:00Z,3\n")
    result = run("import", sites.files / "tanks.csv", url=sites.plant.url, token=ROOT)
    assert result.exit_code == 0, result.output
    assert rows_of(sites.plant, "SELECT litres FROM tanks ORDER BY time") == [[1], [2], [3]]


def test_an_unfinished_export_resumes(sites):
    out, wanted = sites.files / "counted.parquet", sites.notes["export"]
    state = sites.files / "counted.parquet.partial" / "state.json"
    state.write_text(json.dumps(json.loads(state.read_text()) | {"url": sites.cloud.url}))
    result = run("export", out, "--sql", wanted["sql"], "--yes", url=sites.cloud.url, token=ROOT)
    assert "Resuming" in result.output
    values = pq.read_table(out)["n"].to_pylist()
    assert (len(values), sum(values)) == (wanted["rows"], wanted["sum"])


def test_resources_are_as_they_were_put_and_in_force(sites):
    for name, kind, resource, spec in sites.notes["resources"]:
        site, path = getattr(sites, name), f"/v1/resources/{kind}/{resource}"
        assert includes(call(site, "GET", path)["spec"], spec), path
        soon(lambda s=site, p=path: (p, call(s, "GET", p)["status"]["state"]), (path, "applied"))
    assert ask(sites.cloud, "FROM power").status_code == 403


def includes(stored, given):
    if isinstance(given, dict):
        return all(includes(stored.get(key), value) for key, value in given.items())
    return stored == given


def test_tokens_open_what_they_did(sites):
    def status(site, token, sql):
        headers = {"authorization": f"Bearer {token}"}
        return site.http.post(
            f"{site.url}/v1/query", json={"sql": sql}, headers=headers
        ).status_code

    for site in (sites.cloud, sites.plant):
        assert status(site, READER, "FROM pumps") == 200
        assert status(site, READER, "FROM valves") == 403
        assert status(site, REVOKED, "FROM pumps") == 401


def test_the_plant_keeps_its_label_and_its_part_of_the_plan(sites):
    assert resources(sites.cloud, "site")["plant"]["labels"] == {"network": "4g"}
    assert resources(sites.plant, "retention")["planned"]["max_bytes"] == 10**9
    too_large = [{"text": "x" * sites.notes["planned_max_body_bytes"]}]
    url = f"{sites.plant.url}/v1/streams/large/rows"
    assert sites.plant.http.post(url, json=too_large).status_code == 413
    states = call(sites.cloud, "GET", "/v1/fleet/sites")["sites"]
    assert {each["site"]: each["state"] for each in states}["plant"] == "applied"
    assert "Restarting" not in sites.plant.log()


def test_the_meters_go_on_from_their_counts(sites):
    (link,) = sites.links_alone
    for direction, purposes in sites.notes["link_bytes"].items():
        for purpose, count in purposes.items():
            assert link["link_bytes"][direction][purpose] >= count > 0


def test_firings_are_listed_and_a_queued_one_is_delivered(sites):
    assert [each["trigger"] for each in sites.firings_alone] == ["too-hot", "queued"]
    soon(
        lambda: [each["id"] for each in sent_to(sites, "queued")[:1]],
        [sites.notes["queued_firing"]],
    )


def test_a_hold_a_window_and_an_alarm_go_on_from_their_earlier_rows(sites):
    sites.plant.client.write_lines(f"doors,door=d1 ajar=3i {T0 + 3600}000000000")

    def fired():
        firings = call(sites.cloud, "GET", "/v1/firings", params={"stream": "doors"})["firings"]
        return sorted((each["trigger"], each["state"]) for each in firings)

    began = [("held", "firing"), ("often", "firing"), ("queued", "firing")]
    soon(lambda: [each for each in fired() if each[1] == "firing"], began)
    sites.plant.client.write_lines(f"doors,door=d1 ajar=0i {T0 + 3601}000000000")
    soon(lambda: ("queued", "resolved") in fired(), True)


def test_claims_and_overrides_stand_until_they_end(sites):
    def targets():
        actuators = call(sites.plant, "GET", "/v1/control")["actuators"]
        return {each["name"]: (each["value"], len(each["claims"])) for each in actuators}

    assert targets() == {"speed": (40, 2), "valve": (5, 1)}
    audit = call(sites.plant, "GET", "/v1/control/audit")["entries"]
    assert sorted(each["value"] for each in audit if each["outcome"] == "delivered") == [5, 40]
    (holder,) = {
        each["by"] for each in audit if (each["outcome"], each["value"]) == ("claimed", 40)
    }
    call(
        sites.plant,
        "DELETE",
        "/v1/control/commands",
        params={"actuator": "speed", "holder": holder},
    )
    soon(lambda: [each["value"] for each in sent_to(sites, "speed")], [70])
    sites.plant.client.write_lines("ovens,oven=o2 heat=92")
    soon(lambda: [each["value"] for each in sent_to(sites, "speed")], [70, 40])
    copied = "SELECT count(*) FROM decisions WHERE outcome = 'delivered'"
    soon(lambda: rows_of(sites.plant, copied), [[4]])


def test_open_windows_of_pipelines_count_their_earlier_rows(sites):
    lines = [f"parts,line=a n=100i {T0 + 60 * minute}000000000" for minute in (72, 130)]
    sites.plant.client.write_lines("\n".join(lines))
    for site, stream in ((sites.plant, "local_totals"), (sites.cloud, "spread_totals")):
        sql = f"SELECT total FROM {stream} WHERE epoch(time) < {T0 + 7200} ORDER BY time"
        soon(lambda s=site, q=sql: rows_of(s, q), [[3], [130]])
    if time.time() < sites.notes["history_kept_until"]:
        oldest = run("tail", "local", "--history", "--limit", 1, url=sites.plant.url, token=ROOT)
        assert json.loads(oldest.stdout)["total"] == 3


def test_the_collector_resumes_its_session_and_repeats_no_retained_message(sites):
    Mosquitto.require()
    soon(lambda: rows_of(sites.plant, "SELECT parts FROM presses WHERE parts = 2"), [[2]])
    soon(lambda: "SUBACK" in sites.broker.log.read_text().rpartition("New client")[2], True)
    with closing(Publisher(sites.broker)) as press:
        press.send("plant/press-1", {"time": "2025-01-01T00:02:00Z", "parts": 3})
    soon(lambda: rows_of(sites.plant, "SELECT parts FROM presses ORDER BY 1"), [[1], [2], [3]])


def test_gossip_has_its_values(sites):
    def sums():
        return {
            each["name"]: each["sum"] for each in call(sites.cloud, "GET", "/v1/gossip")["figures"]
        }

    soon(sums, {"load": 5.0, "hottest": 71.0})


def test_its_backup_restores(sites):
    # It is kept from the cloud, the webhook and the MQTT session of the plant that is running.
    apart = {"parent": sites.hook.url, "outside_addresses": "127.84.20.2"}
    box = sites.new_plant(services="datastore,broker,manager", **apart)
    result = run("restore", sites.files / "plant.tar", "--data", box.folder_of("datastore"))
    assert result.exit_code == 0, result.output
    box.restart()
    assert wrong_answers(sites, box, "plant") == []
    assert resources(box, "token").keys() == {"reader"}
    box.kill()


def test_running_has_stored_nothing_that_no_fixture_has(sites):
    now = set()
    for site in (sites.cloud, sites.plant):
        now |= inventory.held_in(site.folder_of("datastore"))
    assert now - kept.everything_held() - inventory.UNKEPT.keys() == set(), inventory.REMEDY
