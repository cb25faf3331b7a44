"""A pipeline's engine in this process, with the service's part played by hand."""

from collections import Counter, defaultdict
from functools import cache

import numpy as np
import pyarrow as pa
import yaml

from narrows.backends.sql.confined import connect
from narrows.backends.sql.functions import Functions
from narrows.formats.ipc import pack, unpack
from narrows.model.pipelines import Pipeline
from narrows_analytics.engine.assembly import Assembly
from narrows_analytics.engine.runner import Runner
from narrows_analytics.entries import LETTERS, without_ids
from narrows_analytics.messages import Design, Epoch, Feed, Page, State

START_S = 1_700_000_040
NOW_S = START_S + 10**7


@cache
def _database():
    db = connect(2**30)
    return db, Functions.of(db)


def at(seconds):
    return pa.array(np.round((START_S + np.asarray(seconds)) * 1e3) * 1000, pa.int64()).cast(
        pa.timestamp("us", "UTC")
    )


def table(seconds, **columns):
    return pa.table({"time": at(seconds), **columns})


class Engine:
    """`feeds` has a table or a Feed for each source."""

    def __init__(self, pipeline, feeds, tables=None, max_bytes=2**28, **members):
        self.feeds = {n: f if isinstance(f, Feed) else Feed(f.schema) for n, f in feeds.items()}
        self.tables, self.now_s, self._max_bytes = tables or {}, NOW_S, max_bytes
        self.logs, self.figures, self._random = defaultdict(list), [], np.random.default_rng(0)
        self._state, self._chunks, self._runner = State(), {}, None
        self.restart(pipeline, **members)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._runner.push(None)

    def restart(self, pipeline=None, **members):
        """From the checkpoint, as the service stores it."""
        if pipeline:
            self.pipeline = Pipeline.model_validate(yaml.safe_load(pipeline) | members)
        design = Design("test", self.pipeline, self.feeds, self.tables)
        state = State.model_validate_json(self._state.model_dump_json())
        assembly = Assembly(*_database(), design, self._random)
        chunks = {name: unpack(content) for name, content in self._chunks.items()}
        runner = Runner(assembly, state, chunks, self._max_bytes)
        if self._runner:
            self._runner.push(None)
        self._runner, self.layout = runner, runner.layout

    def step(self, waited_s=0, tables=None, pace=None, **pages):
        """Returns the changes of the output `out`."""
        self.now_s += waited_s
        self.tables |= tables or {}
        given = {
            name: Page((pack(pages[name]),)) if len(pages.get(name, ())) else Page((), waited_s)
            for name in self.feeds
        }
        self._runner.push(Epoch(self.now_s, given, tables or {}, pace))
        commit, before = self._runner.commit(), len(self.logs["out"])
        self._state, self.figures = commit.state, commit.figures
        self._chunks = {n: (self._chunks | commit.chunks)[n] for n in commit.state.chunks}
        for entry in commit.entries:
            self.logs[entry.output] += without_ids(unpack(entry.content)).to_pylist()
        return self.logs["out"][before:]

    @property
    def letters(self):
        return self.logs[LETTERS]

    @property
    def state_bytes(self):
        return sum(one.state_bytes for one in self.figures)

    def results(self, output="out"):
        return applied(self.logs[output])


def applied(changes):
    """The rows that stand. A retraction must take back a row that is there, value for value."""
    rows = Counter()
    for change in changes:
        row = tuple(sorted((k, v) for k, v in change.items() if k != "_change"))
        rows[row] += change.get("_change", 1)
        assert rows[row] >= 0, f"{change} takes back a row that was never given"
    return [dict(row) for row in rows.elements()]


def assert_same(rows, expected, names=None):
    names = names or sorted(expected[0])

    def canonical(some):
        def plain(value):
            # A mean of short decimals can lie just where rounding turns, and its multiple cannot.
            return float(f"{value * np.pi:.9g}") if isinstance(value, float) else value

        return Counter(tuple(plain(row[name]) for name in names) for row in some)

    ours, theirs = canonical(rows), canonical(expected)
    assert expected
    assert ours == theirs, (names, list(ours - theirs)[:4], list(theirs - ours)[:4])
