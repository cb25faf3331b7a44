"""What a site remembers of `narrows join`, in the folder of each of its services."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from narrows.model.errors import BadInput
from narrows.runtime.folder import read_record, write_durably
from narrows.runtime.settings import Permit

ENROLMENT_FILE = "joined.json"

_TRUSTED_FILE = "trusted.pem"


class Enrolment(BaseModel, frozen=True):
    id: str
    site: str
    parent: str
    parent_may: list[Permit]
    parent_token: str | None = Field(None, repr=False)
    parent_proxy: str | None = Field(None, repr=False)
    ca: str | None = None
    """With the two before it, only in the broker's folder."""

    def settings(self) -> dict[str, Any]:
        return self.model_dump(exclude={"id", "ca"}, exclude_none=True)


def read_enrolment(folder: Path) -> Enrolment | None:
    return read_record(folder / ENROLMENT_FILE, Enrolment)


def find_enrolment(folders: Sequence[Path]) -> tuple[Path, Enrolment] | None:
    """The fullest that a process with these folders has, and its folder."""
    ordered = sorted(folders, key=lambda folder: folder.name != "broker")
    return next(((each, found) for each in ordered if (found := read_enrolment(each))), None)


def trust_file(folder: Path, parent_ca: str, own_ca: Path | None) -> Path:
    """A file with the parent's authority, and the site's own if it has one."""
    path = folder / _TRUSTED_FILE
    try:
        content = parent_ca.encode() + (b"\n" + own_ca.read_bytes() if own_ca else b"")
        # Writing only a change lets a site start on a full disk.
        if not path.exists() or path.read_bytes() != content:
            write_durably(path, content)
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}.") from error
    return path
