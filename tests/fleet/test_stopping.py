"""SIGTERM, and starting in any order."""

import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from narrows_loadgen.site import SERVICES
from narrows_loadgen.wire import Wire
from tests.serving import errors
from tests.support.live import ask, degraded, eventually

LINE = b"m v=1 1\n"


def terminate(site, service="datastore"):
    os.kill(site.pid_of(service), signal.SIGTERM)
    eventually(lambda: site.http.get(f"{site.url_of(service)}/readyz").status_code == 503)


def begin_write(site):
    """A connection on which the site is waiting for the body."""
    url = httpx.URL(site.url)
    connection = socket.create_connection((url.host, url.port), timeout=60)
    head = f"POST /write HTTP/1.1\r\nHost: {url.host}\r\nContent-Length: {len(LINE)}\r\n"
    connection.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
    assert connection.recv(1000).startswith(b"HTTP/1.1 100")
    return connection


def ends_cleanly(site):
    site.stop()
    assert errors(site.log()) == []
    assert site.exit_codes() == [0] * len(site.exit_codes())


def test_a_write_under_way_is_stored_and_new_requests_are_turned_away(fleet):
    site = fleet.start("plant", drain_s=60)
    with begin_write(site) as writing:
        terminate(site)
        late = site.http.post(f"{site.url}/write", content="m v=2 2")
        assert (late.status_code, late.headers["retry-after"]) == (503, "2")
        assert site.http.get(f"{site.url}/healthz").is_success
        writing.sendall(LINE)
        assert writing.recv(1000).startswith(b"HTTP/1.1 204")
    ends_cleanly(site)
    site.restart()
    assert site.client.query("SELECT v FROM m")["rows"] == [[1]]


def test_what_outlasts_the_drain_is_told_to_try_again(fleet):
    site = fleet.start("plant", drain_s=0.5)
    with ThreadPoolExecutor(1) as pool, begin_write(site) as writing:
        endless = pool.submit(ask, site, "SELECT sum(hash(range)) FROM range(1000000000000)")
        eventually(lambda: "narrows_query_workers 1" in site.http.get(f"{site.url}/metrics").text)
        terminate(site)
        assert endless.result().status_code == 503
        assert writing.recv(1000).startswith(b"HTTP/1.1 503")
    site.stop()
    assert site.exit_codes() == [0]


@pytest.mark.parametrize("split", [False, True], ids=["together", "apart"])
@pytest.mark.parametrize("stopped", ["cloud", "plant"])
def test_a_query_across_the_link_finishes_when_either_end_is_stopped(fleet, stopped, split):
    settings = {"drain_s": 60, "replication": "ship-only", "split": split}
    cloud = fleet.start("cloud", **settings)
    wire = Wire(cloud)
    plant = fleet.start("plant", parent=wire, **settings)
    rows = [{"text": os.urandom(500).hex()} for _ in range(4000)]
    plant.client.write("big", rows)
    assert cloud.client.query("SELECT count(*) FROM big")["rows"] == [[len(rows)]]

    site = {"cloud": cloud, "plant": plant}[stopped]
    wire.stall_after(20_000)
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(ask, cloud, "SELECT text FROM big ORDER BY text")
        assert wire.stalled.wait(60)
        terminate(site, "broker")
        wire.mend()
        assert asking.result().json()["rows"] == sorted([row["text"]] for row in rows)
    ends_cleanly(site)


def test_services_find_each_other_whichever_comes_last(fleet):
    cloud = fleet.start("cloud", split=True, token="root")
    token = cloud.create_token("plant", "link", site="plant")
    plant = fleet.start("plant", parent=cloud, parent_token=token)
    plant.client.write_lines("m v=1")
    for last in SERVICES:
        cloud.kill()
        cloud.restart(wait=False)
        cloud.kill(last)
        other = next(service for service in SERVICES if service != last)

        def is_missed(last=last, other=other):
            try:
                return degraded(cloud, other).keys() == {last}
            except httpx.TransportError:
                return False

        eventually(is_missed)
        cloud.restart()
        eventually(lambda: not degraded(cloud))
        assert cloud.client.query("SELECT _site FROM m")["rows"] == [["plant"]]
    ends_cleanly(cloud)
