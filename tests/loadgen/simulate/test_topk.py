"""`narrows simulate topk`, and the claims that the docs make with it."""

import gzip
import json

import pyarrow as pa
import pytest

from narrows.algorithms.topk.depths import worst_case_depth
from narrows.model.topk import Opening
from narrows_loadgen.simulate.topk.cli import SPLITS
from narrows_loadgen.simulate.topk.comparison import compare
from narrows_loadgen.simulate.topk.network import simulate, true_top
from narrows_loadgen.simulate.topk.node_files import NodeFiles
from narrows_loadgen.simulate.topk.splits import KTH_TOTAL, PowerLaw
from tests.support.counting import count_centrally, rows_of
from tests.support.live import run


def simulated(*arguments):
    result = run("simulate", "topk", *arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)["cases"]


@pytest.mark.parametrize("split", SPLITS)
def test_a_split_keeps_every_total(split):
    lists = PowerLaw(split, 1.5, keys=300, nodes=7, k=10, fractions=True).lists(seed=1)
    totals = count_centrally(map(rows_of, lists.values()))
    expected = [KTH_TOTAL * (10 / rank) ** 1.5 for rank in range(1, 301)]
    assert [total for _, total in totals] == pytest.approx(expected)
    assert {len(key) for key, _ in totals} == {30}


@pytest.mark.parametrize("alpha", [1, 2])
@pytest.mark.parametrize(("split", "name"), [("hide-object", "2pa"), ("hide-difference", "1pa")])
def test_the_worst_case_depth_is_enough_and_the_usual_one_is_not(split, name, alpha):
    lists = PowerLaw(split, alpha, keys=2000, nodes=25, k=20).lists(seed=1)
    enough = worst_case_depth(2000, 20, alpha, one_phase=name == "1pa")
    outcomes = (simulate(lists, Opening(k=20, algorithm=name, depth=d)) for d in (enough, None))
    safe, usual = (outcome.rank_error(true_top(lists, 20)) for outcome in outcomes)
    assert (safe, usual > 0.1) == (0, True)


@pytest.mark.parametrize("split", ["uniform", "exponential", "pareto"])
@pytest.mark.parametrize(("form", "most"), [("path", 0.65), ("uuid", 0.40)])
def test_certified_takes_two_rounds_and_a_share_of_tputs_bytes(split, form, most):
    for alpha in (1, 3):
        lists = PowerLaw(split, alpha, keys=3000, key_form=form).lists(seed=1)
        found = compare([lists], ["certified", "tput"], 100)
        assert (found["certified"].rounds, found["certified"].rank_error) == (2, 0)
        assert found["certified"].bytes <= most * found["tput"].bytes


def test_an_error_budget_is_kept_where_the_usual_depth_misses_it():
    runs = [PowerLaw("pareto", keys=4000, nodes=10).lists(seed) for seed in range(4)]
    usual, kept = (compare(runs, ["1pa"], 100, error_budget=b)["1pa"] for b in (None, 0.1))
    assert kept.rank_error < 0.1 < usual.rank_error
    assert kept.items < 0.7 * 4000 * 10


def test_names_by_state(public_data):
    lists = NodeFiles(("4",), "5").lists(public_data / "top-k")
    assert len(lists) == 51
    assert rows_of(simulate(lists, Opening(k=5)).ranking.rows) == [
        ("Michael", 764_135),
        ("Jacob", 633_309),
        ("Matthew", 615_392),
        ("Joshua", 602_984),
        ("Christopher", 602_967),
    ]
    names = set(pa.concat_tables(lists.values())["k0"].to_pylist())
    assert (len(names), {"True", "Infinity", "Na"} <= names) == (21_724, True)
    found = compare([lists], ["certified", "tput", "2pa"], 100)
    assert found["certified"].bytes <= 0.75 * found["tput"].bytes
    assert found["2pa"].items / found["tput"].items == pytest.approx(0.75, abs=0.03)


def test_the_table_and_the_plot(tmp_path):
    small = "--keys", 500, "--nodes", 4, "-k", 5, "--split", "Pareto", "--alpha", 1, "--alpha", 2
    shown = run("simulate", "topk", *small, "--plot", plot := tmp_path / "plot.svg")
    lines = [line.split() for line in shown.stdout.splitlines() if line.startswith("certified")]
    for line, case in zip(lines, simulated(*small), strict=True):
        figures = case["algorithms"]["certified"]
        assert line[1] == f"{figures['bytes']:,.0f}"
        assert line[4:7] == [f"{figures['rounds']:g}", "0.000", "100%"]
    assert all(words in plot.read_text() for words in ("Rounds", "rank error", "alpha 2"))


