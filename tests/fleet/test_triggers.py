"""Triggers at one real site, with real receivers."""

import time

import psutil
import pytest

from narrows.model.firings import Firing
from tests.support.alarms import dead_letters, firings, put_trigger, states, status_of, write
from tests.support.hooks import Hook
from tests.support.live import ask, eventually, metric

ROOT = "root"


@pytest.fixture(scope="module")
def site(shared_fleet):
    return shared_fleet.start("plant", token=ROOT, trigger_timeout_s=60)


@pytest.fixture
def hook():
    with Hook() as hook:
        yield hook


def workers(site):
    children = psutil.Process(site.pid_of("datastore")).children()
    return [one for one in children if "triggers" in " ".join(one.cmdline())]


def test_the_simplest_form_works_before_its_stream_exists(site, hook):
    assert not workers(site)
    stored = put_trigger(site, "hot", stream="oven", when="temp > 80", webhook=hook.url)
    assert stored["status"]["stream_exists"] is False
    write(site, "oven,m=a temp=70 1", "oven,m=a temp=90,load=3i 2", "oven,m=a temp=70 3")
    fired, resolved = hook.wait(2)
    assert Firing(**fired.json).model_dump(mode="json") == fired.json
    assert fired.json == {
        "id": fired.headers["idempotency-key"],
        "trigger": "hot",
        "state": "firing",
        "site": "plant",
        "stream": "oven",
        "time": "1970-01-01T00:00:02Z",
        "series": {"m": "a"},
        "values": {"temp": 90, "load": 3},
    }
    assert resolved.json["state"] == "resolved"
    assert resolved.json["id"] != fired.json["id"]
    assert firings(site, stream="oven") == [fired.json, resolved.json]
    assert metric(site, "narrows_firings_total") == 2


def test_earlier_rows_and_retries_do_not_fire_and_a_partial_overwrite_is_judged_whole(site, hook):
    write(site, "pump,m=old flow=0,on=1 1")
    put_trigger(site, "dry", stream="pump", when='flow = 0 AND "on" = 1', webhook=hook.url)
    write(site, "pump,m=a flow=0 5")
    site.client.flush()
    write(site, "pump,m=a on=1 5")
    hook.wait(1)
    write(site, "pump,m=a flow=1,on=1 6")
    write(site, "pump,m=a on=1 5")
    write(site, "pump,m=z flow=0,on=1 7")
    found = [(one.json["series"]["m"], one.json["state"]) for one in hook.wait(3)]
    assert found == [("a", "firing"), ("a", "resolved"), ("z", "firing")]


def test_a_body_template_and_headers(site, hook):
    write(site, "tank,name=x level=1 1")
    body = {"text": "{{ name }} is {{ state }} at {{ level }}", "level": "{{ values.level }}"}
    webhook = {"url": hook.url, "headers": {"X-Key": "k"}, "body": body}
    put_trigger(site, "full", stream="tank", when="level > 9", webhook=webhook)
    write(site, 'tank,name=a"} level=9.5 2')
    (one,) = hook.wait(1)
    assert one.json == {"text": 'a"} is firing at 9.5', "level": 9.5}
    assert (one.headers["x-key"], one.headers["authorization"]) == ("k", None)
    webhook["body"] = "{{ levle }}"
    refusal = put_trigger(site, "full", None, 400, stream="tank", when="level > 9", webhook=webhook)
    assert "'levle'" in refusal["detail"]


def test_a_dead_webhook_delays_no_other_and_then_gets_everything_in_order(site, hook):
    with Hook(503) as dead:
        put_trigger(site, "dead", stream="fan", when="v > 0", webhook=dead.url, into="fan_alarms")
        put_trigger(site, "live", stream="fan", when="v > 0", webhook=hook.url)
        write(site, *(f"fan,m=a v={n % 2},state=7 {n}" for n in range(1, 5)))
        hook.wait(4)
        assert len({one.body for one in dead.wait(2, refused=True)}) == 1
        eventually(lambda: status_of(site, "dead")["queued"] == 4)
        assert "answered 503" in status_of(site, "dead")["delivery_error"]
        sql = "SELECT trigger, m, state, v, row_state FROM fan_alarms ORDER BY time LIMIT 2"
        expected = [["dead", "a", "firing", 1, 7], ["dead", "a", "resolved", 0, 7]]
        assert ask(site, sql).json()["rows"] == expected
        dead.status = 200
        assert states(dead.wait(4)) == ["firing", "resolved"] * 2


