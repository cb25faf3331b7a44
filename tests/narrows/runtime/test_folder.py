import pytest

from narrows.model.errors import NarrowsError
from narrows.runtime.folder import claim_folder, write_durably


def test_a_folder_has_one_owner_at_a_time(tmp_path):
    folder = tmp_path / "data" / "broker"
    with (
        claim_folder(folder),
        pytest.raises(NarrowsError, match="Another process is using"),
        claim_folder(folder),
    ):
        pass
    with claim_folder(folder):
        assert (folder / "FORMAT").read_text() == "1\n"


def test_another_format_is_refused_with_both_versions(tmp_path):
    (tmp_path / "FORMAT").write_text("9\n")
    with pytest.raises(NarrowsError, match=r"version '9'.* version 1"), claim_folder(tmp_path):
        pass


def test_a_file_in_place_of_the_folder_is_refused(tmp_path):
    (tmp_path / "data").touch()
    with pytest.raises(NarrowsError, match="Cannot use"), claim_folder(tmp_path / "data" / "x"):
        pass


def test_a_failed_write_leaves_the_old_content_and_no_litter(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    write_durably(tmp_path / "file", b"old")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space"):
        write_durably(tmp_path / "file", b"new")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"file": b"old"}
