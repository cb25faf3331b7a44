"""deploy/nginx/nginx.conf in a real nginx, before a site with a process for each service."""

import re
import socket
import ssl
from contextlib import closing, suppress
from http.client import HTTPSConnection
from pathlib import Path

import httpx
import psycopg
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from narrows.client import Client
from narrows_loadgen.fleet import Fleet
from narrows_loadgen.ports import HOST, Port
from narrows_loadgen.processes import wait_until
from tests.deploy.tools import DEPLOY, SERVICES, make_secrets, succeed, tool
from tests.support.servers import Server

ROOT = "the-root-token"
ROUTED = [name for name in SERVICES if name != "postgres"]


class Proxy(Server):
    """Only addresses and paths differ from the container's."""

    def __init__(self, folder, site):
        super().__init__(folder)
        self.site = site
        self.ca = self.folder / "cloud/ca.pem"
        self.address, self._health = self._address(), self._address()
        self.url = f"https://{self.address}"
        self.tls = ssl.create_default_context(cafile=self.ca)
        self.http = httpx.Client(
            base_url=self.url,
            headers={"authorization": f"Bearer {ROOT}"},
            verify=self.tls,
            timeout=60,
            trust_env=False,
        )
        here = {
            "/tmp/": f"{self.folder}/",
            "/secrets/site/": f"{self.folder}/cloud/",
            "listen 8443": f"listen {self.address}",
            "127.0.0.1:8080": self._health,
            **{f"{name}:8420": site.url_of(name).removeprefix("http://") for name in ROUTED},
        }
        config = (DEPLOY / "nginx/nginx.conf").read_text()
        assert [text for text in here if text not in config] == []
        config = re.sub("|".join(map(re.escape, here)), lambda found: here[found[0]], config)
        (self.folder / "nginx.conf").write_text(config)

    def _command(self):
        return [tool("nginx"), "-e", "stderr", "-c", str(self.folder / "nginx.conf")]

    def _ready(self):
        with suppress(httpx.TransportError):
            return httpx.get(f"http://{self._health}", trust_env=False).is_success

    def raw(self, method, target):
        """The status and body, with the target sent exactly as given."""
        with closing(HTTPSConnection(self.address, context=self.tls)) as connection:
            connection.request(method, target, headers={"authorization": f"Bearer {ROOT}"})
            answer = connection.getresponse()
            return answer.status, answer.read().decode()

    def enrol(self, **variables):
        succeed(
            *("sh", DEPLOY / "setup/enrol.sh", self.folder, "edge-a"),
            NARROWS_URL=self.url,
            NARROWS_TOKEN=ROOT,
            NARROWS_TLS_CA=self.ca,
            **variables,
        )
        files = ("edge-a/link-token", "prometheus/token")
        return [(self.folder / name).read_text().strip() for name in files]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("fleet")) as fleet:
        yield fleet


@pytest.fixture(scope="module")
def proxy(fleet):
    tool("nginx")
    (folder := fleet.folder / "proxy").mkdir()
    make_secrets(folder)
    port, tls = Port(), {f"postgres_tls_{n}": folder / f"cloud/{n}.pem" for n in ("cert", "key")}
    site = fleet.start("cloud", split=SERVICES, token=ROOT, postgres_listen=port.address, **tls)
    with closing(Proxy(folder, site)) as proxy, closing(proxy.http):
        proxy.postgres = port.address
        yield proxy.start()
    port.close()


def routes_answered(site):
    """Each route that some process has matched a request to."""
    return {
        sample.labels["route"]
        for service in SERVICES
        for family in text_string_to_metric_families(
            site.http.get(f"{site.url_of(service)}/metrics").text
        )
        for sample in family.samples
        if sample.name == "narrows_http_requests_total"
    }


def test_every_route_reaches_a_service_that_has_it(proxy):
    paths = proxy.http.get("/openapi.json").json()["paths"]
    assert {"/v1/query", "/v1/sites", "/v1/resources/{kind}"} <= paths.keys()
    for path, operations in paths.items():
        for method in operations:
            target = re.sub(r"\{.*?\}", "absent", path)
            answer = proxy.http.request(method, target, params={"with": "query"})
            # Only narrows gives an id.
            assert "x-request-id" in answer.headers, (method, path)
            assert answer.status_code not in (405, 500), (method, path)
    assert paths.keys() - routes_answered(proxy.site) == set()


def test_the_console_loads_without_a_token(proxy):
    page = httpx.get(f"{proxy.url}/?a=b", verify=proxy.tls, follow_redirects=True, trust_env=False)
    assert (page.status_code, page.url.path) == (200, "/console/")