def test_what_a_receiver_refuses_is_a_dead_letter_and_the_next_goes_on(site, hook):
    hook.status = 400
    write(site, 'log_out v="text" 1')
    spec = {"when": "true", "each": True, "webhook": hook.url, "into": "log_out"}
    put_trigger(site, "refused", stream="log", **spec)
    write(site, "log,m=a v=true 1", "log,m=b w=2 2")
    letters = sorted(dead_letters(site, "refused", 3), key=lambda letter: letter[0])
    found = [(place, row["series"]["m"]) for place, _, _, row in letters]
    assert found == [("into", "a"), ("webhook", "a"), ("webhook", "b")]
    eventually(lambda: ask(site, "SELECT count(w) FROM log_out").json().get("rows") == [[1]])


def test_the_clock_fires_holds_windows_and_silences(site):
    put_trigger(site, "held", stream="door", when="v > 0", hold="100ms", grace=0)
    put_trigger(site, "many", stream="door", when="count(*) = 1", window="100ms", grace=0)
    put_trigger(site, "quiet", stream="door", silent="100ms")
    write(site, "door,m=a v=1 1")
    found = sorted((one["trigger"], one["state"]) for one in firings(site, 4, stream="door"))
    expected = [("held", "firing"), ("many", "firing"), ("many", "resolved"), ("quiet", "firing")]
    assert found == expected


def test_a_new_version_keeps_what_is_firing_and_deleting_resolves_it(site, hook):
    put_trigger(site, "edit", stream="belt", when="v > 1", webhook=hook.url)
    write(site, "belt,m=a v=9 1", "belt,m=b v=2 1")
    hook.wait(2)
    put_trigger(site, "edit", stream="belt", when="v > 5", webhook=hook.url)
    write(site, "belt,m=a v=9 2", "belt,m=b v=2 2")
    assert hook.wait(3)[2].json["series"] == {"m": "b"}
    assert status_of(site, "edit")["firing"] == 1
    site.http.delete(f"{site.url}/v1/triggers/edit").raise_for_status()
    *_, last = firings(site, 4, stream="belt")
    assert (last["state"], last["series"]) == ("resolved", {"m": "a"})


def test_loops_are_refused_and_a_trigger_on_dead_letters_makes_none(site, hook):
    put_trigger(site, "ab", stream="a", when="true", each=True, into="b")
    for stream, into in (("b", "A"), ("c", "c")):
        refusal = put_trigger(site, "back", None, 400, stream=stream, when="true", into=into)
        assert "for ever" in refusal["detail"]
    hook.status = 400
    spec = {"when": "true", "each": True, "webhook": hook.url}
    put_trigger(site, "letters", stream="narrows_dead_letters", **spec)
    put_trigger(site, "cause", stream="d", when="CAST(v AS INT) > 0")
    for second in (1, 2):
        write(site, f'd v="x" {second}')
        hook.wait(second, refused=True)
    assert {one.json["series"]["name"] for one in hook.refused} == {"cause"}
    site.http.delete(f"{site.url}/v1/triggers/letters").raise_for_status()


def test_a_token_may_install_and_see_only_what_it_could_do_by_hand(site, hook):
    own = site.create_token("own", "read", "write", streams=["mine", "out"])
    blind = site.create_token("blind", "write")
    spec, headers = {"stream": "mine", "when": "v > 0"}, {"authorization": f"Bearer {own}"}
    put_trigger(site, "own", own, **spec, into="out")
    put_trigger(site, "other", blind, 403, **spec)
    for more in ({"stream": "x"}, {"into": "x"}, {"controller": True}, {"webhook": hook.url}):
        put_trigger(site, "other", own, 403, **spec | more)
    refusal = put_trigger(site, "other", None, 403, **spec, webhook="http://hooks.invalid/")
    assert "outside_addresses" in refusal["detail"]

    put_trigger(site, "admins", **spec, webhook={"url": hook.url, "headers": {"key": "secret"}})
    put_trigger(site, "admins", own, 403, **spec)
    for method in ("GET", "DELETE"):
        answer = site.http.request(method, f"{site.url}/v1/triggers/admins", headers=headers)
        assert answer.status_code == 403
    listed = site.http.get(f"{site.url}/v1/triggers", headers=headers).json()["triggers"]
    assert [one["name"] for one in listed] == ["own"]
    put_trigger(site, "theirs", stream="theirs", when="v > 0")
    write(site, "theirs v=1 1", "mine v=1 1")
    firings(site, 1, stream="theirs"), firings(site, 2, stream="mine")
    seen = site.http.get(f"{site.url}/v1/firings", headers=headers).json()["firings"]
    assert {one["stream"] for one in seen} == {"mine"}


