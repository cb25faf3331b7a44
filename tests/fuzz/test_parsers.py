import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fuzz.targets import TARGETS

INPUTS = int(os.environ.get("FUZZ_INPUTS", 40))
ROOT = Path(__file__).parents[2]

FAULTY = """
import os
from tests.fuzz import judge, parsers, targets

judge.MAX_CPU_S, judge.MAX_GROWTH_BYTES = 0.5, 2**24
for name, read in {
    "raises": lambda _: 1 / 0,
    "crashes": lambda _: os.abort(),
    "hangs": lambda _: sum(range(10**12)),
    "swells": lambda _: b"a" * 2**26,
}.items():
    targets.TARGETS[name] = targets.Target(lambda got, read=read: got and read(got), lambda: [b""])
parsers.main()
"""


def fuzz(*arguments):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    reports = map(json.loads, done.stdout.splitlines())
    return {report["target"]: report["faults"] for report in reports}, done.stderr[-4000:]


@pytest.mark.timeout(300 + INPUTS)
def test_every_parser_reads_or_refuses_damaged_input(tmp_path):
    faults, log = fuzz("-m", "tests.fuzz.parsers", tmp_path, f"--inputs={INPUTS}")
    assert faults == {name: {} for name in TARGETS}, log


def test_each_kind_of_fault_is_noticed(tmp_path):
    faults, log = fuzz("-c", FAULTY, tmp_path, "--inputs=6", "raises", "crashes", "hangs", "swells")
    assert {name: [what.split(" at ")[0] for what in found] for name, found in faults.items()} == {
        "raises": ["ZeroDivisionError"],
        "crashes": ["ended with SIGABRT"],
        "hangs": ["ended with SIGPROF"],
        "swells": ["too much memory"],
    }, log
