"""`narrows query` without SQL, at a pseudo-terminal and in a pipe, against a real site."""

import os
import re
import select
import subprocess
import sys
import termios

import pytest
from click.testing import CliRunner

from narrows.cli import history, main
from narrows_loadgen.fleet import Fleet
from tests.support.live import ask, eventually

_AT_A_TERMINAL = """
import os, signal
os.login_tty(0)
signal.signal(signal.SIGINT, signal.default_int_handler)
from narrows.cli import main
main()
"""
_LEAVING_AT_ONCE = """
from narrows.cli import site_names
from narrows.model.errors import Unavailable
def connect():
    raise Unavailable("The site is down.")
dialect = site_names.dialect
site_names.dialect = lambda: print("avg" in (names := dialect()).functions) or names
site_names.SiteNames(connect).latest()
"""
_ESCAPE = re.compile(r"\x1b\[[?\d;]*[A-Za-z]")
_READY = "\x1b[?2004h"  # Each prompt turns bracketed paste on.


class Terminal:
    def __init__(self, state, *arguments):
        self._ours, theirs = os.openpty()
        termios.tcsetwinsize(theirs, (40, 120))
        env = {"XDG_STATE_HOME": str(state), "TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
        self.process = subprocess.Popen(
            [sys.executable, "-c", _AT_A_TERMINAL, "query", *arguments],
            stdin=theirs,
            env=os.environ | env,
        )
        os.close(theirs)
        self.shown, self._start = b"", 0
        self.until_prompt()

    def type(self, keys):
        self._start = len(self.shown)
        os.write(self._ours, keys.encode())

    def since_typing(self):
        while select.select([self._ours], [], [], 0.02)[0]:
            self.shown += os.read(self._ours, 1 << 16)
        return self.shown[self._start :].decode(errors="replace")

    def until_prompt(self):
        eventually(lambda: _READY in self.since_typing())
        return _ESCAPE.sub("", self.since_typing())

    def enter(self, keys):
        self.type(keys + "\r")
        return self.until_prompt()

    def leave(self, keys):
        self.type(keys)
        return self.process.wait(60)

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("prompt")) as fleet:
        site = fleet.start("plant", query_workers=1)
        site.client.write("pump hall", [{"Flow rate": 4711, "F\x9b31m": "\x1b]0;title\x07"}])
        yield site


@pytest.fixture
def open_prompt(site, tmp_path):
    opened = []

    def open_prompt(*flags):
        opened.append(Terminal(tmp_path, "--url", site.url, *flags))
        return opened[-1]

    yield open_prompt
    for terminal in opened:
        terminal.close()


def test_a_session_and_the_next(site, open_prompt, tmp_path):
    prompt = open_prompt()
    answer = prompt.enter("SELECT 6 * 7 AS n,\r';\r' AS t\r;")
    assert "42  ;\\n" in answer
    assert re.search(r"1 row in [\d.]+ ms, 0 bytes on the links", answer)
    assert "Error: " in prompt.enter("FROM nowhere;")

    def is_offered(text):
        """The names arrive in the background, and are offered at the next key."""
        found = text in _ESCAPE.sub("", prompt.since_typing())
        if not found:
            prompt.type("\x7fu")
        return found

    prompt.type("FROM pu")
    eventually(lambda: is_offered('"pump hall"'))
    prompt.type("\t SELECT flow")
    eventually(lambda: "BIGINT" in prompt.since_typing())
    assert "4712" in prompt.enter("\t + 1;")

    # The site has one worker, so it answers others only once it has stopped this query.
    prompt.type("SELECT sum(hash(range)) FROM range(1e13::BIGINT);\r")
    eventually(lambda: ask(site, "SELECT 1", timeout_s=0.5).is_error)
    prompt.type("\x03")
    assert "Cancelled." in prompt.until_prompt()
    assert ask(site, "SELECT 1", timeout_s=30).is_success

    assert "F\\x9b31m" in prompt.enter('FROM "pump hall";')
    assert "\\x1b]0" in prompt.enter("SELECT error(COLUMNS('31m')) FROM \"pump hall\";")
    prompt.enter('FROM "pump hall";')
    assert prompt.leave("\x04") == 0
    assert (tmp_path / "narrows" / "query_history").stat().st_mode & 0o777 == 0o600

    again = open_prompt("--format", "csv")
    again.type("\x1b[A")
    eventually(lambda: "hall" in again.since_typing())
    answer = again.enter("")
    assert "4711,\\x1b]0;title\\x07" in answer
    assert "1 row in" in answer
    assert again.leave("exit\r") == 0
    for raw in (b"\x1b]0", "\x9b".encode()):
        assert raw not in prompt.shown + again.shown


def test_leaving_waits_for_the_thread_in_duckdb_which_would_abort_the_process():
    left = subprocess.run([sys.executable, "-c", _LEAVING_AT_ONCE], capture_output=True, text=True)
    assert (left.returncode, left.stdout, left.stderr) == (0, "True\n", "")


def test_piped_statements_run_until_one_fails(site):
    def pipe(script):
        return CliRunner().invoke(main, ["query", "--url", site.url, "--format=csv"], input=script)

    done = pipe("\ufeffSELECT 1 AS a;\n-- The last needs no semicolon.\nSELECT chr(27) AS b\n")
    assert (done.exit_code, done.stdout_bytes) == (0, b"a\n1\nb\n\x1b\n")
    failed = pipe("SELECT 1 AS a;\n\nFROM nowhere;\nSELECT 2 AS b;")
    assert (failed.exit_code, failed.stdout) == (1, "a\n1\n")
    assert "at line 3" in failed.stderr
    assert "no SQL" in pipe("-- nothing").stderr
    assert "not UTF-8" in pipe(b"SELECT '\xe9'").stderr


def test_the_history_keeps_its_latest_entries_within_a_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr(history, "MAX_HISTORY_BYTES", 1000)
    typed, first = [f"SELECT\n{n};" for n in range(50)], history.open_history()
    for sql in typed:
        first.store_string(sql)
    kept = list(history.open_history().load_history_strings())[::-1]
    assert 5 < len(kept) < 15
    assert kept == typed[-len(kept) :]


def test_a_history_that_cannot_be_written_is_no_error(tmp_path, monkeypatch, capsys):
    (tmp_path / "narrows").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    history.open_history().store_string("SELECT 1;")
    assert "will not be kept" in capsys.readouterr().err