def test_versions_guard_a_change_and_the_managers_route_is_closed(site):
    url, spec = f"{site.url}/v1/triggers/a/b ü", {"stream": "e", "when": "v > 0"}
    version = site.http.put(url, content="stream: e\nwhen: v > 0").headers["etag"]
    assert site.http.put(url, json=spec).headers["etag"] == version
    for condition in ({"if-none-match": "*"}, {"if-match": '"0"'}):
        assert site.http.put(url, json=spec, headers=condition).status_code == 412
    assert site.http.put(f"{site.url}/v1/resources/trigger/x", json=spec).status_code == 409
    assert site.http.delete(url, headers={"if-match": version}).status_code == 204
    assert [site.http.request(m, url).status_code for m in ("GET", "DELETE")] == [404, 404]


@pytest.mark.parametrize(
    ("body", "says"),
    [
        ("[]", "Its fields are stream, when"),
        ("{", ""),
        ("stream: s", "give `when`"),
        ("{stream: s, when: v > 1, wen: 2}", "wen: Extra inputs are not permitted. Its fields are"),
        ("stream: swhen: v > 1", "--data-binary"),
        ('stream: s\nwhen: "v" > 1', "single quotes"),
        ("stream: s\nwebhook:\n  body: {{ v }}", "single quotes"),
        ("{stream: s, when: v > 1, hold: 1:30}", "hold: give seconds"),
        ("{stream: s, when: v > 1, hold: soon}", "hold: give seconds"),
        ("{stream: s, when: v > 1, hold: .nan}", ""),
        ("{stream: s, when: v > 1, silent: 5s}", "does not go with"),
        ("{stream: s, when: avg(v) > 1, window: 0}", "greater than 0"),
        ("{stream: s, when: avg(v) > 1, window: 10s, every: 3s}", "whole multiple"),
        ("{stream: s, when: v > 1, webhook: 'ftp://127.0.0.1/'}", "webhook"),
        ("{stream: s, when: 'v >'}", "In `when`"),
        ('{"stream": "s", "when": "v > \\u0000"}', "NUL"),
        ('{"stream": "s", "when": "v = \'\\ud800\'"}', ""),
        ('{"stream": "s", "when": "' + "(" * 3000 + "v" + "+1)" * 1500 + '"}', "nested too deeply"),
        ('{"stream": "s", "when": "v' + "+1" * 900 + ' > 0"}', "nested too deeply"),
    ],
    ids=range(19),
)
def test_bad_input_is_named(site, body, says):
    answer = site.http.put(f"{site.url}/v1/triggers/bad", content=body)
    assert (answer.status_code, says in answer.json()["detail"]) == (400, True), answer.text


def test_old_rows_do_not_reach_the_controller(site):
    def told():
        return metric(site, 'narrows_firing_deliveries_total{outcome="done",sink="controller"}')

    put_trigger(site, "slow", stream="motor", when="v > 0", controller=True)
    write(site, "motor,m=a v=1 1", "motor,m=a v=0 2")
    firings(site, 2, stream="motor")
    assert (status_of(site, "slow")["queued"], told()) == (0, 0)
    write(site, f"motor,m=a v=1 {int(time.time())}")
    eventually(lambda: told() == 1)


def test_a_worker_that_is_killed_is_replaced_and_no_row_is_missed(site, hook):
    put_trigger(
        site, "sum", stream="scale", when="sum(v) = 3", window=10, webhook=hook.url, grace=99
    )
    write(site, "scale v=1 1")
    (worker,) = workers(site)
    worker.kill()
    write(site, "scale v=2 2", "scale v=0 10")
    assert hook.wait(1)[0].json["values"] == {"sum(v)": 3}


def test_likely_slips_get_their_remedy(site):
    write(site, "slips,m=a v=1 1")
    refusal = put_trigger(site, "slip", expect_status=400, stream="slips", when='m = "a"')
    assert "single quotes" in refusal["detail"]
    assert "GET /v1/triggers" in site.http.delete(f"{site.url}/v1/triggers/slip").json()["detail"]


def test_the_sites_status_names_a_dead_webhook(site, hook):
    def is_named():
        return "wait for its webhook" in site.http.get(f"{site.url}/v1/status").text

    hook.status = 404
    put_trigger(site, "unheard", stream="unheard", when="v > 0", webhook=hook.url)
    write(site, "unheard v=1 1")
    eventually(is_named)
    hook.status = 200
    eventually(lambda: not is_named())
