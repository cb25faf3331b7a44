"""The commands of the manual, run as they are written but for the ports."""

import json
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest

from narrows_loadgen.ports import Port
from narrows_loadgen.processes import Process
from narrows_loadgen.wire import Wire
from tests.gossip.peers import agree, figure, start
from tests.support.hooks import Hook
from tests.support.live import eventually
from tests.support.manual import DOCS, examples

pytestmark = pytest.mark.skipif(not shutil.which("curl"), reason="curl is absent")


def shell(commands, folder):
    done = subprocess.run(["bash", "-ec", commands], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_first_figure(fleet, tmp_path):
    serving, asking, *_ = examples("gossip.md", "sh", (a := fleet.start("a")).url)
    port = Port()
    flags = serving.splitlines()[1].replace("8421", port.address.rpartition(":")[2]).split()[2:-1]
    flags[flags.index("--data") + 1] = str(tmp_path / "b")
    b = Process([sys.executable, "-m", "narrows", "serve", *flags], tmp_path / "b.log", {})
    try:
        eventually(lambda: len(a.http.get(f"{a.url}/v1/gossip").json()["sites"]) == 2)
        shell(asking.replace("127.0.0.1:8421", port.address), tmp_path)
        shown = json.loads(examples("gossip.md", "json")[0])
        eventually(lambda: figure(a, "load") | {"age_s": shown["age_s"]} == shown)
    finally:
        b.kill()
        port.close()


def test_three_depots_keep_to_their_cap_while_the_cloud_is_down(fleet, tmp_path):
    with ExitStack() as stack:
        cloud, depots, hooks = fleet.start("cloud"), [], []
        wires = []
        for name in "abc":
            wires = [stack.enter_context(Wire(one)) for one in depots]
            depots.append(start(fleet, f"depot-{name}", *wires, parent=cloud, peer_url="none"))
            hooks.append(stack.enter_context(Hook()))
        cloud.kill()

        def ask(*kws):
            for depot, kw in zip(depots, kws, strict=True):
                line = f"chargers,charger=c1 wanted_kw={kw}"
                depot.http.post(f"{depot.url}/write", content=line).raise_for_status()

        def limited_to(kw):
            eventually(
                lambda: all(h.received and h.received[-1].json["value"] == kw for h in hooks)
            )

        for depot, hook in zip(depots, hooks, strict=True):
            folder = shutil.copytree(DOCS.parent / "examples", tmp_path / depot.name / "examples")
            limit = folder / "power/limit.yml"
            limit.write_text(limit.read_text().replace("http://127.0.0.1:9000/limit", hook.url))
            (setting_up,) = (
                one for one in examples("examples.md", "sh", depot.url) if "cap" in one
            )
            assert "detail" not in shell(setting_up, folder)
        ask(150, 150, 150)
        agree(depots, "demand", [150, 150, 150])
        limited_to(100)
        ask(200, 30, 20)
        limited_to(300)
        ask(200, 30, 90)
        limited_to(100)
        ask(200, 30, 20)
        limited_to(300)
        for wire in wires:
            wire.cut()
        limited_to(100)
        for wire in wires:
            wire.mend()
        limited_to(300)
