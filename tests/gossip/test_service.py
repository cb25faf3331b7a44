"""One site's values, queries and guards."""

import json
from contextlib import ExitStack

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from narrows_gossip.wire import MAX_BUNDLE_BYTES
from tests.analytics.live import rows_of
from tests.gossip.peers import agree, at, figure, give, links, start
from tests.support.live import degraded, eventually, metric

ROOT, SHARED = "root secret of a", "the peers' secret"


@pytest.fixture(scope="module")
def site(shared_fleet):
    return start(shared_fleet, "a", token=ROOT, peer_token=SHARED, max_peers=2)


@pytest.fixture(scope="module")
def child(shared_fleet, site):
    """It is a peer as well, and names itself among its peers."""
    token = site.create_token("b", "link", site="b")
    one = start(
        shared_fleet, "b", site, parent=site, parent_token=token, peer_token=SHARED, peer_url="none"
    )
    one.stop()
    one.restart(peers=f"{site.url},{one.url}/")
    return one


def write(site, lines):
    site.http.post(f"{site.url}/write", content=lines).raise_for_status()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('{"value": NaN}', "value"),
        ('{"value": 1e999}', "value"),
        ("value: .inf", "finite"),
        ('{"value": 1e101}', "at most 1e+100"),
        ('{"value": "3"}', "number"),
        ('{"value": true}', "number"),
        ("{}", "required"),
        ("3.5", "object"),
        ('{"query": "SELECT 1"}', "/v1/figures"),
    ],
)
def test_a_value_that_is_no_finite_number_is_refused(site, body, message):
    answer = site.http.put(at(site, "gossip/bad"), content=body)
    assert (answer.status_code, figure(site, "bad")["status"]) == (400, 404)
    assert message in answer.json()["detail"]


def test_a_standing_query_reads_its_own_site_and_the_aggregates_reach_sql_and_prometheus(
    site, child
):
    spec = {"query": "SELECT arg_max(kw, time) FROM meters", "every": "100ms"}
    give(site, "power", 999)
    for one in site, child:
        one.http.put(at(one, "figures/Power"), json=spec).raise_for_status()
    write(child, "meters kw=30")
    agree([site, child], "power", [30])
    assert (figure(site, "power")["sites"], figure(site, "power")["value"]) == (2, None)
    write(site, "meters kw=10.5")
    agree([site, child], "power", [30, 10.5])
    assert 0 <= figure(site, "power")["age_s"] < 90
    assert site.http.get(at(site, "figures/power")).json()["status"]["value"] == 10.5
    assert site.http.put(at(site, "gossip/power"), json={"value": 1}).status_code == 409
    assert site.http.get(at(site, "gossip")).json()["sites"] == ["a", "b"]

    latest = "SELECT count, sum, sites FROM narrows_gossip WHERE name = 'power' AND _site = 'a'"
    latest += " ORDER BY time DESC LIMIT 1"
    eventually(lambda: rows_of(site, latest) == [[2, 40.5, 2]])
    eventually(lambda: metric(site, 'narrows_gossip_value{aggregate="max",name="power"}') == 30)
    assert "peers" not in degraded(child)
    for one in site, child:
        one.http.delete(at(one, "figures/power")).raise_for_status()
    eventually(lambda: rows_of(site, latest) == [[0, 0, 2]])


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"query": "SELECT 1, 2"}, "one number"),
        ({"query": "FROM range(2)"}, "one number"),
        ({"query": "SELECT '1'"}, "one number"),
        ({"query": "SELECT [1]"}, "one number"),
        ({"query": "SELECT 'nan'::DOUBLE"}, "finite"),
        ({"query": "SELEC 1"}, "syntax"),
        ({"states": [1, 1]}, "once"),
        ({"query": "SELECT 1", "strategy": "random"}, "with states"),
        ({}, "give a query"),
    ],
)
def test_a_figure_that_cannot_work_is_refused(site, spec, message):
    answer = site.http.put(at(site, "figures/bad"), json=spec)
    assert answer.status_code == 400
    assert message in answer.json()["detail"]


def test_a_query_that_begins_to_fail_keeps_its_last_value_and_says_so(site):
    write(site, "levels v=1")
    spec = {"query": "SELECT v::DECIMAL(4, 1) FROM levels", "every": "100ms", "states": [1, 2]}
    site.http.put(at(site, "figures/level"), json=spec).raise_for_status()
    agree([site], "level", [1])
    write(site, "levels v=2")
    assert "2 rows" in eventually(lambda: degraded(site).get("figures"))
    assert figure(site, "level")["sum"] == 1
    site.http.put(at(site, "figures/level"), json={"states": [1, 2]}).raise_for_status()
    eventually(lambda: "figures" not in degraded(site))
    answer = site.http.put(at(site, "gossip/level"), json={"value": 3})
    assert "not among the figure's states: 1.0, 2.0" in answer.json()["detail"]
    site.http.delete(at(site, "figures/level")).raise_for_status()


@pytest.fixture
def greet():
    """Gives the status or the reason of a refusal. A link that is accepted stays open."""

    def greet(site, token, path="peer-link", name="visitor"):
        url, headers = site.url.replace("http", "ws"), {"authorization": f"Bearer {token}"}
        try:
            opening = connect(f"{url}/v1/{path}", additional_headers=headers, proxy=None)
            socket = stack.enter_context(opening)
        except InvalidStatus as refusal:
            return refusal.response.status_code
        socket.send(json.dumps({"protocol": 1, "site": name, "identity": "x", "heartbeat_s": 10}))
        return json.loads(socket.recv()).get("refused")

    with ExitStack() as stack:
        yield greet


def test_only_the_peer_token_opens_a_peers_link_and_it_opens_nothing_else(site, child, greet):
    assert [greet(site, one) for one in ("wrong", ROOT)] == [401, 403]
    assert greet(site, SHARED, "link") == greet(child, "wrong") == 403
    for method, path in ("GET", "v1/gossip"), ("POST", "internal/gossip"), ("POST", "v1/query"):
        headers = {"authorization": f"Bearer {SHARED}"}
        answer = httpx.request(method, f"{site.url}/{path}", headers=headers, trust_env=False)
        assert answer.status_code == 403

    assert "Both sites are named 'a'" in greet(site, SHARED, name="A")
    eventually(lambda: [one["name"] for one in links(site)["peers"] if one["connected"]] == ["b"])
    assert greet(site, site.create_token("visitor", "peer")) is None
    assert "limit of 2 links" in greet(site, SHARED, name="another")
    site.http.delete(f"{site.url}/v1/resources/token/visitor").raise_for_status()
    eventually(lambda: greet(site, SHARED, name="another") is None)


def test_a_message_that_is_too_large_or_unreadable_is_refused(child):
    def status(content):
        return child.http.post(f"{child.url}/internal/gossip", content=content).status_code

    assert (status(b" " * (MAX_BUNDLE_BYTES + 1)), status(b"\xff")) == (413, 400)


def test_names_have_a_limit(site):
    for number in range(64):
        give(site, f"n/{number}", number)
    assert site.http.put(at(site, "gossip/more"), json={"value": 1}).status_code == 413
    assert site.http.put(at(site, "figures/more"), json={"states": [1]}).status_code == 413
    assert site.http.put(at(site, f"gossip/{'n' * 256}"), json={"value": 1}).status_code == 400
    give(site, "N/0", 5)
    assert figure(site, "n/0")["sum"] == 5
