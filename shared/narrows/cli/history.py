"""The statements typed at the prompt, in a file that only their user can read."""

import os
from contextlib import suppress
from pathlib import Path

import click
from prompt_toolkit.history import FileHistory, History, InMemoryHistory

from narrows.model.names import printable

MAX_HISTORY_BYTES = 1 << 20


class _File(FileHistory):
    def store_string(self, string: str) -> None:
        with suppress(OSError, UnicodeError):  # A full disk must not stop the query.
            Path(os.fsdecode(self.filename)).touch(0o600)
            super().store_string(string)


def open_history() -> History:
    state = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
    try:
        path = Path(state).expanduser() / "narrows" / "query_history"
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.touch(0o600)
        path.chmod(0o600)
        if path.stat().st_size > MAX_HISTORY_BYTES:
            # A comment line starts each entry.
            _, edge, entries = path.read_bytes()[-MAX_HISTORY_BYTES // 2 :].partition(b"\n# ")
            path.write_bytes(edge + entries)
    except (OSError, RuntimeError) as error:
        click.echo(printable(f"The history will not be kept: {error}."), err=True)
        return InMemoryHistory()
    return _File(path)
