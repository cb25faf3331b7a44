"""A reader of the manual, with a shell and an empty folder, who runs blocks as they are written."""

import io
import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import ExitStack, chdir, closing, redirect_stdout, suppress
from pathlib import Path

import httpx
import psutil

from narrows_loadgen.ports import Port
from tests.support.live import eventually

_ADDRESS = re.compile(r"(?:127\.0\.0\.1|localhost|0\.0\.0\.0):(\d+)")
_FOLDER = re.compile(r"(?<![\w.-])/(tmp|var/lib|etc)/")
_CURLRC = "fail-with-body\nsilent\nshow-error\n"


class Job:
    """A shell that runs a block. What that leaves in the background goes on writing here."""

    def __init__(self, script, folder, env, files):
        self.script, self._files = script, files
        with files.with_suffix(".out").open("a") as out, files.with_suffix(".err").open("a") as err:
            self.process = subprocess.Popen(
                ["bash", "-euo", "pipefail", "-c", script],
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )

    @property
    def stdout(self):
        return self._files.with_suffix(".out").read_text()

    @property
    def stderr(self):
        return self._files.with_suffix(".err").read_text()

    def wait(self):
        """Its exit code. It is not reaped, so that its group's number stays its own."""
        return os.waitid(os.P_PID, self.process.pid, os.WEXITED | os.WNOWAIT).si_status

    def is_running(self):
        """Whether the shell is, or anything that it has left in the background."""
        for process in psutil.process_iter(["status"]):
            with suppress(ProcessLookupError):
                if (
                    os.getpgid(process.pid) == self.process.pid
                    and process.info["status"] != "zombie"
                ):
                    return True
        return False

    def signal(self, number=signal.SIGTERM):
        """To the shell and to all that it has started."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def close(self):
        if self.process.returncode is None:
            self.signal(signal.SIGKILL)
            self.process.wait()


class User:
    """Wherever a block is taken, so is plain text.

    Only these are changed in it: each port on loopback, to the site given to `at` or else to a free
    one; /tmp, /var/lib and /etc, to folders in `folder`; and the keys of `words`, which are for
    host names and for placeholders such as TOKEN.
    """

    def __init__(self, scratch, template=None):
        self.folder = scratch / "home"
        self.words = {}
        self.jobs = []
        self._scratch = scratch
        self._ports, self._globals = {}, {}
        self._cleanup = ExitStack()
        self.http = self._cleanup.enter_context(httpx.Client(timeout=90, trust_env=False))
        for name in ("bin", "home/tmp", "home/var/lib", "home/etc"):
            (scratch / name).mkdir(parents=True)
        (scratch / ".curlrc").write_text(_CURLRC)
        if template:
            forked = Path(__file__).with_name("forked_narrows.py")
            command = shlex.join([sys.executable, "-IS", str(forked), template])
            (scratch / "bin/narrows").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            (scratch / "bin/narrows").chmod(0o755)
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("NARROWS_")} | {
            "PATH": f"{scratch / 'bin'}:{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": str(self.folder),
            "CURL_HOME": str(scratch),
            "no_proxy": "127.0.0.1,localhost",
            "COLUMNS": "200",
        }
        """What a block exports is kept here for the next."""

    def close(self):
        self._cleanup.close()

    def at(self, site, port=8420):
        """Lets a site, or any URL or address, be what the manual has at `port`."""
        url = getattr(site, "url", site)
        self._ports[port] = int(re.search(r":(\d+)(/|$)", url)[1])
        return site

    def port(self, port=8420):
        if port not in self._ports:
            self.at(self._cleanup.enter_context(closing(Port())).address, port)
        return self._ports[port]

    def url(self, port=8420):
        return f"http://127.0.0.1:{self.port(port)}"

    def text(self, block):
        text = getattr(block, "text", block)
        text = _FOLDER.sub(lambda found: f"{self.folder}{found[0]}", text)
        text = _ADDRESS.sub(lambda found: f"127.0.0.1:{self.port(int(found[1]))}", text)
        for word, ours in self.words.items():
            text = re.sub(rf"(?<!\w){re.escape(word)}(?!\w)", lambda _, ours=ours: ours, text)
        return text

    def save(self, name, block):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(self.text(block))
        return path

    def start(self, block):
        """Runs a block that does not end by itself. It is killed after the test."""
        files = self._scratch / f"job-{len(self.jobs)}"
        script = f"{self.text(block)}\nenv -0 > {files}.env"
        self.jobs.append(Job(script, self.folder, self._defaults() | self.env, files))
        return self._cleanup.enter_context(closing(self.jobs[-1]))

    def sh(self, block):
        """What a block prints. Every command of it must succeed, and every request of curl."""
        job = self.start(block)
        assert job.wait() == 0, f"{job.script}\n{job.stdout}\n{job.stderr}"
        exported = (self._scratch / f"job-{len(self.jobs) - 1}.env").read_text().split("\0")[:-1]
        self.env = dict({tuple(one.split("=", 1)) for one in exported} - self._defaults().items())
        return job.stdout

    def refused(self, block):
        """What a block that must fail prints, on both outputs."""
        job = self.start(block)
        assert job.wait() != 0, f"{job.script}\n{job.stdout}\n{job.stderr}"
        return job.stdout + job.stderr

    def python(self, block, **names):
        """What it prints. Blocks share their variables, as cells do, and also get `names`."""
        self._globals |= names
        with chdir(self.folder), redirect_stdout(io.StringIO()) as printed:
            exec(self.text(block), self._globals)
        return printed.getvalue()

    def send(self, method, path, block=None, port=8420, **options):
        """The JSON of an answer that must succeed. The block, if any, is the request's body."""
        token = self.env.get("NARROWS_TOKEN")
        answer = self.http.request(
            method,
            self.url(port) + path,
            content=block and self.text(block),
            headers={"authorization": f"Bearer {token}"} if token else {},
            **options,
        )
        assert answer.is_success, f"{method} {path}: {answer.status_code} {answer.text}"
        return answer.json() if answer.content else None

    def sql(self, block, port=8420):
        """The rows of its answer."""
        return self.send("POST", "/v1/query", port=port, json={"sql": self.text(block)})["rows"]

    def await_ready(self, *ports):
        """For the sites that the last block has started."""

        def is_ready(port):
            assert not re.search("^Error: ", self.jobs[-1].stderr, re.M), self.jobs[-1].stderr
            with suppress(httpx.TransportError):
                return self.http.get(f"{self.url(port)}/readyz").is_success

        for port in ports or [8420]:
            eventually(lambda port=port: is_ready(port))

    def _defaults(self):
        """These name port 8420 too."""
        return {"NARROWS_URL": self.url(), "NARROWS_LISTEN": f"127.0.0.1:{self.port()}"}
