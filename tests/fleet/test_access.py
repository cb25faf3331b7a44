"""Who may do what, at a site in one process and at one with a process for each service."""

import base64
import json
import re

import httpx
import pytest
from fastapi.routing import iter_route_contexts
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from narrows.client import Client
from narrows.model.errors import Forbidden, NarrowsError, Unauthorized
from narrows.model.firings import DEAD_LETTERS
from narrows.model.link import LINK_ROUTES
from narrows.runtime.app import open_app
from narrows.runtime.settings import Settings
from tests.deploy.tools import SERVICES
from tests.serving import events
from tests.support.live import ask, degraded, eventually, run

ROOT = "rööt secret"
SCOPES = ("read", "write", "control", "admin", "link", "peer")
# What each answers with no token. Joining needs a code in its place.
ANYONE = {"/healthz": 200, "/readyz": 200, "/v1/join": 400}
ANYONE |= {"/ping": 204, "/health": 200, "/ready": 200}
# Written out here, so that the document is not its own oracle. Admin may do them all.
ALLOWED = {
    "/api/v2/write": {"write"},
    "/write": {"write"},
    "/api/v3/write_lp": {"write"},
    "/api/v1/write": {"write"},
    "/api/v1/prom/write": {"write"},
    "/query": {"write"},
    "/v1/flush": {"write"},
    "/v1/streams/{stream}/rows": {"write"},
    "/v1/streams/{stream}/sources": {"write"},
    "/v1/streams": {"read", "write"},
    "/v1/tables": {"read", "write"},
    "/v1/tables/{name}": {"write"},
    "/openapi.json": {"read", "write"},
    "/v1/streams/{stream}/changes": {"read"},
    "/v1/partitions": {"read"},
    "/v1/query": {"read"},
    "/v1/topk": {"read"},
    "/v1/summaries": {"read"},
    "/v1/streams/{stream}/lineage": {"read"},
    "/v1/streams/{stream}": {"admin"},
    "/v1/export/plan": {"read"},
    "/v1/export/slice": {"read"},
    "/v1/sites": {"read"},
    "/v1/status": {"read"},
    "/v1/usage": {"read"},
    "/v1/replication/decisions": {"read"},
    "/v1/replication/trace": {"read"},
    "/v1/replication/holdings": {"read"},
    "/v1/replication/heat": {"read"},
    "/v1/reports": {"read"},
    "/metrics": {"read"},
    "/v1/resources/{kind}": {"admin"},
    "/v1/resources/{kind}/{name}": {"admin"},
    "/v1/subscriptions": {"admin"},
    "/v1/subscriptions/{name}": {"admin"},
    "/v1/actuators": {"admin"},
    "/v1/actuators/{name}": {"admin"},
    "/v1/rules": {"control"},
    "/v1/rules/{name}": {"control"},
    "/v1/control": {"read", "control"},
    "/v1/control/audit": {"read", "control"},
    "/v1/control/commands": {"control"},
    "/v1/control/overrides": {"admin"},
    "/v1/triggers": {"write", "control"},
    "/v1/triggers/{name}": {"write", "control"},
    "/v1/pipelines": {"write"},
    "/v1/pipelines/{name}": {"write"},
    "/v1/pipelines/{name}/stop": {"write"},
    "/v1/pipelines/{name}/resume": {"write"},
    "/v1/tail": {"read"},
    "/v1/peers": {"read"},
    "/v1/gossip": {"read"},
    "/v1/gossip/{name}": {"write"},
    "GET /v1/gossip/{name}": {"read"},
    "/v1/figures": {"admin"},
    "/v1/figures/{name}": {"admin"},
    "/v1/operators": {"read"},
    "/v1/firings": {"read"},
    "/v1/backup": {"admin"},
    "/v1/archives": {"read"},
    "DELETE /v1/archives": {"admin"},
    "/v1/archives/send-back": {"admin"},
    "/v1/fleet/invitations": {"admin"},
    "/v1/fleet/retirements": {"admin"},
    "/v1/fleet/plan": {"admin"},
    "/v1/fleet/sites": {"admin"},
    "/v1/fleet/rotations": {"admin"},
    "/v1/fleet/status": {"admin"},
    "/v1/fleet/logs": {"admin"},
}


