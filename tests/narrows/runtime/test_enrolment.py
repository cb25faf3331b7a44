import pytest
from pydantic import SecretStr

from narrows.model.errors import BadInput, Conflict, NarrowsError
from narrows.model.joining import Code
from narrows.model.tokens import hashed
from narrows.runtime.enrolment import ENROLMENT_FILE, Enrolment
from narrows.runtime.folder import write_record
from narrows.runtime.link_secret import LinkSecret
from narrows.runtime.parent_settings import FROM_PARENT, laid_over
from narrows.runtime.settings import Settings
from narrows.runtime.settings_sources import load_settings

CODE = Code(url="https://cloud.example:8420", site="Søndre", secret="narrows_" + "0f" * 24)


def test_a_code_survives_pasting():
    text = CODE.encode()
    assert Code.decode(f"Code: “{text[:5]}\u200b{text[5:50]}-\n  {text[50:].upper()}”.") == CODE


def test_a_damaged_code_is_never_taken_for_another():
    text = CODE.encode()
    # The last character may hold only padding.
    for place in range(len(text) - 2):
        other = "b" if text[place] == "r" else "r"
        for damaged in (text[:place], text[:place] + other + text[place + 1 :]):
            try:
                assert Code.decode(damaged) == CODE
            except BadInput as error:
                assert "Paste all of it" in error.detail


def test_a_joined_folder_gives_the_settings_that_nothing_else_does(tmp_path):
    (tmp_path / "broker").mkdir()
    joined = Enrolment(id="1", site="a", parent=CODE.url, parent_may=["logs"], parent_token="hush")
    write_record(path := tmp_path / "broker" / ENROLMENT_FILE, joined)
    settings = load_settings({"data": tmp_path})
    assert (settings.site, settings.parent_may) == ("a", ["logs"])
    assert load_settings({"data": tmp_path, "parent_may": "None"}).parent_may == []

    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(NarrowsError, match="is damaged") as refusal:
        load_settings({"data": tmp_path})
    assert "hush" not in refusal.value.detail


def test_each_step_of_a_rotation_survives_a_restart_and_a_repeat(tmp_path):
    def restarted(configured="first"):
        return LinkSecret(tmp_path, SecretStr(configured))

    sha256 = restarted().prepare()
    assert restarted().prepare() == sha256
    with pytest.raises(Conflict):
        restarted().switch("0" * 64)
    assert restarted().current() == SecretStr("first")
    for _ in range(2):
        restarted().switch(sha256)
        assert hashed(restarted().current().get_secret_value().encode()) == sha256
    assert restarted().prepare() != sha256
    assert restarted("given by hand").current() == SecretStr("given by hand")


def test_a_parent_can_neither_open_a_site_nor_take_its_tls_away():
    guarded = ("data", "listen", "token", "tls_", "_url", "parent_may", "salvage", "trial", "kafka")
    assert [key for key in FROM_PARENT if any(word in key for word in guarded)] == []
    assert set(FROM_PARENT) <= set(Settings.model_fields)
    own = Settings(site="a", data="d", parent=CODE.url)
    assert laid_over(own, {"max_body_bytes": "1KiB"}).max_body_bytes == 1024
    with pytest.raises(BadInput, match="TLS"):
        laid_over(own, {"parent": "http://cloud.example"})