CLEAN = "code,count\nE1,1200\n007,5\nE1,3\nNA,40\n"
SAVED = {
    "no-header.csv": "E1,1200\n007,5\nE1,3\nNA,40",
    "semicolons.csv": "\ufeffFaults of March\r\n\r\nCode;Count\r\n"
    "E1;1200\r\n;\r\n007;5\r\nE1;3\r\nNA;40\r\n",
    "tabs.txt": "code\tcount\nE1\t1200\n\n 007\t5\nE1\t3\nNA\t40\n",
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
}


def folder_with(tmp_path, files):
    for name, content in files.items():
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path


def test_files_as_people_save_them_give_the_same_list(tmp_path):
    others = {".DS_Store": b"\0\1", "empty.csv": "", "header.csv": "code,count\n"}
    lists = NodeFiles().lists(folder_with(tmp_path, SAVED | others))
    for name in SAVED:
        assert rows_of(lists.pop(name)) == [("007", 5), ("E1", 1203), ("NA", 40)], name
    assert {name: len(rows) for name, rows in lists.items()} == {"empty.csv": 0, "header.csv": 0}


@pytest.mark.parametrize(("mark", "first"), [(".", ("x", 1200)), (",", ("y", 7))])
def test_a_doubtful_mark_is_settled_by_the_flag_that_the_refusal_names(tmp_path, mark, first):
    folder = folder_with(tmp_path, {"a.csv": 'k,n\nx,"1,200"\ny,7\n'})
    assert "Give --decimal" in run("simulate", "topk", "--folder", folder).stderr
    assert simulated("--folder", folder, "--decimal", mark)
    assert rows_of(true_top(NodeFiles(decimal=mark).lists(folder), 1)) == [first]


def test_a_row_of_totals_is_pointed_out(tmp_path):
    files = {"a.csv": CLEAN, "b.csv": CLEAN + "Summe,1248\n", "c.csv": "k,n\nx,5\ny,5\n"}
    shown = run("simulate", "topk", "--folder", folder_with(tmp_path, files), "--json")
    (warning,) = shown.stderr.splitlines()
    assert warning.startswith("Warning: b.csv: Line 6 has the sum of the scores above it")


def test_columns_are_chosen_by_name_and_rows_can_be_counted(tmp_path):
    files = {"a.csv": "Line,code,kWh\n1,x,2\n1,x,3\n", "b.csv": "kwh;CODE;line\n0,5;x;1\n-1;;2\n"}
    folder = folder_with(tmp_path, files)
    summed = NodeFiles(("line", "code"), "KWH").lists(folder)
    assert rows_of(true_top(summed, 5)) == [("1", "x", 5.5), ("2", None, -1)]
    assert rows_of(true_top(NodeFiles(("code",)).lists(folder), 5)) == [("x", 3), (None, 1)]


@pytest.mark.parametrize(
    ("files", "flags", "words"),
    [
        ({}, [], "has 0 files"),
        ({"a.csv": "k,n\n"}, [], "no rows"),
        ({"a.csv": "a,b,c\nx,y,1\n"}, [], "a.csv: It has the columns 'a', 'b', 'c'"),
        ({"a.csv": CLEAN}, ["--key", "fault"], "a.csv: It has no column 'fault'"),
        ({"a.csv": CLEAN}, ["--score", "count"], "--score needs --key"),
        ({"a.csv": CLEAN + "E2,many\n"}, [], "a.csv: Line 6"),
        ({"a.csv": b"k,n\n\xe9,1\n"}, [], "--encoding"),
        ({"a.csv": "count,code\n5,E1\n"}, [], "not the score, give --key and --score"),
        ({"a.json": "[]"}, [], "Save it as CSV"),
        ({"a.csv": CLEAN}, ["--nodes", 3], "--nodes does not go with --folder"),
        (None, ["--key", "a"], "--key needs --folder"),
        (None, ["--keys", 10**6], "past the limit"),
        (None, ["--alpha", "nan"], "not a number"),
        (None, ["-k", 10_001], "10000"),
    ],
)
def test_bad_input_is_refused_by_name(tmp_path, files, flags, words):
    folder = [] if files is None else ["--folder", folder_with(tmp_path, files)]
    result = run("simulate", "topk", *folder, *flags)
    assert (result.exit_code in (1, 2), words in result.stderr) == (True, True), result.output


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("shape", [(1, 1, 5, 0), (3, 2, 3, 10), (50, 3, 49, 10), (40, 9, 2, 0)])
def test_extreme_shapes_are_still_exact(split, shape):
    flags = zip(("--keys", "--nodes", "-k", "--alpha"), shape, strict=True)
    (case,) = simulated("--split", split, *(part for pair in flags for part in pair))
    assert case["algorithms"]["certified"]["exact"] == 1
    assert not shape[3] or case["algorithms"]["certified"]["rank_error"] == 0