@pytest.fixture(scope="module", params=["together", "apart"])
def site(request, shared_fleet):
    return shared_fleet.start("cloud", token=ROOT, split=request.param == "apart" and SERVICES)


@pytest.fixture(scope="module")
def tokens(site):
    limits = {"link": {"site": "plant"}}
    return {scope: site.create_token(scope, scope, **limits.get(scope, {})) for scope in SCOPES}


@pytest.fixture(scope="module")
def http():
    with httpx.Client(trust_env=False, timeout=60) as client:
        yield client


def bearer(token):
    return {} if token is None else {b"authorization": f"Bearer {token}".encode()}


def urls(site):
    return {site.url_of(service) for service in SERVICES}


def dial(site, token, **options):
    """The status of an attempt to open a link."""
    url = site.url_of("broker").replace("http", "ws", 1) + "/v1/link"
    headers = {k.decode(): v.decode("latin-1") for k, v in bearer(token).items()}
    try:
        with connect(url, additional_headers=headers, proxy=None, **options):
            return 101
    except InvalidStatus as refusal:
        return refusal.response.status_code


def test_every_guarded_route_refuses_a_missing_or_wrongly_scoped_token(site, tokens, http):
    paths = site.http.get(f"{site.url}/openapi.json").json()["paths"]
    assert paths.keys() == {route.split()[-1] for route in ALLOWED} | ANYONE.keys()
    for template, operations in paths.items():
        path = re.sub(r"\{\w+\}", "absent", template)
        for method, operation in operations.items():
            stated = {scope for one in operation["security"] for scope in one["token"]}
            expected = ALLOWED.get(f"{method.upper()} {template}", ALLOWED.get(template, set()))
            assert stated == expected, (method, template)
            served = 0
            for url in urls(site):

                def status(token, target=url + path, method=method):
                    return http.request(method, target, headers=bearer(token)).status_code

                if "/openapi.json." in http.request(method, url + path, headers=bearer(ROOT)).text:
                    assert status(None) == 401
                    continue  # Another process has this route.
                served += 1
                if template in ANYONE:
                    assert status(None) == status("wrong") == ANYONE[template]
                    continue
                assert status(None) == status("wrong") == 401, (method, template)
                for scope, token in tokens.items():
                    allowed = scope == "admin" or scope in stated
                    answer = status(token)
                    assert (answer == 403) != allowed, (method, template, scope)
                    assert answer not in (401, 500), (method, template, scope)
            assert served, (method, template)


def test_the_document_leaves_out_only_internal_routes_the_link_and_the_console(tmp_path):
    with open_app(Settings(site="a", data=tmp_path)) as app:
        served = {route.path_format for route in iter_route_contexts(app.routes)}
    console = "/", "/console", "/console/", "/console/{version}/{name}"
    hidden = served - ALLOWED.keys() - ANYONE.keys()
    assert {path for path in hidden if not path.startswith("/internal/")} == {
        "/v1/link",
        "/v1/peer-link",
        *console,
    }
    assert LINK_ROUTES.keys() < hidden


def test_no_users_token_opens_an_internal_route(site, tokens, http):
    paths = [*LINK_ROUTES, "/internal/relay", "/internal/resources/token", "/%69nternal/status"]
    for url in urls(site):
        for path in paths:
            assert http.post(url + path).status_code == 401
            for token in (ROOT, *tokens.values()):
                assert http.post(url + path, headers=bearer(token)).status_code == 403


