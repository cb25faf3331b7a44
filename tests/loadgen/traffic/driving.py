"""Runs `narrows loadgen`, and says what it should have stored."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

import pyarrow as pa
from click.testing import CliRunner

from narrows.cli import main
from narrows.model.names import sql_name
from narrows_loadgen.demo.oracle import difference
from narrows_loadgen.plant import START_S
from narrows_loadgen.processes import wait_until
from narrows_loadgen.traffic.workloads import WORKLOADS

START = "--start=2025-01-01T00:00:00Z"


def narrows(*arguments, env=None):
    unset = {name: None for name in os.environ if name.startswith("NARROWS_")}
    runner = CliRunner(env=unset | (env or {}), catch_exceptions=False)
    return runner.invoke(main, list(map(str, arguments)))


def loadgen(*arguments, env=None):
    return narrows("loadgen", *arguments, env=env)


def summary_of(*arguments, exit_code=0):
    result = loadgen(*arguments, START, "--json")
    assert result.exit_code == exit_code, result.output
    return json.loads(result.stdout)


class Running:
    def __init__(self, process, log):
        self.process, self._log = process, log

    def wait_for(self, text):
        wait_until(lambda: text in self._log.read_text(), 60, self._log.read_text)

    def summary(self, exit_code=0):
        output, _ = self.process.communicate(timeout=120)
        assert self.process.returncode == exit_code, self._log.read_text()
        assert "Traceback" not in self._log.read_text()
        return json.loads(output)


@contextmanager
def running(folder, *arguments):
    """As a process of its own."""
    command = [sys.executable, "-m", "narrows", "loadgen", *map(str, arguments), START, "--json"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("NARROWS_")}
    log = folder / "loadgen.log"
    with (
        log.open("w") as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, env=env) as process,
    ):
        try:
            yield Running(process, log)
        finally:
            process.kill()


def expected_rows(summary):
    """What the summary says is stored, made in one piece for each site."""
    tables = []
    for written in summary["writes"]:
        site, rate = written["site"], summary["rate"]
        rows = WORKLOADS[summary["workload"]].rows(summary["seed"], site, rate)
        table = rows.take(START_S * rate - written["backfill_rows"], written["rows"])
        tables.append(table.append_column("_site", pa.repeat(site, table.num_rows)))
    return pa.concat_tables(tables)


def assert_stored_once(site, summary):
    stored = site.query_table(f"SELECT * FROM {sql_name(summary['stream'])}")
    assert difference(expected_rows(summary), stored) is None
