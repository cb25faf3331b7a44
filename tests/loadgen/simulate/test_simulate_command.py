import gzip
import json
from typing import get_args

import pytest
from click.testing import CliRunner

from narrows.cli import main
from narrows.model.replication import Strategy
from narrows_loadgen.simulate import plant_reads, plots, strategies_bench, trace

HEADER = "time,stream,partition,partition_bytes,result_bytes\n"
TRACE = HEADER + "1,a,07,10,2.5\n2,a,07,10,9\n3,a,7,10,4\n4,b,07,10,4\n61,a,07,10,3\n"


@pytest.fixture
def run(tmp_path):
    def run(content, *flags, name="trace.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        arguments = ["simulate", "replication", "--trace", str(path), *map(str, flags)]
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    return run


@pytest.fixture
def totals(run):
    def totals(content, *flags, **options):
        result = run(content, "--json", *flags, **options)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)["bytes"]

    return totals


@pytest.mark.parametrize(
    ("results", "cost", "ski_rental", "optimal"),
    [([0.1, 1], 0.1, 0.2, 0.1), ([1, 1], 1, 2, 1), ([0.3] * 5, 1, 1.9, 1)],
)
def test_known_totals(totals, results, cost, ski_rental, optimal):
    found = totals(HEADER + "".join(f"{t},s,p,{cost},{r}\n" for t, r in enumerate(results)))
    assert list(found) == [*get_args(Strategy), "optimal", "optimal-threshold"]
    assert found["ski-rental"] == found["learned"] == found["classifier"] == ski_rental
    assert found["optimal"] == found["optimal-threshold"] == found["replicate-all"] == optimal


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], (22.5, 30, 20.5, 20.5, 18)),
        (["--window", 60], (22.5, 40, 23.5, 23.5, 21)),
        (["--window", 2], (22.5, 50, 22.5, 23.5, 22.5)),
        (["--window", 60, "--warm-up", 1], (3, 10, 3, 3, 3)),
        (["--cost-factor", 0.5], (22.5, 15, 15.5, 17.5, 13)),
        (["--threshold", 0.2], (22.5, 30, 20.5, 30, 18)),
    ],
)
def test_flags(totals, flags, expected):
    found = totals(TRACE, *flags)
    names = "ship-only", "replicate-all", "ski-rental", "threshold", "optimal"
    assert tuple(found[name] for name in names) == expected


def test_a_fractional_window_ends_where_its_decimals_say(totals):
    assert totals(HEADER + "0.2,s,p,1,1\n0.3,s,p,1,1\n", "--window", 0.1)["optimal"] == 2


def test_a_trace_of_nothing_but_empty_results_costs_only_replicate_all(run, totals):
    content = HEADER + "0,s,p,5,0\n"
    assert {name: n for name, n in totals(content).items() if n} == {"replicate-all": 5}
    assert run(content).exit_code == 0


ROWS = [line.split(",") for line in TRACE.splitlines()]
SAVED = {
    "semicolons": TRACE.replace(",", ";").replace(".", ","),
    "tabs": TRACE.replace(",", "\t"),
    "windows": "\ufeff" + TRACE.replace("\n", "\r\n"),
    "capitals": TRACE.upper().replace("2,A,", "2,a,"),
    "title": "Reads at plant 7\n\n" + TRACE.replace("\n3", "\n,,,,\n\n3"),
    "other columns": "".join(",".join(["note", *reversed(row)]) + "\n" for row in ROWS[:1])
    + "".join(",".join(["x", *reversed(row)]) + "\n" for row in ROWS[1:]),
    "unsorted": HEADER + "".join(",".join(row) + "\n" for row in reversed(ROWS[1:])),
    "no last line end": TRACE.rstrip(),
    "gzip": gzip.compress(TRACE.encode(), mtime=0),
    "rfc 3339": HEADER
    + "".join(
        f"2025-01-01T01:{int(time) // 60:02}:{int(time) % 60:02}.5+01:00,{','.join(rest)}\n"
        for time, *rest in ROWS[1:]
    ),
}


