import os
from pathlib import Path

import pytest

from narrows.model.errors import BadInput
from narrows.runtime.settings import load_settings
from narrows.runtime.settings_table import with_current_table

NEEDED = {"site": "plant", "data": "data"}


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith("NARROWS_")]:
        monkeypatch.delenv(name)


def test_flags_beat_variables_which_beat_the_file(tmp_path, monkeypatch):
    config = tmp_path / "site.yaml"
    config.write_text("site: file\ndata: file\nmax-streams: 7\nmax_body_bytes: 2MiB\n")
    monkeypatch.setenv("NARROWS_SITE", "variable")
    monkeypatch.setenv("NARROWS_DATA", "variable")
    monkeypatch.setenv("NARROWS_SERVICES", "broker, manager")
    settings = load_settings({"site": "flag", "data": None}, config)
    assert (settings.site, settings.data, settings.max_streams) == ("flag", Path("variable"), 7)
    assert (settings.max_body_bytes, settings.services) == (2 * 2**20, ["broker", "manager"])


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("max_streams: many", r"max_streams \(in .*site.yaml\) is wrong"),
        ("colour: red", r"no setting colour \(in .*site.yaml\)"),
        ("listen: 8420", "HOST:PORT"),
        ("parent: cloud:8420", "parent"),
        ("- a", "key: value"),
        ("a: [", "Cannot read"),
        ("site: 2024-13-45", "Cannot read"),
    ],
)
def test_a_wrong_file_is_refused_by_key(tmp_path, content, complaint):
    (tmp_path / "site.yaml").write_text(content)
    with pytest.raises(BadInput, match=complaint):
        load_settings(NEEDED, tmp_path / "site.yaml")


def test_every_fault_is_named_with_its_origin(monkeypatch):
    monkeypatch.setenv("NARROWS_QUERY_WORKERS", "0")
    with pytest.raises(BadInput) as raised:
        load_settings({"site": " "})
    assert "site (on the command line) is wrong" in raised.value.detail
    assert "data is missing. Give it with --data" in raised.value.detail
    assert "query_workers (in the environment)" in raised.value.detail


@pytest.mark.parametrize("listen", ["0.0.0.0:1", "[::]:1", "plant.example:1"])
def test_off_loopback_a_token_is_required(listen):
    for token in (None, ""):
        with pytest.raises(BadInput, match="needs a token"):
            load_settings(NEEDED | {"listen": listen, "token": token})
    assert load_settings(NEEDED | {"listen": listen, "token": "t"}).address[1] == 1


@pytest.mark.parametrize("listen", ["127.0.0.2:1", "[::1]:1", "localhost:1"])
def test_on_loopback_no_token_is_needed(listen):
    assert load_settings(NEEDED | {"listen": listen}).token is None


def test_the_settings_page_is_current():
    page = (Path(__file__).parents[3] / "docs" / "settings.md").read_text()
    assert page == with_current_table(page), (
        "Run: python -m narrows.runtime.settings_table docs/settings.md"
    )
