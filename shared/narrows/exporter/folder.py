"""An unfinished export on disk: `OUT.partial/`, with its state and the spool of its slices.

The spool is synced before the state that counts its bytes. So after a crash the state names only
whole slices, and whatever follows them in the spool is cut off.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import filelock
from pydantic import BaseModel, ValidationError

from narrows.algorithms.slicing import Place
from narrows.exporter.outputs import Output
from narrows.model.errors import BadInput, NarrowsError
from narrows.model.exports import ExportPlan
from narrows.model.sources import Source
from narrows.runtime.folder import sync_folder, write_durably

AFRESH = "Give --restart to discard what was fetched, and begin again."


class State(BaseModel):
    version: Literal[1] = 1
    url: str
    sql: str
    plan: ExportPlan
    place: Place = Place()
    slices: int = 0
    rows: int = 0
    link_bytes: int = 0
    spooled: int = 0
    missing: dict[str, tuple[int, int]] = {}
    """By site, the first and last time of the slices that may lack its rows."""
    sources: list[Source] = []
    """What the slices have said of rows that have aged."""
    whole: Literal["rows", "draft"] | None = None
    """Which file is the output, once it only has to be moved."""


class Folder:
    def __init__(self, out: Path) -> None:
        self.path = out.with_name(f"{out.name}.partial")
        self._out = out
        self._state, self._spool = self.path / "state.json", self.path / "rows"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Held against other processes, and removed afterwards unless an export is in it."""
        lock = filelock.FileLock(self.path / "lock", blocking=False)
        try:
            self.path.mkdir(exist_ok=True)
            with lock:
                try:
                    yield
                finally:
                    if not self._state.exists():
                        self.discard()
                        Path(lock.lock_file).unlink(missing_ok=True)
                        with suppress(OSError):  # It holds someone else's files.
                            self.path.rmdir()
        except filelock.Timeout:
            raise BadInput(f"Another export is writing {self._out}. Wait for it.") from None
        except OSError as error:
            raise NarrowsError(
                f"Cannot write in {self.path}: {error.strerror or error}. Put that right, and run "
                "the command again."
            ) from error

    def load(self) -> State | None:
        try:
            state = State.model_validate_json(self._state.read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError:
            raise BadInput(f"{self._state} is damaged, or of another version. {AFRESH}") from None
        size = self._spool.stat().st_size if self._spool.exists() else 0
        if size < state.spooled and not self.is_published(state):
            raise BadInput(f"{self._spool} has lost rows that were fetched. {AFRESH}")
        return state

    def save(self, state: State, more: bytes | memoryview = b"") -> None:
        """With `more` at the end of the spool."""
        with self._spool.open("ab") as spool:
            spool.truncate(state.spooled)
            spool.write(more)
            spool.flush()
            os.fsync(spool.fileno())
        state.spooled += len(more)
        write_durably(self._state, state.model_dump_json().encode())

    def is_published(self, state: State) -> bool:
        return bool(state.whole and self._out.exists() and not (self.path / state.whole).exists())

    def finish(self, state: State, output: Output) -> None:
        """Make the whole file, under a name of the folder's."""
        state.whole = None
        self.save(state)
        whole = output.finish(self._spool, self.path / "draft")
        state.whole = "rows" if whole == self._spool else "draft"
        self.save(state)

    def publish(self, state: State) -> None:
        assert state.whole
        (self.path / state.whole).replace(self._out)
        sync_folder(self._out.parent)

    def discard(self) -> None:
        for name in ("state.json", "state.json.tmp", "rows", "draft"):
            (self.path / name).unlink(missing_ok=True)
