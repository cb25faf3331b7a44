import json
import math

from click.testing import CliRunner

from narrows.cli import main
from narrows_loadgen.bench.shedding import cli
from narrows_loadgen.bench.shedding.figures import Summary, summary
from narrows_loadgen.bench.shedding.word_count import Phases, Trace

PHASES = Phases(1, 4, 3)
TRACE = Trace(
    output=[800, 100, 0, 600, 700, 800, 800, 800],
    latency_s=[9, 2, math.nan, 1, 1, 9, 9, 9],
    queued_s=[0] * 8,
    dropped=[0, 0, 100, 200, 100, 100, 50, 0],
    wasted_s=[5, 0, 1, 0.5, 0, 5, 0, 0],
    planned=[{}, {}, {"a": 0.9}, {"a": 0.52}, {"a": 0.5}, {"a": 0.5}, {}, {}],
)


def test_a_summary_is_of_the_time_under_the_bottleneck(capsys):
    assert summary(TRACE, PHASES) == Summary(350, 1.071, 100, 1.5, 3, 2)
    cli._show("map", {"local": TRACE}, PHASES)
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["local", "350", "1.071", "100", "1.5", "3", "2"] in lines
    assert ["local", "█▂▁▇████"] in lines


def test_a_live_scenario_is_recorded_and_plotted(tmp_path):
    flags = "--seconds", "12", "--scenario", "sink", "--policy", "two-pass", "--json"
    run = CliRunner().invoke(main, ["bench", "shedding", *flags, "--plot", tmp_path / "it.svg"])
    assert run.exit_code == 0, run.output
    seconds = json.loads(run.stdout)["scenarios"]["sink"]["two-pass"]["seconds"]
    assert {len(values) for values in seconds.values()} == {20}
    assert min(sum(seconds["output"]), sum(seconds["dropped"])) > 0
    assert sum(seconds["output"]) + sum(seconds["dropped"]) <= 20 * 800
    assert "Longest queue" in (tmp_path / "it.svg").read_text()
