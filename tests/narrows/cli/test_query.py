from click.testing import CliRunner

from narrows.cli import main
from narrows.client import Client
from narrows.model.errors import Unavailable


def test_the_remedy_for_a_missing_site_is_the_flag(monkeypatch):
    def refuse(*_, **__):
        raise Unavailable("Try again later, or set allow_partial.", missing_sites=["a"])

    monkeypatch.setattr(Client, "_request", refuse)
    result = CliRunner().invoke(main, ["query", "SELECT 1"])
    assert result.exit_code == 1
    assert "or give --allow-partial." in result.output
