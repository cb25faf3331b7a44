import os
from pathlib import Path

import pytest

from narrows.model.errors import BadInput
from narrows.runtime.settings_sources import load_settings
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
        ("parnet: http://cloud", r"no setting parnet .* Did you mean parent\?"),
        ("max_streams: 1\nmax-streams: 2", "max_streams is given twice"),
        ("max_streams: 1\nmax_streams: 2", "max_streams is given twice"),
        ("token_file: /absent", r"token_file \(in .*site.yaml\) is wrong: Cannot read /absent"),
        ("kafka_brokers: [kafka]", r"kafka_brokers \(in .*site.yaml\) is wrong: .*HOST:PORT"),
        ("kafka_username: me", "kafka_username and kafka_password go together"),
        ("redis_url: http://redis", r"redis_url \(in .*site.yaml\) is wrong"),
        ("tls_ca: /absent", r"tls_ca \(in .*site.yaml\) is wrong: Path does not point"),
        (f"tls_ca: {__file__}", r"tls_ca \(in .*site.yaml\) is wrong: Cannot read the CA"),
        (f"tls_cert: {__file__}", "tls_cert and tls_key go together"),
        (f"tls_cert: {__file__}\ntls_key: {__file__}", r"tls_cert \(in .*\) is wrong: Cannot use"),
        ("? [a]\n: b", "Line 1 of"),
        ("- a", "key: value"),
        ("a: [", "Cannot read"),
        ("redis_url: redis://host/0?foo=1", "no options after it"),
        ("redis_url: redis://host/abc", "NUMBER"),
        ("listen: http://127.0.0.1:8420", "no scheme"),
        ("kafka_brokers: a:9092 b:9092", "no spaces"),
        (f"tls_ca_file: {__file__}", "Cannot read the CA"),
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
    assert "query_workers (in the environment, as NARROWS_QUERY_WORKERS)" in raised.value.detail


@pytest.mark.parametrize("listen", ["0.0.0.0:1", "[::]:1", "plant.example:1"])
def test_off_loopback_a_token_is_required(listen):
    for token, complaint in ((None, "needs a token"), ("", "token is printable text")):
        with pytest.raises(BadInput, match=complaint):
            load_settings(NEEDED | {"listen": listen, "token": token})
    assert load_settings(NEEDED | {"listen": listen, "token": "t"}).address[1] == 1


@pytest.mark.parametrize("listen", ["127.0.0.2:1", "[::1]:1", "localhost:1"])
def test_on_loopback_no_token_is_needed(listen):
    assert load_settings(NEEDED | {"listen": listen}).token is None


def test_any_setting_can_come_from_a_file_of_its_own(tmp_path, monkeypatch):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfs3cret\r\n")
    monkeypatch.setenv("NARROWS_TOKEN_FILE", str(tmp_path / "token"))
    assert load_settings(NEEDED).token.get_secret_value() == "s3cret"
    monkeypatch.setenv("NARROWS_TOKEN", "other")
    with pytest.raises(BadInput, match="token is given twice"):
        load_settings(NEEDED)
    monkeypatch.delenv("NARROWS_TOKEN")
    (tmp_path / "token").write_text("\n")
    with pytest.raises(BadInput, match=r"NARROWS_TOKEN_FILE.* is empty"):
        load_settings(NEEDED)


@pytest.mark.parametrize("value", ["@S3cret", "*S3cret", '"S3cret', "&S3cret", "S3cret: x"])
@pytest.mark.parametrize("line", ["token: {}", "site: a\ntoken:{}\ndata: b", "token:{}"])
def test_a_secret_that_yaml_cannot_read_is_refused_and_not_shown(tmp_path, line, value):
    (tmp_path / "site.yaml").write_text(line.format(value))
    with pytest.raises(BadInput) as raised:
        load_settings(NEEDED, tmp_path / "site.yaml")
    assert "s3cret" not in raised.value.detail.lower()


def test_values_are_taken_as_typed(tmp_path):
    (tmp_path / "site.yaml").write_text("site: 2024-13-45\ntoken: 012345\nparent:\nsalvage: yes")
    settings = load_settings({"data": "d"}, tmp_path / "site.yaml")
    assert (settings.site, settings.token.get_secret_value()) == ("2024-13-45", "012345")
    assert (settings.parent, settings.salvage) == (None, True)


def test_a_misspelt_variable_is_refused_and_other_programs_are_left_alone(monkeypatch):
    for name in ("URL", "CONFIG", "QUERY_TOKEN", "PORT", "DATASTORE_PORT", "SERVICE_HOST"):
        monkeypatch.setenv(f"NARROWS_{name}", "x")
    assert load_settings(NEEDED).site == "plant"
    monkeypatch.setenv("NARROWS_TOKN", "x")
    with pytest.raises(BadInput, match=r"NARROWS_TOKN.* Did you mean token"):
        load_settings(NEEDED)


def test_the_settings_page_is_current():
    page = (Path(__file__).parents[3] / "docs" / "settings.md").read_text()
    assert page == with_current_table(page), (
        "Run: python -m narrows.runtime.settings_table docs/settings.md"
    )
