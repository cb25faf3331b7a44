import pytest

from narrows.cli.fleet_view import site_rows
from narrows.model.link import Site


@pytest.mark.parametrize(
    ("stopped", "words"),
    [
        (["replication"], "replication"),
        (["control", "query", "replication"], "control, query and replication"),
    ],
)
def test_what_is_held_back_reads_as_a_list(stopped, words):
    site = Site(name="a", parent="cloud", via="a", connected=False, stopped=stopped)
    assert f"down; {words} held back" in next(site_rows([site], []))
