import subprocess
import sys

import httpx
import psutil
import pytest

from narrows.model.errors import NarrowsError
from narrows_loadgen import ports
from narrows_loadgen.fleet import Fleet
from narrows_loadgen.site import SERVICES
from narrows_loadgen.wire import Wire
from tests.loadgen.leftovers import assert_all_end

pytestmark = pytest.mark.cold


def connected(site):
    return [below.name for below in site.links().sites if below.connected]


def test_a_port_is_reserved_while_nothing_listens_on_it(monkeypatch):
    held = ports.Port()
    monkeypatch.setattr(ports, "_PORTS", [int(held.address.split(":")[1])])
    monkeypatch.setattr(ports, "_ATTEMPTS", 1)
    with pytest.raises(NarrowsError, match="No port"):
        ports.Port()
    held.close()
    again = ports.Port()
    again.close()
    assert again.address == held.address


def test_sites_link_crash_and_come_back(tmp_path, monkeypatch):
    monkeypatch.setenv("NARROWS_SERVICES", "no-such-service")
    name = "--plant/'a\"/.."
    with Fleet(tmp_path) as fleet:
        cloud = fleet.start("cloud", token="secret")
        token = cloud.create_token("plant", "link", site=name)
        wire = Wire(cloud)
        plant = fleet.start(name, parent=wire, split=True, wait=False, parent_token=token)
        fleet.wait()
        assert connected(cloud) == [name]
        assert min(wire.up, wire.down) > 0
        assert httpx.get(f"{cloud.url}/v1/sites").status_code == 401
        for service in SERVICES:
            assert httpx.get(f"{plant.url_of(service)}/readyz").json()["services"] == [service]
            assert [path.name for path in plant.folder_of(service).iterdir()] == [service]
            assert plant.folder_of(service).is_relative_to(tmp_path)

        plant.client.write_lines("pump flow=1 1")
        before = {service: plant.pid_of(service) for service in SERVICES}
        plant.kill("datastore")
        cloud.stop()
        plant.restart()
        assert [s for s in SERVICES if plant.pid_of(s) != before[s]] == ["datastore"]
        cloud.restart()
        assert connected(cloud) == [name]
        assert cloud.client.query("SELECT _site, flow FROM pump")["rows"] == [[name, 1]]
        assert cloud.log().count("is listening") == 2
        servers = [psutil.Process(site.pid_of(s)) for site in fleet.sites for s in SERVICES]
        started = servers + [child for server in servers for child in server.children(True)]
    assert_all_end(started)


def test_a_site_that_cannot_start_shows_its_log(tmp_path):
    with Fleet(tmp_path) as fleet, pytest.raises(NarrowsError, match=r"(?s)code 1.*partition_rows"):
        fleet.start("plant", partition_rows=-1)


def test_a_process_dies_with_its_owner(tmp_path):
    script = (
        "import pathlib, sys; from narrows_loadgen.processes import Process; "
        "child = Process(['sleep', '120'], pathlib.Path(sys.argv[1])); "
        "print(child.pid, flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path / "log"], **pipes) as owner:
        child = psutil.Process(int(owner.stdout.readline()))
        assert child.status() != psutil.STATUS_ZOMBIE
        owner.kill()
    assert_all_end([child])
