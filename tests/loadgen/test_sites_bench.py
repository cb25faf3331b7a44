import json

import pytest
from click.testing import CliRunner

from narrows.cli import main
from narrows.model.errors import NarrowsError
from narrows_loadgen.bench.fan_in.cli import table
from narrows_loadgen.bench.fan_in.meter import Cost
from narrows_loadgen.bench.fan_in.run import Figures
from narrows_loadgen.bench.fan_in.workload import BY_SITE, Oracle, check


def test_the_benchmark_of_sites_takes_every_step():
    sizes = ["--sites", "2", "--rest", "0.1", "--repeats", "1"]
    run = CliRunner().invoke(main, ["bench", "sites", *sizes, "--json"])
    assert run.exit_code == 0, run.output
    (figures,) = json.loads(run.stdout)["runs"]
    carried = {name: cost["bytes"] for name, cost in figures["steps"].items()}
    assert 0 < carried["An aggregate of one `_site`"] < carried["An aggregate over all, first"]
    assert carried["`allow_partial`, with a tenth down"] > 0
    assert figures["levels"]["Memory at rest, MB"] > 10


def test_an_answer_that_lacks_a_site_or_a_row_fails_it():
    right = Oracle(["a", "b"]).answer(BY_SITE)
    for wrong in (right[:1], [right[0], ("b", 999, right[1][2])]):
        with pytest.raises(NarrowsError):
            check("It", wrong, right)


def test_its_table_has_the_growth_of_each_figure():
    runs = [Figures(n, 0, {"Ask": Cost(3 * n, 7 * n)}, {"MB": 100 + n}) for n in (20, 200)]
    assert list(table(runs))[2:] == [
        ["MB", "120", "300", "2.5", "", "", "", ""],
        ["Ask", "60", "600", "10.0", "140", "1,400", "", ""],
    ]
