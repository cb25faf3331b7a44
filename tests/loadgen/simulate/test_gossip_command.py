import json

import pytest
from click.testing import CliRunner

from narrows.cli import main


def simulate(*flags):
    return CliRunner().invoke(main, ["simulate", "gossip", "--nodes", "60", *map(str, flags)])


def report(*flags):
    run = simulate("--json", *flags)
    assert run.exit_code == 0, run.output
    return json.loads(run.stdout)["strategies"]


def test_versions_are_exact_again_after_loss_and_churn():
    flags = "--loss", 0.2, "--churn", 0.1, "--churn-at", 10, "--period", 40, "--epochs", 55
    first, churn, change = report(*flags)["exploitation"]["findings"]
    assert [one["event"] for one in (first, churn, change)] == [
        "first values",
        "churn",
        "all change",
    ]
    assert max(first["exact_after"], change["exact_after"]) < 10 < churn["exact_after"] <= 25


def test_adaptive_strategies_fall_silent_and_random_choice_is_slower_and_does_not():
    strategies = [f"--strategy={one}" for one in ("exploitation", "update", "random")]
    found = report("--memberships", "bloom", "--epochs", 24, "--period", 12, *strategies)
    for one in (*found["exploitation"]["findings"], *found["update"]["findings"]):
        assert one["exact_after"] <= one["silent_after"] < 10
    assert all(one["exact_after"] is None for one in found["random"]["findings"])
    assert {one["messages"] for one in found["random"]["epochs"]} == {60 * 10 * 3}
    assert found["update"]["outcomes"]["exploitation"] == 60 * 59
    assert found["update"]["outcomes"]["update"] == 60 * 59


def test_a_new_phase_forgets_the_sites_that_have_left():
    flags = "--memberships", "bloom", "--epochs", 55, "--churn", 0.1, "--churn-at", 10
    assert 15 < report(*flags, "--loss", 0.2)["exploitation"]["findings"][1]["exact_after"] < 40


def test_it_shows_and_plots_asynchronous_changes(tmp_path):
    pytest.importorskip("matplotlib")
    run = simulate("--changes", "asynchronous", "--epochs", 20, "--plot", tmp_path / "it.svg")
    assert "60 nodes with versions, and asynchronous changes" in run.stdout
    assert "Accuracy of sum" in (tmp_path / "it.svg").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--loss", "nan"], "not a number"),
        (["--churn", 0.1, "--churn-at", 500], "Lower --churn-at"),
        (["--memberships", "bloom", "--bits", 20, "--nodes", 4000], "over 4 GiB"),
        (["--bits", 14], "for --memberships bloom"),
        (["--plot", "it.pdf"], "PNG or SVG"),
    ],
)
def test_what_cannot_be_run_is_refused(flags, message):
    run = simulate(*flags)
    assert run.exit_code
    assert message in run.output