def test_only_a_link_token_opens_a_link(site, tokens):
    assert dial(site, None) == dial(site, "wrong") == 401
    statuses = {scope: dial(site, token) for scope, token in {**tokens, "root": ROOT}.items()}
    assert statuses == dict.fromkeys([*SCOPES, "root"], 403) | {"link": 101}


def test_influx_clients_are_heard_and_refused_in_their_own_forms(site, tokens, http):
    token = tokens["write"]
    basic = "Basic " + base64.b64encode(f"user:{token}".encode()).decode()
    for path, authorization, status in [
        ("/api/v2/write", f"Token {token}", 204),
        ("/write", basic, 204),
        (f"/write?p={token}", "", 204),
        (f"/api/v2/write?p={token}", "", 401),
        ("/write", b"Basic \xff!", 401),
    ]:
        headers = {"authorization": authorization}
        answer = http.post(site.url + path, content="forms v=1", headers=headers)
        assert answer.status_code == status, (path, authorization)
    assert answer.headers["www-authenticate"] == "Bearer"
    assert answer.json().keys() == {"error"}
    assert http.post(f"{site.url}/api/v2/write").json()["code"] == "unauthorized"
    forbidden = http.post(f"{site.url}/api/v2/write", headers=bearer(tokens["read"]))
    assert forbidden.json()["code"] == "forbidden"
    assert token not in site.log()


def test_a_token_for_one_stream_learns_nothing_of_another(site, http):
    site.client.write_lines("payroll,who=a salary=1 1\nPumps,pump=a t=1 1")
    token = site.create_token("pumps", "read", "write", streams=["PUMPS"])
    with Client(site.url, token) as client:
        client.write("pumps", [{"time": "2025-01-01T00:00:00Z", "pump": "b", "t": 2.0}])
        assert client.query("WITH payroll AS (FROM pumps) SELECT count(*) FROM payroll")[
            "rows"
        ] == [[2]]
        for sql in [
            "FROM payroll",
            "FROM absent",
            "EXPLAIN FROM PAYROLL",
            "SELECT (SELECT max(salary) FROM payroll) FROM pumps",
            "WITH payroll AS (FROM payroll) FROM payroll",
            "FROM pumps WHERE t IN (FROM range((SELECT count(*) FROM payroll)))",
            "FROM pumps ORDER BY 1 LIMIT (SELECT count(*) FROM payroll)",
        ]:
            with pytest.raises(Forbidden, match="not among those of the token 'pumps'"):
                client.query(sql)
        with pytest.raises(Forbidden):
            client.write("payroll", [{"salary": 2}])
        with pytest.raises(Forbidden):
            client.write_lines('pumps,pump=c t=3 3\npayroll salary="text" 3')
        for route in ("changes", "sources?source=x"):
            answer = http.get(f"{site.url}/v1/streams/payroll/{route}", headers=bearer(token))
            assert answer.status_code == 403
        client.flush()
        assert [stream["name"] for stream in client.streams()] == ["Pumps"]
        assert {p["stream"] for p in site.client.partitions()} - {DEAD_LETTERS} == {"Pumps"}
        site.client.flush()
        assert "payroll" not in http.get(f"{site.url}/v1/partitions", headers=bearer(token)).text
    counts = "SELECT (SELECT count(*) FROM pumps), (SELECT count(*) FROM payroll)"
    assert site.client.query(counts)["rows"] == [[2, 1]]


def test_a_file_is_imported_twice_with_only_a_write_token(site, tmp_path):
    (tmp_path / "meter.csv").write_text("time,kwh\n2025-01-01 00:00,1\n2025-01-01 01:00,2\n")
    (tmp_path / "token").write_text(site.create_token("meter", "write", streams=["meter"]) + "\n")
    for _ in range(2):
        done = run("import", tmp_path / "meter.csv", url=site.url, token_file=tmp_path / "token")
        assert done.exit_code == 0, done.output
    assert site.client.query("SELECT sum(kwh) FROM meter")["rows"] == [[3]]


