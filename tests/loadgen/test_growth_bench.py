"""Each axis at one small size. The measurements check their own answers."""

import json
from functools import partial

import pytest
from click.testing import CliRunner

from narrows.cli import main
from narrows.model.errors import NarrowsError
from narrows_datastore.storage.partition_list import BLOCK_FILES
from narrows_loadgen.bench.growth import partitions, probe, queries, rows
from narrows_loadgen.fleet import Fleet


@pytest.mark.parametrize(
    ("measure", "size"),
    [
        (rows.measure, 1000),
        (queries.at_once, 3),
        (queries.large_result, 1000),
        (partial(partitions.measure, rest_s=0, more=2), BLOCK_FILES + 5),
    ],
    ids=["rows", "queries", "result", "partitions"],
)
def test_an_axis_is_measured_with_right_answers(tmp_path, measure, size):
    with Fleet(tmp_path) as fleet:
        figures = list(measure(fleet, size))
    assert all(figure.value > 0 for figure in figures if figure.title.endswith((", ms", ", s")))
    assert {figure.grows for figure in figures} == {True, False}


def test_the_command_compares_a_size_with_ten_times_it():
    run = CliRunner().invoke(main, ["bench", "growth", "--only=series", "--scale=0.001", "--json"])
    assert run.exit_code == 0, run.output
    report = json.loads(run.stdout)["series"]
    assert report["sizes"] == [100, 1000]
    work = {figure["title"]: figure["work"] for figure in report["figures"]}
    assert (work["Counting the machines, ms"], work["One machine's rows, ms"]) == (10, 1)


@pytest.mark.parametrize("found", [[1.0], [1.0, 2.1], [[1.0, 2.0]]])
def test_a_wrong_answer_fails_it(found):
    with pytest.raises(NarrowsError, match="wrong answer"):
        probe.check("It", found, [1.0, 2.0])