@pytest.mark.parametrize("way", SAVED)
def test_the_way_a_file_is_saved_changes_nothing(totals, way):
    assert totals(SAVED[way], "--window", 60) == totals(TRACE, "--window", 60)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Reads\ntime,stream,partition,size\n1,a,p,5\n", "Line 2: the header lacks 'partition_b"),
        (TRACE + "\n70,a,p,10,-1\n", "Line 8, column 'result_bytes': '-1' is negative"),
        (TRACE + "70,a,p,-0.5,1\n", "Line 7, column 'partition_bytes': '-0.5' is negative"),
        (TRACE + "70,a,p,ten,1\n", "Line 7, column 'partition_bytes': 'ten' is not a number"),
        (TRACE + "70,a,p,10,\n", "Line 7, column 'result_bytes': an empty value is not a size"),
        (TRACE + "70,a,p,10,NaN\n", "Line 7, column 'result_bytes': 'NaN' is not a size"),
        (TRACE + "70,a,p,inf,1\n", "Line 7, column 'partition_bytes': 'inf' is not a size"),
        (TRACE + "70,a,,10,1\n", "Line 7, column 'partition': an empty value names no partition"),
        (TRACE + "70,a,p,10\n", "Line 7, column 'result_bytes': the line ends"),
        (TRACE + "\x1b[2J,a,p,10,1\n", r"Line 7, column 'time': '\x1b[2J' is not a time"),
        (HEADER.replace(",", ";") + "1;a;p;1.000;5\n", "Line 2, column 'partition_bytes': '1.000'"),
        (HEADER, "no reads"),
        ("", "empty"),
        (gzip.compress(TRACE.encode(), mtime=0)[:-9], "gzip"),
    ],
)
def test_a_bad_trace_is_refused_with_its_line(run, content, message):
    result = run(content, "--json")
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr
    assert " --" not in result.stderr


def test_another_encoding_is_read_once_it_is_named(run, totals):
    assert "--encoding" in run(TRACE.encode("utf-16")).stderr
    assert totals(TRACE.encode("utf-16"), "--encoding", "utf-16") == totals(TRACE)


@pytest.mark.parametrize(
    "flags",
    [
        ["--window", 0],
        ["--window", "nan"],
        ["--cost-factor", -1],
        ["--cost-factor", "inf"],
        ["--encoding", "hex"],
        ["--warm-up", 1],
    ],
)
def test_a_bad_flag_is_named(run, flags):
    result = run(TRACE, *flags)
    assert result.exit_code
    assert flags[0] in result.stderr


@pytest.mark.parametrize("limit", ["MAX_READS", "MAX_TEXT_BYTES", "MAX_WINDOWS"])
def test_a_trace_past_a_limit_is_refused(run, monkeypatch, limit):
    monkeypatch.setattr(trace, limit, 4)
    assert "past the limit" in run(TRACE, "--window", 1).stderr


def test_the_table_ranks_the_strategies_and_says_which_fell_back(run):
    lines = run(TRACE, "--window", 60).stdout.splitlines()
    rows = [line.split() for line in lines if "█" in line]
    assert rows[0] == ["optimal", "21.000", "1.00", "█" * 19]
    assert rows[-1] == ["replicate-all", "40.000", "1.90", "█" * 36]
    assert any(line.startswith("hybrid fell back to ski-rental in 1 window, ") for line in lines)
    report = json.loads(run(TRACE, "--window", 60, "--json").stdout)
    assert list(report["fallbacks"]) == ["classifier", "hybrid"]


def test_a_plot_is_saved_or_the_reason_given(run, tmp_path, monkeypatch):
    for name, start in ("plot.png", b"\x89PNG"), ("plot.SVG", b"<?xml"):
        assert run(TRACE, "--plot", tmp_path / name).exit_code == 0
        assert (tmp_path / name).read_bytes().startswith(start)
    assert "optimal-threshold" in (tmp_path / "plot.SVG").read_text()
    assert ".png or .svg" in run(TRACE, "--plot", tmp_path / "plot.txt").stderr
    assert "cannot be written" in run(TRACE, "--plot", tmp_path / "absent" / "plot.svg").stderr
    monkeypatch.setattr(plots, "find_spec", lambda name: None)
    assert "narrows[plots]" in run(TRACE, "--plot", tmp_path / "plot.png").stderr


def test_the_benchmark_reports_every_strategy(monkeypatch):
    monkeypatch.setattr(plant_reads, "_DAYS", 2)
    monkeypatch.setattr(strategies_bench, "COST_FACTORS", [0.5])
    lines = CliRunner().invoke(strategies_bench.command, ["--seeds", "1"]).stdout.splitlines()
    ratios = dict(line.split() for line in lines[1:13])
    assert list(ratios) == [*get_args(Strategy), "optimal-threshold"]
    assert all(float(ratio) >= 1 for ratio in ratios.values())
