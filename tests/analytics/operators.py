"""Operators as a package would register them."""

import ctypes
import os
import sys
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

ENTRY_POINTS = """[narrows.operators]
score = tests.analytics.operators:Score
gate = tests.analytics.operators:Gate
wrong = tests.analytics.operators:Wrong
unready = tests.analytics.operators:Unready
counter = tests.analytics.operators:Counter
edition = plant_edition:Edition
absent = tests.analytics.operators:Absent
"""


def install(folder):
    """Returns the folders to put on the path."""
    (info := Path(folder) / "plant_models-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: plant-models\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    release(folder, 1)
    return [str(folder), str(Path(__file__).parents[2])]


def release(folder, number):
    Path(folder, "plant_edition.py").write_text(
        f"class Edition:\n    reads, adds = ['v'], [('edition', 'int64')]\n"
        f"    def __call__(self, rows): return {{'edition': [{number}] * len(rows)}}\n"
    )


class Counter:
    """Numbers its rows. A check does not make its second task, which waits for a file."""

    reads = ("v",)

    def __init__(self, column="seen", needs="/"):
        self.adds, self.needs, self.seen = ((column, pa.int64()),), Path(needs), 0

    def begin(self, number):
        if number and not self.needs.exists():
            self.needs.with_suffix(".waiting").touch()
            while not self.needs.exists():
                time.sleep(0.01)

    def __call__(self, rows):
        self.seen += len(rows)
        return {self.adds[0][0]: range(self.seen - len(rows) + 1, self.seen + 1)}


class Score:
    """Fails on a `v` of 13."""

    reads = ("v",)
    adds = (("score", pa.float64()),)
    rows_seen = 0

    def __init__(self, factor=2, work=0):
        self.factor, self.work = factor, work

    def __call__(self, rows):
        Score.rows_seen += len(rows)
        sum(range(self.work * len(rows)))
        if pc.any(pc.equal(rows["v"], 13)).as_py():
            raise ValueError("unlucky")
        return {"score": pc.multiply(rows["v"], float(self.factor))}


class Wrong:
    """Goes wrong on a `v` of 13."""

    reads = ("v",)
    adds = (("n", pa.int64()),)

    def __init__(self, how):
        self.how = how

    def __call__(self, rows):
        if 13 not in rows["v"].to_pylist():
            return {"n": rows["v"]}
        if self.how == "exits":
            sys.exit("no model")
        return {"n" if self.how == "nan" else "other": [float("nan")] * len(rows)}


class Gate:
    """Waits, holding nothing up but itself, until a file exists."""

    reads = ("v",)
    adds = (("pid", pa.int64()),)

    def __init__(self, path, holds_the_lock=False):
        self.path, self.holds_the_lock = Path(path), holds_the_lock

    def __call__(self, rows):
        if self.holds_the_lock:
            ctypes.PyDLL(None).sleep(600)
        while not self.path.exists():
            time.sleep(0.01)
        return {"pid": [os.getpid()] * len(rows)}


class Unready:
    """Passes a check, which makes it only for the first task, and cannot start at one site."""

    reads = ("v",)
    adds = (("ready", pa.bool_()),)

    def __init__(self, site):
        self.fails = f"/{site}." in str(Path.cwd())

    def begin(self, number):
        if number and self.fails:
            raise OSError("no second device")

    def __call__(self, rows):
        return {"ready": [True] * len(rows)}
