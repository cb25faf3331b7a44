"""The secret with which a broker dials, as rotations change it. It never leaves the process."""

from pathlib import Path

from pydantic import BaseModel, Field, SecretStr

from narrows.model.errors import Conflict
from narrows.model.tokens import hashed, new_secret
from narrows.runtime.folder import read_record, write_record

_FILE = "rotation.json"


class _Rotated(BaseModel, frozen=True):
    replaces: str
    """The hash of the configured token. Configuring another, or joining anew, ends this record."""
    current: str | None = Field(None, repr=False)
    next: str | None = Field(None, repr=False)


class LinkSecret:
    """Every method blocks, and can be repeated."""

    def __init__(self, folder: Path, configured: SecretStr | None) -> None:
        self._path = folder / _FILE
        self._configured = configured

    def current(self) -> SecretStr | None:
        rotated = self._read().current
        return SecretStr(rotated) if rotated else self._configured

    def prepare(self) -> str:
        """The hash of the next secret, which is durable by then."""
        record = self._read()
        secret = record.next or new_secret()
        write_record(self._path, record.model_copy(update={"next": secret}))
        return hashed(secret.encode())

    def switch(self, sha256: str) -> None:
        """Make the secret with that hash the current one."""
        record = self._read()
        if record.next and hashed(record.next.encode()) == sha256:
            write_record(self._path, _Rotated(replaces=record.replaces, current=record.next))
        elif not (record.current and hashed(record.current.encode()) == sha256):
            raise Conflict("This site does not have that secret. Begin the rotation again.")

    def _read(self) -> _Rotated:
        base = hashed(self._configured.get_secret_value().encode() if self._configured else b"")
        record = read_record(self._path, _Rotated)
        return record if record and record.replaces == base else _Rotated(replaces=base)
