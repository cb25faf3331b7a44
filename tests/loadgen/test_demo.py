import json
import os
import shlex
import signal
import subprocess
from urllib.parse import urljoin

import httpx
import psutil
import pyarrow as pa
import pytest
from click.testing import CliRunner

from narrows.cli import main
from narrows.model.errors import BadInput, TooLarge
from narrows_loadgen.demo import cli, replay
from narrows_loadgen.demo.afterwards import unused_name
from narrows_loadgen.demo.oracle import difference
from narrows_loadgen.demo.replay import replayed_workload
from narrows_loadgen.fleet import Site
from narrows_loadgen.processes import wait_until
from tests.loadgen.leftovers import assert_all_end
from tests.support.installing import ROOT, install, packages_of
from tests.support.live import eventually


def report_of(*options):
    run = CliRunner().invoke(main, ["demo", "--json", *map(str, options)])
    assert run.exit_code == 0, run.output
    return json.loads(run.stdout)


def assert_right_and_metered(report):
    for outcome in report["strategies"].values():
        assert outcome["answers"] > report["rounds"]
        assert outcome["wrong_answers"] == []
        assert outcome["meter_bytes"] == pytest.approx(outcome["socket_bytes"], rel=0.05)
    assert report["strategies"]["ship-only"]["replicated_rows"] == {}
    assert sum(report["strategies"]["replicate-all"]["replicated_rows"].values()) == report["rows"]


def test_the_default_carries_the_fewest_bytes():
    report = report_of()
    assert_right_and_metered(report)
    assert len(report["streams"]) == 10
    carried = {name: outcome["socket_bytes"] for name, outcome in report["strategies"].items()}
    assert 10 * carried["learned"] <= report["forwarding_bytes"]
    assert carried["learned"] < min(carried["ship-only"], carried["replicate-all"])
    copied = report["strategies"]["learned"]["replicated_rows"]
    assert list(copied) == [report["analysed_stream"]]


def test_replay_of_skab(public_data):
    report = report_of("--replay", public_data / "sensors/skab")
    assert_right_and_metered(report)
    assert (report["rows"], report["skipped_files"]) == (46_806, [])


@pytest.fixture
def files(tmp_path):
    def rows(count, cells):
        return "".join(f"2024-05-01 08:00:{n:02},{cells(n)}\n" for n in range(count))

    contents = {
        "east/1.csv": "time,flow rate,File\n" + rows(20, lambda n: f"{n},a"),
        "east/it's.csv": "time,flow rate,File\n" + rows(30, lambda n: f"{n / 4},b"),
        "east/3.csv": "time,event\n" + rows(2, lambda n: "stop"),
        "west/east/1.csv": "time,level\n" + rows(9, lambda n: n % 3 or ""),
        "west/east/2.csv": "time,level\n" + rows(1, lambda n: 7),
        "agents.lp": "".join(
            f"{line} 1714550400000000001\n"
            for line in ("cpu,host=a use=1", "cpu,host=a use=2", 'log,host=a text="x"')
        ),
        "notes.txt": "Ask the night shift about the pump.\n",
        ".git/config": "[core]\n",
    }
    for name, content in contents.items():
        path = tmp_path / "files" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    return tmp_path / "files"


def test_files_become_streams_by_folder_and_columns(files):
    workload = replayed_workload(files)
    rows, plants = {}, set()
    for write in workload.writes():
        rows[write.stream] = rows.get(write.stream, 0) + write.table.num_rows
        plants.add(write.plant)
    assert rows == {"east": 50, "east_2": 10, "3": 2, "cpu": 2, "log": 1}
    assert len(plants) == 3
    assert (workload.analysed, workload.watched) == ("east", "east_2")
    assert [reason.split(":")[0] for reason in workload.skipped] == ["notes.txt"]


def test_a_folder_without_readable_files(tmp_path):
    (tmp_path / "notes.txt").write_text("No readings here.\n")
    with pytest.raises(BadInput, match=r"(?s)no file with rows.*notes\.txt"):
        replayed_workload(tmp_path)


def test_too_much_to_replay(files, monkeypatch):
    monkeypatch.setattr(replay, "MAX_CELLS", 100)
    with pytest.raises(TooLarge, match="up to 100 cells"):
        replayed_workload(files)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    return install(tmp_path_factory.mktemp("installed"))


def test_the_demo_is_of_a_whole_wheel_with_no_checkout_or_extra_in_sight(installed):
    def files_in(*packages):
        paths = (path.relative_to(top.parent) for top in packages for path in top.rglob("*.*"))
        return {path for path in paths if path.suffix != ".pyc" and not path.name.startswith(".")}

    packages = packages_of(installed)
    sources = [top for root in ("shared", "services", "loadgen") for top in (ROOT / root).iterdir()]
    assert files_in(*(packages / top.name for top in sources)) == files_in(*sources)
    assert list(packages.glob("*.pth")) == []
    plot = [installed / "bin/narrows", "simulate", "gossip", "--plot", "gossip.png"]
    refused = subprocess.run(plot, cwd=installed, capture_output=True, text=True)
    assert refused.stderr == "Error: A plot file needs matplotlib: pip install 'narrows[plots]'\n"


