"""A real PostgreSQL, as the oracle of what narrows says on the wire."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from narrows_loadgen.ports import HOST
from tests.support.servers import Server


class PostgreSQL(Server):
    @staticmethod
    def absent():
        return None if PostgreSQL._folder() else "the PostgreSQL server is not installed"

    @staticmethod
    def _folder():
        if found := shutil.which("initdb"):
            return Path(found).resolve().parent
        return max(
            (p.parent for p in Path("/usr/lib/postgresql").glob("*/bin/initdb")), default=None
        )

    def __init__(self, folder):
        super().__init__(folder)
        self.address = self._address()
        # It will not run as root, and nobody else may enter pytest's folders.
        self._data, self._as_user = tempfile.mkdtemp(), []
        if os.geteuid() == 0:
            shutil.chown(self._data, 65534)
            self._as_user = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
        options = "--no-sync", "--auth=trust", "--username=reader", "--encoding=UTF8", "--locale=C"
        command = [*self._as_user, self._folder() / "initdb", *options, self._data]
        subprocess.run(command, check=True, capture_output=True, cwd=self._data)

    def close(self):
        if self._process:
            self._process.ask_to_stop()
            self._process.await_stop()
        super().close()
        shutil.rmtree(self._data)

    def _command(self):
        return [
            *(*self._as_user, str(self._folder() / "postgres"), "-D", self._data, "-k", ""),
            *("-h", HOST, "-p", self.address.rpartition(":")[2], "-F", "--TimeZone=UTC"),
        ]

    def _ready(self):
        return b"ready to accept connections" in self.log.read_bytes()
