"""TLS from a private authority: on the API, between services, on the link and through a proxy."""

import shutil
import socket
from contextlib import closing

import pytest
import trustme

from tests.gossip.peers import agree, give, start
from tests.support.live import eventually, run
from tests.support.servers import Server


@pytest.fixture
def tls(tmp_path):
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    files = {name: tmp_path / f"{name}.pem" for name in ("tls_ca", "tls_cert", "tls_key")}
    authority.cert_pem.write_to_path(files["tls_ca"])
    certificate.cert_chain_pems[0].write_to_path(files["tls_cert"])
    certificate.private_key_pem.write_to_path(files["tls_key"])
    return files


class Tinyproxy(Server):
    @staticmethod
    def absent():
        return None if shutil.which("tinyproxy") else "tinyproxy is not installed"

    def __init__(self, folder):
        super().__init__(folder)
        self.address = self._address()
        host, port = self.address.split(":")
        self._config = self.folder / "tinyproxy.conf"
        self._config.write_text(f"Listen {host}\nPort {port}\nBasicAuth plant open-sesame\n")

    def _command(self):
        return ["tinyproxy", "-d", "-c", str(self._config)]

    def _ready(self):
        host, port = self.address.split(":")
        with socket.socket() as probe:
            return probe.connect_ex((host, int(port))) == 0


def error_of(plant):
    plant.wait_ready()
    return eventually(lambda: plant.links().uplink.error)


def test_everything_works_over_tls_and_nothing_without_the_authority(fleet, tls):
    cloud = fleet.start("cloud", split=True, token="root", **tls)
    token = cloud.create_token("plant", "link", site="plant")
    plant = fleet.start("plant", parent=cloud, parent_token=token, wait=False)
    assert "certificate is not trusted" in error_of(plant)

    plant.kill()
    by_name = cloud.url_of("broker").replace("127.0.0.1", "localhost")
    plant.restart(wait=False, parent=by_name, tls_ca=tls["tls_ca"])
    assert "not valid for 'localhost'" in error_of(plant)

    plant.kill()
    plant.restart(parent=cloud.url_of("broker"))
    plant.client.write_lines("m v=1.5")
    query = ["query", "SELECT _site, v FROM m", "--format", "csv", "--url", cloud.url]
    assert run(*query, "--ca", tls["tls_ca"], token="root").stdout.split() == [
        "_site,v",
        "plant,1.5",
    ]
    assert "--ca" in run(*query, token="root").stderr
    assert run("status", url=cloud.url.replace("https", "http"), token="root").exit_code == 1


def test_a_plant_dials_through_an_http_proxy(fleet, tls, tmp_path):
    Tinyproxy.require()
    with closing(Tinyproxy(tmp_path / "proxy")) as proxy:
        proxy.start()
        cloud = fleet.start("cloud", token="root", **tls)
        plant = fleet.start(
            "plant",
            parent=cloud,
            parent_token=cloud.create_token("plant", "link", site="plant"),
            parent_proxy=f"http://plant:not-the-password@{proxy.address}",
            tls_ca=tls["tls_ca"],
            wait=False,
        )
        assert "through the proxy" in error_of(plant)

        plant.kill()
        plant.restart(parent_proxy=f"http://plant:open-sesame@{proxy.address}")
        plant.client.write_lines("m v=1")
        assert cloud.client.query("SELECT _site FROM m")["rows"] == [["plant"]]
    eventually(lambda: not cloud.links().sites[0].connected)
    assert "password" not in plant.log()
    assert "sesame" not in plant.log()


def test_peers_gossip_over_tls_and_stop_cleanly(fleet, tls):
    a = start(fleet, "a", peer_token="shared", **tls)
    b = start(fleet, "b", a, peer_token="shared", **tls)
    give(a, "v", 1)
    give(b, "v", 2)
    agree([a, b], "v", [1, 2])
    for site in a, b:
        site.http.close()
        site.stop()
        assert '"level": "error"' not in site.log()
