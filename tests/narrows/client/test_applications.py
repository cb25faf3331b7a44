"""The client where its users have it: in a script, a notebook and a type checker."""

import json
import subprocess
import sys

import pytest
from jupyter_client.manager import start_new_kernel

from tests.support.manual import examples


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_manual_runs_in_a_notebook(site, token, tmp_path, monkeypatch):
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    manager, kernel = start_new_kernel(startup_timeout=120, kernel_name="python3")

    def shown(cell):
        outputs = []
        reply = kernel.execute_interactive(cell, output_hook=outputs.append, timeout=120)["content"]
        assert reply["status"] == "ok", "\n".join(reply["traceback"])
        return next((m["content"]["data"] for m in outputs if "data" in m["content"]), None)

    try:
        assert (
            shown("import asyncio; asyncio.get_running_loop().is_running()")["text/plain"] == "True"
        )
        for cell in examples("python.md", "python", site.url, token):
            shown(cell)
        assert (
            shown("answer")["text/plain"]
            .splitlines()[1]
            .startswith("2025-01-01 07:00:00+00:00  69.9")
        )
        cell = """await asyncio.to_thread(site.sql, 'SELECT ? AS "<i>"', ['<script>&"'])"""
        html = shown(cell)["text/html"]
        assert "<th>&lt;i&gt;</th>" in html and "<td>&lt;script&gt;&amp;&quot;</td>" in html
        assert shown("site")["text/plain"] == f"Client({site.url!r})"
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)


WITHOUT_FRAMES = """
import json, sys
from narrows.client import Client

site = Client(*sys.argv[1:])
site.write("light", [{"v": 1}])
site.query("SELECT ? FROM light", [1])
heavy = {"pandas", "polars", "pyarrow", "numpy", "duckdb", "pydantic", "fastapi"} & set(sys.modules)


class Absent:
    def find_spec(name, *_):
        if name in ("pandas", "polars"):
            raise ModuleNotFoundError(name)


sys.meta_path.insert(0, Absent)
answer, remedies = site.sql("SELECT time, v FROM light"), []
site.write("light", answer.to_arrow())
for convert in (answer.to_pandas, answer.to_polars):
    try:
        convert()
    except ImportError as error:
        remedies.append(str(error).rpartition(": ")[2])
print(json.dumps([sorted(heavy), answer.to_dicts()[0]["v"], "1 row" in repr(answer), remedies]))
"""


def test_it_is_light_and_needs_neither_pandas_nor_polars(site, token):
    found = json.loads(python("-c", WITHOUT_FRAMES, site.url, token))
    assert found == [[], 1, True, ["pip install pandas", "pip install polars"]]


TYPED = """
from datetime import datetime
from typing import assert_type

import pandas as pd
import polars as pl

from narrows.client import Answer, Client, Name, Unavailable

with Client() as site:
    assert_type(site.write("m", pd.DataFrame(), tags=["a"], identity="series")["rows"], int)
    site.write("m", pl.DataFrame(), tags="a")
    site.write("m", [{"v": 1.5}])
    answer = assert_type(site.sql("FROM $m", {"m": Name("m")}, allow_partial=True), Answer)
    site.put_table("t", answer)
    assert_type(answer.to_pandas(), pd.DataFrame)
    assert_type(answer.to_polars(), pl.DataFrame)
    assert_type(answer.complete_until["a"], datetime | None)
    assert_type(answer.stats.link_bytes, int)
    assert_type(Unavailable("").detail, str)

    # Strict checking reports each of these if it is not needed.
    site.write("m", 7)  # type: ignore[arg-type]
    site.write("m", [], identity="serial")  # type: ignore[arg-type]
    site.sql("SELECT 1", partial=True)  # type: ignore[call-arg]
    answer.exact = True  # type: ignore[misc]
"""


@pytest.mark.timeout(600)
def test_a_users_program_passes_strict_type_checks(tmp_path):
    (tmp_path / "program.py").write_text(TYPED)
    python(
        "-m",
        "mypy",
        "--strict",
        "--config-file=",
        "--cache-dir=/dev/null",
        "program.py",
        cwd=tmp_path,
    )
