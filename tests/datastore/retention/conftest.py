"""One site's storage, worker and retention in this process, on a clock that the test sets."""

import asyncio
import json
from datetime import UTC, datetime

import pytest

from narrows.model.batch import Batch
from narrows.model.retention import Retention
from narrows.model.sources import facts_of
from narrows.runtime.settings import Settings
from narrows_datastore import jobs
from narrows_datastore.query.inputs import own_input
from narrows_datastore.replication.exposure import Exposure
from narrows_datastore.retention.ageing import Ageing
from narrows_datastore.retention.deletion import Deleter
from narrows_datastore.retention.keeper import Keeper
from narrows_datastore.sql.worker import Worker
from narrows_datastore.storage.commit import Write
from narrows_datastore.storage.removal import Remover
from narrows_datastore.storage.sealer import Sealer
from narrows_datastore.storage.store import Store
from narrows_datastore.view import View
from tests.support.ageing import DAY_S, START_S, TAGS, Everything


class Box:
    def __init__(self, folder):
        self.folder, self.now, self.rules = folder, START_S + 400 * DAY_S, {}
        self.worker, self.oracle = Worker(2**30), Everything()
        self.open()

    def open(self, **settings):
        settings = Settings(site="plant", data=self.folder, **settings)
        self.store = store = Store(self.folder, settings, lambda: self.now)
        self.sealer, self.exposure = Sealer(store), Exposure(store)
        self.remover = Remover(store, self.sealer)
        self.ageing = Ageing(store, self.remover, self.exposure, self._run)
        self.keeper = Keeper(store, self.sealer, self.ageing, self._run)
        self.deleter = Deleter(store, self.sealer, self.remover, self.exposure)

    def reopen(self, **settings):
        self.store.close()
        self.open(**settings)

    @property
    def stream(self):
        return self.store.streams["m"]

    def retain(self, mode, stream="m", **spec):
        self.rules[stream] = rule = Retention(stream=stream, mode=mode, **spec)
        self.store.max_ages_s = {stream: rule.after} if rule.after else {}

    def write(self, table, stream="m", *, seal=True, identity="series", **more):
        tags = tuple(tag for tag in TAGS if tag in table.column_names)
        (outcome,) = self.store.commit([Write(Batch(stream, table, tags), identity, **more)])
        if isinstance(outcome, Exception):
            raise outcome
        if stream == "m":
            self.oracle.add(table)
        if seal:
            self.sealer.flush(stream)
        return outcome

    def settle(self):
        """Take every step that is due."""

        async def take_all():
            for _ in range(500):
                self.store.rollups.prune(self.store.streams)
                self.store.files.delete_retired()
                self.store.measure_indexes()
                if not (steps := self.keeper.steps(self.rules)):
                    return
                for step in steps:
                    await step.take()
            pytest.fail("The steps never end.")

        asyncio.run(take_all())

    def query(self, sql, **allowed):
        view = View("plant", self.store.streams, {}, {})
        tables = {key: view.table(key) for key in view.known()}
        job = jobs.MakePlan(sql, datetime.now(UTC), tables, ("plant",), **allowed)
        plan = self.worker.do(job)
        inputs = tuple(own_input(one, view, self.store) for one in plan.fragments)
        rendered = self.worker.do(jobs.RunFinal(plan.final, plan.names, inputs, "json", 2**26))
        notes = [*rendered.notes, *(note for one in inputs for note in one.all_notes)]
        self.keeper.heed(notes)
        return {
            "columns": [{"name": name, "type": kind} for name, kind in rendered.columns],
            "rows": json.loads(b"[" + rendered.body + b"]"),
            "exact": True,
            "sources": [],
            **facts_of(notes),
        }

    def check(self, sql, **allowed):
        self.oracle.check(sql, answer := self.query(sql, **allowed))
        assert answer["exact"], answer["sources"]
        return answer

    def sizes(self):
        """By level."""
        sizes = {}
        for one in self.stream.files:
            sizes[one.width_s] = sizes.get(one.width_s, 0) + one.contents.size
        return sizes

    async def _run(self, job):
        return self.worker.do(job)


@pytest.fixture
def box(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    box = Box(tmp_path)
    yield box
    box.store.close()


@pytest.fixture(scope="module")
def shared_box(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("box"))
        box = Box(folder)
        yield box
        box.store.close()
