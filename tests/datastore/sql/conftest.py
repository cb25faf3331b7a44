"""Planning and running queries as a fleet would, in this process and without links."""

import json
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from narrows.formats.wire import decode_table
from narrows.model.batch import Batch
from narrows.model.coverage import Ranges
from narrows.model.names import fold
from narrows.runtime.settings import Settings
from narrows_datastore import jobs
from narrows_datastore.query.inputs import own_sources
from narrows_datastore.replication.pieces import uncovered
from narrows_datastore.sql.worker import Worker
from narrows_datastore.storage.commit import Write
from narrows_datastore.storage.sealer import Sealer
from narrows_datastore.storage.store import Store
from narrows_datastore.view import View
from tests.support.generated import SITES, Rows, as_table
from tests.support.oracle import TAGS, Oracle
from tests.support.site_queries import TABLES

MAX_BYTES = 2**26


class Sites:
    """Every site's streams share one store, as `site/stream`."""

    def __init__(self, folder):
        self.store = Store(folder, Settings(site="cloud", data=folder))
        self.worker = Worker(2**30)
        self.shipped_rows = self.files_read = 0
        self.references = {}

    def put_table(self, name, rows):
        self.references[fold(name)] = jobs.Reference(name, rows)

    def write(self, site, stream, table, *, tags=(), seal=False):
        batch = Batch(f"{site}/{stream}", table, tags)
        (ack,) = self.store.commit([Write(batch, "series" if stream == "readings" else "append")])
        assert ack.rows == len(table)
        if seal:
            Sealer(self.store).flush(fold(batch.stream))

    def plan(self, sql):
        tables, names = {}, self.worker.do(jobs.FindStreams(sql))
        streams = sorted({key.partition("/")[2] for key in self.store.streams})
        for name in streams if jobs.EVERY_TABLE in names else names:
            below = {
                site: {"s": View(site, self._own(site, name), {}, {}).schemas("s")}
                for site in SITES
            }
            if table := View("", {}, below, {}).table("s"):
                tables[fold(name)] = replace(table, name=name)
        known, now = (*streams, *self.references), datetime.now(UTC)
        return self.worker.do(jobs.MakePlan(sql, now, tables, tuple(SITES), self.references, known))

    def render(self, sql, form):
        plan, self.shipped_rows, self.files_read = self.plan(sql), 0, 0
        checked = self.worker.do(jobs.CheckFragments(plan.fragments))
        inputs = []
        for fragment in checked:
            # plant-b answers through plant-a, which merges the two results.
            b = self._payloads(self._input(fragment, "plant-b"))
            a = self._payloads(replace(self._input(fragment, "plant-a"), payloads=b))
            self.shipped_rows += sum(len(decode_table(payload)) for payload in a)
            inputs.append(replace(self._input(fragment, "cloud"), payloads=a))
        tables = tuple(replace(self.references[fold(n)], name=n) for n in plan.references)
        job = jobs.RunFinal(plan.final, plan.names, tuple(inputs), form, MAX_BYTES, tables)
        return self.worker.do(job)

    def query(self, sql):
        rendered = self.render(sql, "json")
        columns = [{"name": name, "type": kind} for name, kind in rendered.columns]
        rows = json.loads(b"[" + rendered.body + b"]", parse_constant=pytest.fail)
        return {"columns": columns, "rows": rows}

    def _payloads(self, one):
        payload = self.worker.do(jobs.RunFragment(one, MAX_BYTES)).payload
        return (payload,) if payload else ()

    def _own(self, site, name):
        stream = self.store.streams.get(fold(f"{site}/{name}"))
        return {"s": stream} if stream else {}

    def _input(self, fragment, site):
        if fragment.step:
            return jobs.Input(fragment, parts=tuple(self._input(s, site) for s in fragment.scans))
        return jobs.Input(fragment, self._sources(fragment, site))

    def _sources(self, fragment, site):
        if not (stream := self._own(site, fragment.stream).get("s")):
            return ()
        pieces = uncovered(stream.partitions, self.store.files, Ranges())
        sources = own_sources(fragment, site, stream, self.store.files, pieces)
        self.files_read += sum(isinstance(source, jobs.FileSource) for source in sources)
        return tuple(sources)


@pytest.fixture(scope="module")
def oracle():
    return Oracle(TABLES)


@pytest.fixture(scope="module")
def sites(tmp_path_factory, oracle):
    folder = tmp_path_factory.mktemp("sites")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        sites, rows = Sites(folder), Rows(seed=1)
        for name, table in TABLES.items():
            sites.put_table(name, table)
        for turn in range(3):
            for site in SITES[:3]:
                for stream in ("readings", "events"):
                    batch = rows.batch(site, stream, 60)
                    sites.write(site, stream, as_table(site, batch), tags=TAGS, seal=turn < 2)
                    oracle.write(site, stream, batch)
        yield sites
        sites.store.close()
