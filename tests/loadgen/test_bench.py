import json
import subprocess
import sys

from click.testing import CliRunner

from narrows.cli import main
from narrows_loadgen.bench.usage import Usage


def test_usage_includes_a_child_that_has_ended():
    child = "import time; held = b'x' * 10**8\nwhile time.process_time() < 0.5: pass"
    parent = (
        "import subprocess, sys; input(); "
        f"subprocess.run([sys.executable, '-c', {child!r}]); print(flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with (
        subprocess.Popen([sys.executable, "-c", parent], **pipes) as server,
        Usage(server.pid) as usage,
    ):
        server.stdin.write(b"\n")
        server.stdout.readline()
    assert usage.cpu_s > 0.45
    assert usage.peak_bytes > 10**8


def test_the_topk_benchmark_checks_each_way_and_counts_its_bytes():
    run = CliRunner().invoke(main, ["bench", "topk", "--sites", "2", "--keys", "5000", "--json"])
    assert run.exit_code == 0, run.output
    costs = json.loads(run.stdout)["costs"]
    assert [cost["rounds"] for cost in costs.values()] == [2, 3, 1, 2]
    assert 10 * costs["certified"]["socket_bytes"] < costs["naive"]["link_bytes"]
    assert all(cost["link_bytes"] <= cost["socket_bytes"] for cost in costs.values())


def test_the_year_benchmark_fills_its_quota_and_checks_each_day():
    sizes = ["--days", "40", "--machines", "20", "--step", "60", "--quota", "16"]
    run = CliRunner().invoke(main, ["bench", "year", *sizes, "--json"])
    assert run.exit_code == 0, run.output
    found = json.loads(run.stdout)
    assert found["rows"] == 40 * 20 * 1440
    assert [level["resolution_s"] for level in found["levels"]][:2] == [None, 3600]


def test_the_placement_benchmark_times_a_replacement_and_a_loss():
    flags = "--only", "pauses", "--rounds", "1", "--json"
    run = CliRunner().invoke(main, ["bench", "placement", *flags], catch_exceptions=False)
    pauses = json.loads(run.stdout)["pauses"]
    assert len(pauses["replacing_s"]) == len(pauses["after_loss_s"]) == 1
    assert min(pauses["usual_s"], *pauses["replacing_s"]) > 0