@pytest.fixture
def demo(installed, tmp_path, files):
    """Starts the installed wheel's replay, whose temporary files go to tmp_path / "scratch"."""
    (tmp_path / "scratch").mkdir()
    env = os.environ | {"TMPDIR": str(tmp_path / "scratch"), "PYTHONPATH": ""}
    command = [installed / "bin/narrows", "demo", "--replay", files, "--keep"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, env=env, **pipes) as process:
        yield process
        process.kill()


def read_until(stream, words):
    for line in stream:
        if words in line:
            return line
    pytest.fail(f"The demo ended without saying {words!r}.")


def end(demo, number, tmp_path):
    """Signals the demo, and checks that it leaves nothing behind."""
    started = psutil.Process(demo.pid).children(recursive=True)
    demo.send_signal(number)
    output, _ = demo.communicate()
    assert_all_end(started)
    assert list((tmp_path / "scratch").iterdir()) == []
    return output


def test_keep_leaves_sites_to_try_until_interrupted(demo, tmp_path):
    assert "notes.txt" in read_until(demo.stderr, "Left out")
    suggested = shlex.split(read_until(demo.stderr, " query "))
    tried = subprocess.run(suggested, capture_output=True, text=True)
    assert "plant-" in tried.stdout, tried.stderr

    console = read_until(demo.stderr, "The console is at").split()[-1]
    with httpx.Client(base_url=urljoin(console, "/v1/"), trust_env=False, timeout=90) as http:
        assert "<title>narrows" in http.get(console).text

        def fans_have_sped_up():
            sql = {"sql": "SELECT max(fan) FROM ovens WHERE _site = 'cloud'"}
            return http.post("query", json=sql).json()["rows"][0][0] > 20

        def rows_delivered():
            outputs = http.get("pipelines/oven-watch").json()["status"].get("outputs")
            return outputs and outputs["peaks"]["sinks"]["stream"]["rows"]

        eventually(fans_have_sped_up)
        eventually(rows_delivered)
        eventually(lambda: "plant-c" in http.get("firings").text)
        assert all(one["budget"]["periods"] for one in http.get("sites").json()["sites"])
    assert "63 of 63 answers equal" in end(demo, signal.SIGINT, tmp_path)
    assert demo.returncode == 0


def test_the_ovens_keep_out_of_a_replays_streams():
    assert unused_name(["pumps"]) == "ovens"
    assert unused_name(["Ovens_peaks", "demo_ovens"]) == "demo_demo_ovens"


def test_sigterm_in_mid_run_leaves_nothing(demo, tmp_path):
    scratch = tmp_path / "scratch"
    wait_until(lambda: len(list(scratch.rglob("site.log"))) == 4, 60, lambda: "No sites started.")
    assert end(demo, signal.SIGTERM, tmp_path) == ""
    assert demo.returncode == 1


def test_a_wrong_answer_fails_the_demo(files, monkeypatch):
    honest = Site.query_table
    monkeypatch.setattr(Site, "query_table", lambda *args: honest(*args).slice(1))
    monkeypatch.setattr(cli, "_STRATEGIES", ["learned"])
    run = CliRunner().invoke(main, ["demo", "--replay", str(files)])
    assert run.exit_code == 1
    assert "0 of 21 answers equal" in run.stdout
    assert "differ from DuckDB's" in run.stderr


@pytest.mark.parametrize(
    ("columns", "fault"),
    [
        ({"v": [None, float("nan"), 1 + 1e-12], "k": ["c", "b", "a"]}, None),
        ({"k": ["a", "b", "c"], "v": [1.0001, float("nan"), None]}, "values of v"),
        ({"k": ["a", "b", "c"], "v": [1.0, None, float("nan")]}, "values of v"),
        ({"k": ["a", "b", "d"], "v": [1.0, float("nan"), None]}, "values of k"),
        ({"k": ["a", "b", "c"], "v": [1, 2, None]}, "v is int64"),
        ({"k": ["a"], "v": [1.0]}, "1 rows"),
        ({"k": ["a", "b", "c"]}, "columns"),
    ],
)
def test_answers_may_differ_only_in_order_and_rounding(columns, fault):
    expected = pa.table({"k": ["a", "b", "c"], "v": [1.0, float("nan"), None]})
    found = difference(expected, pa.table(columns))
    assert found is None if fault is None else fault in found