def test_the_token_command(site, tmp_path):
    def token(*arguments):
        return run("token", *arguments, url=site.url_of("manager"), token=ROOT)

    def works(secret):
        with Client(site.url, secret) as client:
            try:
                return client.query("SELECT 1")["rows"] == [[1]]
            except Unauthorized:
                return False

    name = "../[red]Süd"
    first = token("create", name, "--scope", "READ").stdout.strip()
    eventually(lambda: works(first))
    assert "--replace" in token("create", name.upper(), "--scope", "read").stderr
    second = token("create", name, "--scope", "read", "--replace").stdout.strip()
    eventually(lambda: works(second))
    assert not works(first)
    assert re.search(r"\.\./\[red\]Süd +read +\(every stream\)", token("list").stdout)
    assert name in [each["name"] for each in json.loads(token("list", "--json").stdout)["tokens"]]

    folder = site.folder_of("datastore").parent
    stored = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    assert b"resources" in stored
    assert not any(secret.encode() in stored for secret in (first, second, ROOT))

    assert token("revoke", name).exit_code == 0
    eventually(lambda: not works(second))
    assert "There is no token" in token("revoke", name).stderr
    for flags, complaint in [
        (["--scope", "link", "--scope", "read"], "no other scope"),
        (["--scope", "admin", "--stream", "a"], "only the scopes read and write"),
        (["--scope", "read", "--site", "a"], "no other token does"),
        (["--scope", "read", "--stream", ""], "stream name is empty"),
    ]:
        refused = token("create", "bad", *flags)
        assert (refused.stdout, complaint in refused.stderr) == ("", True)


def uplink_error(site):
    return eventually(lambda: site.links().uplink.error)


def test_a_link_token_speaks_for_one_site_and_those_below_it_until_it_is_revoked(fleet):
    cloud = fleet.start("cloud", token=ROOT)
    token = cloud.create_token("a", "link", site="Plant-A")
    cloud.create_token("b", "link", site="plant-b")
    plant = fleet.start("plant-a", parent=cloud, parent_token=token)
    line = fleet.start("line", parent=plant)
    line.client.write_lines("m v=1")
    assert cloud.client.query("SELECT _site FROM m")["rows"] == [["line"]]

    impostor = fleet.start("plant-b", parent=cloud, parent_token=token, wait=False)
    impostor.wait_ready()
    assert "speaks for 'Plant-A'" in uplink_error(impostor)
    impostor.kill()

    smuggled = fleet.start("plant-b", parent=plant, wait=False)
    smuggled.wait_ready()
    eventually(lambda: "'plant-b' has a link token" in (smuggled.links().uplink.error or ""))
    eventually(lambda: [site.name for site in cloud.links().sites] == ["line", "plant-a"])
    assert "plant-a' has disconnected" not in cloud.log()
    eventually(lambda: ask(cloud, "SELECT _site FROM m").json().get("rows") == [["line"]])
    smuggled.kill()
    plant.stop()
    plant.restart()
    assert plant.client.query("SELECT _site FROM m")["rows"] == [["line"]]

    cloud.http.delete(f"{cloud.url}/v1/resources/token/a").raise_for_status()
    eventually(lambda: "refused the token" in (plant.links().uplink.error or ""))
    assert not any(site.connected for site in cloud.links().sites)