def test_an_enrolled_child_links_through_it(proxy, fleet):
    link_token, _ = proxy.enrol()
    edge = fleet.start("edge-a", parent=proxy.url, parent_token=link_token, tls_ca=proxy.ca)
    edge.client.write("pumps", [{"rpm": 1450}])
    with Client(proxy.url, ROOT, ca=proxy.ca) as cloud:
        wait_until(lambda: any(site["connected"] for site in cloud.sites()), 60, edge.log)
        assert cloud.query("SELECT _site, rpm FROM pumps")["rows"] == [["edge-a", 1450]]


def test_grafanas_source_logs_in_as_it_is_provisioned(proxy):
    proxy.enrol()
    provisioned = (DEPLOY / "grafana/datasources/narrows.yml").read_text()
    (source,) = yaml.safe_load(provisioned.replace("/secrets/", f"{proxy.folder}/"))["datasources"]
    options, password = source["jsonData"], source["secureJsonData"]["password"]
    with psycopg.connect(
        host=source["url"].partition(":")[0],
        hostaddr=HOST,
        port=proxy.postgres.partition(":")[2],
        user=source["user"],
        password=Path(re.fullmatch(r"\$__file\{(.*)\}", password)[1]).read_text().strip(),
        dbname=options["database"],
        sslmode=options["sslmode"],
        sslrootcert=options["sslRootCertFile"],
    ) as connection:
        assert connection.execute("SHOW allow_partial").fetchone() == ("on",)
        assert connection.info.server_version // 100 == options["postgresVersion"]


def test_enrolling_again_replaces_only_the_tokens_to_renew(proxy):
    def scrape(token):
        return proxy.http.get("/metrics", headers={"authorization": f"Bearer {token}"}).status_code

    link_token, old = proxy.enrol()
    assert scrape(old) == 200
    assert proxy.enrol() == [link_token, old]
    kept, new = proxy.enrol(RENEW="prometheus")
    assert (kept, scrape(old), scrape(new)) == (link_token, 401, 200)


@pytest.mark.parametrize(
    "target",
    [
        "/internal/status",
        "//internal/status",
        "/%69nternal/status",
        "/internal%2Fstatus",
        "/internal/../v1/status",
        "https://cloud/internal/status",
    ],
)
def test_internal_routes_stop_at_the_proxy(proxy, target):
    status, body = proxy.raw("GET", target)
    assert (status, "The proxy passes only public routes" in body) == (404, True)


@pytest.mark.parametrize("stream", ["..", "a/b", "../../internal/x", "../resources", "ö ?#%"])
def test_a_streams_name_has_no_say_in_the_routing(proxy, stream):
    with Client(proxy.url, ROOT, ca=proxy.ca) as cloud:
        cloud.write(stream, [{"n": 1}])
        assert stream in [each["name"] for each in cloud.streams()]


def test_a_large_write_and_its_request_id_pass(proxy):
    body = "n,text\n" + "".join(f"{n},{'x' * 100}\n" for n in range(50_000))
    headers = {"content-type": "text/csv", "x-request-id": "from-the-caller"}
    answer = proxy.http.post("/v1/streams/large/rows", content=body, headers=headers)
    assert (answer.json()["rows"], answer.headers["x-request-id"]) == (50_000, "from-the-caller")


def test_plain_http_is_refused(proxy):
    with socket.create_connection((HOST, int(proxy.address.rpartition(":")[2]))) as connection:
        connection.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
        assert connection.makefile("rb").readline().split()[1] == b"400"


def test_with_services_down_status_is_still_answered_and_the_rest_says_to_retry(proxy):
    try:
        for down in (["datastore"], ["datastore", "broker"]):
            proxy.site.kill(down[-1])
            services = proxy.http.get("/v1/status").json()["services"]
            assert services == {name: name not in down for name in SERVICES}
        proxy.site.kill("manager")
        for answer in (
            proxy.http.get("/v1/status"),
            proxy.http.post("/write", params={"p": ROOT}, content="m v=1"),
        ):
            assert (answer.status_code, answer.headers["retry-after"]) == (503, "2")
            assert answer.headers["content-type"] == "application/problem+json"
            assert "does not answer" in answer.json()["detail"]
        wait_until(
            lambda: '"/write","status":503' in proxy.log.read_text(), 60, proxy.log.read_text
        )
        assert ROOT not in proxy.log.read_text()
    finally:
        proxy.site.restart()
