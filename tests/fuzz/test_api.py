import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SEEDS = int(os.environ.get("API_SEEDS", 0))
ISOLATED = ["unshare", "--net", "--map-root-user"]
NEED_A_CHILD = {"DELETE /v1/archives", "POST /v1/archives/send-back", "POST /v1/fleet/rotations"}
NEED_FLINK = {"POST /v1/pipelines/{name}/stop", "POST /v1/pipelines/{name}/resume"}


@pytest.mark.timeout(600 + 1200 * SEEDS)
def test_no_request_breaks_a_site(tmp_path):
    if not all(map(shutil.which, ("unshare", "ip"))):
        pytest.skip("a private network needs unshare and ip")
    if subprocess.run([*ISOLATED, "true"], capture_output=True).returncode:
        pytest.skip("this user may not make a network namespace")
    effort = [f"--seeds={SEEDS}", "--cases=12"] if SEEDS else ["--cases=1"]
    done = subprocess.run(
        [*ISOLATED, sys.executable, "-m", "tests.fuzz.api", tmp_path, *effort],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-4000:]
    (tmp_path / "report.json").write_text(done.stdout)
    report = json.loads(done.stdout)
    assert (report["faults"], report["tracebacks"]) == ({}, [])
    reached = {label for label, counts in report["statuses"].items() if min(counts) < "300"}
    assert set(report["operations"]) - reached <= NEED_A_CHILD | NEED_FLINK
