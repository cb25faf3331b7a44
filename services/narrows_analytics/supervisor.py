"""Keeps the site's continuous pipelines as its resources say."""

import asyncio
import hashlib
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from narrows.model.boxes import Source
from narrows.model.errors import BadInput, NarrowsError, NotFound, TooLarge, Unavailable
from narrows.model.names import fold
from narrows.model.pipelines import Pipeline
from narrows.model.resources import PIPELINE
from narrows.runtime.outside import Outside
from narrows.runtime.resources import ResourceCache
from narrows.runtime.service import Context
from narrows_analytics.checking import Checker, check_standing
from narrows_analytics.datastore import Datastore
from narrows_analytics.journal import Journal, delete_journal
from narrows_analytics.messages import Feed
from narrows_analytics.process import Process, Spares
from narrows_analytics.running import Means, Running
from narrows_analytics.sources import Point


class Supervisor:
    """Pipelines are keyed by folded name throughout."""

    def __init__(self, context: Context) -> None:
        self.specs: dict[str, Pipeline] = {}
        """Those in force. One that fails its check leaves the version before it."""
        self.running: dict[str, Running] = {}
        self._context, self._faults = context, dict[str, tuple[Pipeline, str]]()
        memory_bytes = int(context.settings.pipeline_memory_bytes)
        self._spares = Spares(partial(Process, context.folder, memory_bytes))
        outside, datastore = Outside(context.settings), Datastore(context.peers)
        self.means = Means(context, datastore, outside, self._point, self._spares.take)
        self.checker = Checker(self.means, self._spares)
        self.cache = ResourceCache(context, PIPELINE, Pipeline, install=self._install)
        self._has_begun = False

    async def check(self, name: str, pipeline: Pipeline) -> None:
        most = self._context.settings.max_pipelines
        if (
            fold(name) not in self.running
            and pipeline.continuous.outputs
            and len(self.running) >= most
        ):
            raise TooLarge(f"This site runs its limit of {most} pipelines. Raise max_pipelines.")
        check_standing(name, pipeline, self.specs)
        await self.checker.check(name, pipeline)

    def spec(self, name: str, output: str | None = None) -> Pipeline:
        if (pipeline := self.specs.get(fold(name))) is None:
            raise NotFound(f"There is no pipeline {name[:100]!r}. GET /v1/pipelines lists them.")
        if output is not None and output not in pipeline.outputs:
            known = ", ".join(pipeline.outputs)
            raise NotFound(f"The pipeline has no output {output[:100]!r}. It has {known}.")
        return pipeline

    def status(self, name: str) -> dict[str, Any]:
        return one.status() if (one := self.running.get(fold(name))) else {"running": False}

    async def keep_reporting(self) -> None:
        while True:
            faults = (f"{one.name}: {one.fault}" for one in self.running.values() if one.fault)
            self._context.health.report("pipelines", next(faults, None), quietly=True)
            await asyncio.sleep(1)

    async def close(self) -> None:
        for one in self.running.values():
            await one.stop()
            with suppress(Unavailable):
                await one.journal.commit()
            await one.journal.close()
        self._spares.close()
        await self.means.outside.aclose()

    async def _install(self) -> dict[str, str]:
        wanted, is_first, self._has_begun = self.cache.specs, not self._has_begun, True
        for key in self.specs.keys() - set(map(fold, self.cache.versions)):
            await self._end(key)
            del self.specs[key]
        faults = {n: one for n, one in self._faults.items() if wanted.get(n) is one[0]}
        for name, pipeline in wanted.items():
            if name not in faults and self.specs.get(fold(name)) is not pipeline:
                try:
                    # What a parent has given is checked here alone. The run tells of the rest.
                    if not is_first:
                        with suppress(Unavailable):
                            await self.check(name, pipeline)
                    await self._begin(name, pipeline)
                except NarrowsError as error:
                    faults[name] = pipeline, error.detail
        for key in self._faults.keys() - wanted.keys():
            if fold(key) not in self.specs:
                await self._end(fold(key))
        self._faults = faults
        return {name: fault for name, (_, fault) in faults.items()}

    async def _begin(self, name: str, pipeline: Pipeline) -> None:
        key, continuous = fold(name), pipeline.continuous
        old = self.running.get(key)
        if not continuous.outputs:
            await self._end(key)
        elif not old or old.run.pipeline.model_dump_json() != continuous.model_dump_json():
            journal = old.journal if old else await asyncio.to_thread(Journal, self._path(key))
            if old:
                await old.stop()
            new = self.running[key] = Running(self.means, name, continuous, journal)
            # So that a row which is written as soon as the pipeline is accepted counts as new.
            with suppress(NarrowsError):
                await new.run.pin()
            new.start()
        self.specs[key] = pipeline

    async def _end(self, key: str) -> None:
        if old := self.running.pop(key, None):
            await old.stop()
            await old.journal.close()
        await asyncio.to_thread(delete_journal, self._path(key))

    def _path(self, key: str) -> Path:
        return self._context.folder / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.sqlite"

    def _point(self, source: Source) -> Point:
        name, output = source.pipeline or "", source.source
        if not (keep_s := self.spec(name, output).outputs[output].keep):
            raise BadInput(f"The output {output!r} keeps no history. Give it `keep`, such as 1h.")
        run = one.run if (one := self.running.get(fold(name))) else None
        if not (run and run.layout and run.design and output in run.layout.outputs):
            raise Unavailable(f"The pipeline {name!r} is not running yet. Try again shortly.")
        feed = Feed(run.layout.outputs[output], private=run.design.is_private)
        return Point(run.journal, output, keep_s, feed)