def test_tokens_outlive_the_manager_and_a_revocation_waits_for_a_service_that_is_down(fleet, http):
    site = fleet.start("cloud", token=ROOT, split=True)
    token = site.create_token("sensor", "write")

    def write():
        return http.post(f"{site.url}/write", content="m v=1", headers=bearer(token)).status_code

    eventually(lambda: write() == 204)
    site.kill()
    site.restart()
    site.kill("manager")
    assert write() == 204

    # A writer would drop its rows on a 401.
    site.kill("datastore")
    (site.folder_of("datastore") / "datastore" / "resources-token.json").unlink()
    site.restart(wait=False)
    site.kill("manager")
    eventually(lambda: answers(http, site.url))
    assert write() == 503

    site.restart()
    eventually(lambda: write() == 204)
    site.kill("datastore")
    revoked = run("token", "revoke", "sensor", url=site.url_of("manager"), token=ROOT)
    assert "not yet in force at: datastore" in revoked.stderr
    newer = site.create_token("newer", "write")
    site.restart(wait=False)
    eventually(lambda: answers(http, site.url))
    assert write() == 401
    assert http.post(f"{site.url}/v1/flush", headers=bearer(newer)).is_success


def answers(http, url):
    try:
        return http.get(f"{url}/readyz").is_success
    except httpx.TransportError:
        return False


def test_a_site_with_tokens_does_not_open_when_its_root_token_is_forgotten(fleet):
    site = fleet.start("cloud", token=ROOT)
    reader = site.create_token("reader", "read")
    site.stop()
    with pytest.raises(NarrowsError, match="This site has tokens"):
        site.restart(token=None, services="datastore")
    with pytest.raises(NarrowsError, match="would become the root token"):
        site.restart(token=reader)
    site.restart(token=ROOT)
    assert "Set manager_url" in degraded(site)["manager"]


def test_every_refusal_is_logged(site, http):
    headers = bearer("wrong") | {b"user-agent": b"narrows-service", b"x-request-id": b"?"}
    assert http.get(f"{site.url}/v1/hidden", headers=headers).status_code == 401
    assert dial(site, "wrong") == 401
    refused = {("/v1/hidden", 401), ("/v1/link", 401)}
    eventually(lambda: refused <= {(e.get("path"), e.get("status")) for e in events(site.log())})


@pytest.mark.parametrize("split", [False, True], ids=["together", "apart"])
def test_sites_with_tokens_keep_their_link_changes(fleet, split):
    cloud = fleet.start("cloud", token=ROOT, split=split)
    link = cloud.create_token("plant", "link", site="plant")
    fleet.start("plant", parent=cloud, parent_token=link, token="other", split=split)
    sql = "SELECT _site, change FROM narrows_links ORDER BY _site"
    expected = [["cloud", "connected"], ["plant", "connected"]]
    eventually(lambda: ask(cloud, sql).json().get("rows") == expected)


def test_a_child_whose_services_disagree_on_the_root_token_is_only_missing(fleet):
    cloud = fleet.start("cloud")
    plant = fleet.start("plant", parent=cloud, split=True, token=ROOT)
    cloud.client.write_lines("m v=1")
    plant.kill("datastore")
    plant.restart(token="rotated")
    assert cloud.client.query("FROM m", allow_partial=True)["missing_sites"] == ["plant"]


def test_a_site_without_tokens_refuses_foreign_pages(fleet, http):
    site = fleet.start("plant")
    own = site.url.removeprefix("http://")
    for headers, status in [
        ({}, 204),
        ({"origin": site.url, "sec-fetch-site": "same-origin"}, 204),
        ({"host": "LOCALHOST:1"}, 204),
        ({"host": "[::1]:1", "authorization": "Token any"}, 204),
        ({"origin": "https://evil.example"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": f"http://{own}.evil.example"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"host": "evil.example", "origin": "http://evil.example"}, 403),
        ({"host": "127.0.0.1.evil.example"}, 403),
    ]:
        answer = http.post(f"{site.url}/write", content="m v=1", headers=headers)
        assert answer.status_code == status, headers
    assert site.client.query("SELECT count(*) FROM m")["rows"] == [[4]]
    assert (dial(site, None), dial(site, None, origin="https://evil.example")) == (101, 403)
    refused = run("token", "create", "a", "--scope", "read", url=site.url)
    assert (refused.stdout, "NARROWS_TOKEN" in refused.stderr) == ("", True)
