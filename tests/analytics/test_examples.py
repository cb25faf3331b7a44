"""The commands of docs/examples.md, run as they are written but for the ports."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from narrows_loadgen.ports import Port
from tests.analytics.live import rows_of
from tests.support.live import eventually

ROOT = Path(__file__).parents[2]
_, EQUIPMENT, ITS_RESULTS, NETWORK, ITS_TAILS, HANDING_DOWN, EVERY_PLANT, *_ = re.findall(
    r"```sh\n(.*?)```", (ROOT / "docs/examples.md").read_text(), re.DOTALL
)

pytestmark = pytest.mark.skipif(not shutil.which("curl"), reason="curl is absent")


@pytest.fixture(scope="module")
def site(shared_fleet):
    return shared_fleet.start("plant")


def shell(site, commands, folder=ROOT / "examples"):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = os.environ | {"NARROWS_URL": site.url, "PATH": path, "no_proxy": "127.0.0.1"}
    commands = commands.replace("http://127.0.0.1:8420", site.url)
    done = subprocess.run(
        ["sh", "-ec", commands], cwd=folder, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def agree(site, ours, batch):
    expected, found = (rows_of(site, f"FROM ({sql}) ORDER BY ALL") for sql in (batch, ours))
    assert expected
    return (
        found is not None
        and len(found) == len(expected)
        and all(row == pytest.approx(other) for row, other in zip(found, expected, strict=True))
    )


def test_equipment_effectiveness_with_an_alarm_that_slows_a_machine(site, tmp_path):
    folder, port = shutil.copytree(ROOT / "examples", tmp_path / "examples"), Port()
    speed = folder / "equipment/speed.yml"
    speed.write_text(speed.read_text().replace("127.0.0.1:9000", port.address))
    shell(site, EQUIPMENT, folder)
    flags = "--url", site.url, "--port", port.address.rpartition(":")[2]
    command = [sys.executable, "-u", "equipment/machines.py", *flags]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as machines:
        try:
            assert machines.stdout.readline() == "press-1 now runs at 40%\n"
            assert machines.stdout.readline() == "press-1 now runs at 100%\n"
            assert '"oee":0.' in shell(site, ITS_RESULTS)
        finally:
            machines.kill()
            port.close()
    slowest = "SELECT machine, min(speed) FROM machines GROUP BY 1 ORDER BY 1"
    assert rows_of(site, slowest) == [["press-1", 40], ["press-2", 100]]
    batch = (
        "SELECT time_bucket(INTERVAL 1 MINUTE, time), machine, "
        "sum((parts - rejects) * ideal_cycle_s) / sum(seconds) "
        "FROM machines JOIN products USING (product) GROUP BY ALL"
    )
    eventually(lambda: agree(site, "SELECT time, machine, oee FROM oee", batch))


def test_network_monitoring(site):
    shell(site, NETWORK)
    *logins, network, _, _ = map(json.loads, shell(site, ITS_TAILS).splitlines())
    assert [one["dst_port"] in (22, 3389) for one in logins] == [True] * 3
    (expected,) = rows_of(
        site,
        f"SELECT sum(bytes) / 1e6 FROM flows WHERE bytes > 1000000 AND dst_net = "
        f"'{network['dst_net']}' AND time >= '{network['time']}' "
        f"AND time < '{network['window_end']}'",
    )
    assert [network["megabytes"]] == pytest.approx(expected)

    ((closed,),) = rows_of(
        site, "SELECT date_trunc('minute', max(time) - INTERVAL 2 SECOND) FROM flows"
    )
    ours = f"SELECT time, router, service, flows, bits_per_s FROM traffic WHERE time < '{closed}'"
    batch = (
        "SELECT date_trunc('minute', time), router, service, count(*), sum(bytes) * 8 / 60 "
        "FROM flows f LEFT JOIN services s ON f.protocol = s.protocol AND dst_port = port "
        f"WHERE time < '{closed}' GROUP BY ALL"
    )
    eventually(lambda: agree(site, ours, batch))
    ours = f"SELECT time, src_addr, peers FROM scanners WHERE window_end <= '{closed}'"
    batch = (
        "SELECT time_bucket(INTERVAL 20 SECOND, time) - to_seconds(20 * range) AS start, src_addr, "
        "count(DISTINCT dst_addr) AS peers FROM flows, range(3) WHERE dst_port IN (22, 3389) "
        f"AND start + INTERVAL 1 MINUTE <= '{closed}' GROUP BY ALL HAVING peers >= 20"
    )
    eventually(lambda: agree(site, ours, batch))
