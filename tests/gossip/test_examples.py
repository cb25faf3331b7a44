"""The commands of the manual, run as they are written but for the ports."""

import shutil
import subprocess
from contextlib import ExitStack

import pytest

from narrows_loadgen.wire import Wire
from tests.gossip.peers import agree, start
from tests.support.hooks import Hook
from tests.support.live import eventually
from tests.support.manual import DOCS, examples

pytestmark = pytest.mark.skipif(not shutil.which("curl"), reason="curl is absent")


def shell(commands, folder):
    done = subprocess.run(["bash", "-ec", commands], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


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
