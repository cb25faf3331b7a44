"""Keeps the site's continuous pipelines as its resources say."""

import asyncio
import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from narrows.model.boxes import Source
from narrows.model.errors import BadInput, Conflict, NarrowsError, NotFound, Unavailable
from narrows.model.names import fold
from narrows.model.pipelines import Pipeline
from narrows.model.resources import PIPELINE, SHARE
from narrows.model.spread import Share
from narrows.runtime.outside import Outside
from narrows.runtime.resources import ResourceCache
from narrows.runtime.service import Context
from narrows_analytics.admission import Admission
from narrows_analytics.agencies import Agency
from narrows_analytics.catalog import Catalog
from narrows_analytics.datastore import Datastore
from narrows_analytics.journal import Journal, Place, delete_journal
from narrows_analytics.messages import Feed
from narrows_analytics.objectives import missed
from narrows_analytics.plans import Plans
from narrows_analytics.process import Process
from narrows_analytics.running import Means, Running
from narrows_analytics.sources import Point
from narrows_analytics.spares import Spares
from narrows_analytics.spread.branch import SHARE_MEMO, Surroundings
from narrows_analytics.spread.branches import Branches
from narrows_analytics.spread.children import Children
from narrows_analytics.spread.lending import Lending
from narrows_analytics.spread.sharing import Sharing

_FIRST_RETRY_S, _LAST_RETRY_S = 1, 60


class _Fault(NamedTuple):
    name: str
    pipeline: Pipeline
    detail: str


class Supervisor:
    """Pipelines are keyed by folded name throughout."""

    def __init__(self, context: Context, catalog: Catalog, agencies: Sequence[Agency] = ()) -> None:
        self.specs: dict[str, Pipeline] = {}
        """Those in force. One that fails its check leaves the version before it."""
        self.running: dict[str, Running] = {}
        self._context, self._faults = context, dict[str, _Fault]()
        self._mended: set[str] = set()
        """Those that run now, though the manager may not have heard yet."""
        self._installing = asyncio.Lock()
        memory_bytes = int(context.settings.pipeline_memory_bytes)
        spares = Spares(partial(Process, context.folder, memory_bytes))
        outside, datastore = Outside(context.settings), Datastore(context.peers)
        self.children = Children(context)
        self.sharing = Sharing(context, lambda: self.branches.wake())
        self.lending = Lending(self.children, lambda key: self.branches.by_key.get(key))
        plans, agencies = Plans(context), (self.lending, *agencies)
        self.means = Means(context, datastore, outside, self._point, spares, plans, agencies)
        self.around = Surroundings(self.means, self.children, self.sharing, self.running)
        self.admission = Admission(self.around, catalog, self.specs)
        self.branches = Branches(self.around, self.admission, self._path)
        self.cache = ResourceCache(context, PIPELINE, Pipeline, install=self._install)
        self.shares = ResourceCache(context, SHARE, Share, install=self._install_shares)
        self._has_begun = asyncio.Event()

    def spec(self, name: str, output: str | None = None) -> Pipeline:
        if (pipeline := self.specs.get(fold(name))) is None:
            if fault := self._faults.get(fold(name)):
                raise Conflict(f"The pipeline has not passed its check. {fault.detail}")
            if fold(name) in map(fold, self.cache.specs):
                raise Unavailable("The pipeline is starting. Try again shortly.")
            raise NotFound(f"There is no pipeline {name[:100]!r}. GET /v1/pipelines lists them.")
        if output is not None and output not in pipeline.outputs:
            known = ", ".join(pipeline.outputs)
            raise NotFound(f"The pipeline has no output {output[:100]!r}. It has {known}.")
        return pipeline

    def status(self, name: str) -> dict[str, Any]:
        own = one.status() if (one := self.running.get(fold(name))) else {"running": False}
        own |= {"missed": missed(one.run)} if one else {}
        for agency in self.means.agencies:
            own |= agency.status(name)
        own |= branch.status() if (branch := self.branches.by_key.get(fold(name))) else {}
        return own | ({"state": "applied", "error": None} if fold(name) in self._mended else {})

    async def keep_retrying(self) -> None:
        """A parent may give a pipeline before the site has its stream or table."""
        pause_s = _FIRST_RETRY_S
        while True:
            await asyncio.sleep(pause_s)
            for key in list(self._faults):
                async with self._installing:
                    if fault := self._faults.get(key):
                        await self._attempt(fault.name, fault.pipeline)
                        if key not in self._faults:
                            self._mended.add(key)
                            self.cache.withdraw_fault(fault.name)
            if self.branches.failed:
                async with self._installing:
                    for name in self.branches.failed.keys() - (await self._follow_shares()).keys():
                        self.shares.withdraw_fault(name)
            has_faults = self._faults or self.branches.failed
            pause_s = min(2 * pause_s, _LAST_RETRY_S) if has_faults else _FIRST_RETRY_S

    async def close(self) -> None:
        await self.branches.close()
        for one in self.running.values():
            await one.stop()
            with suppress(Unavailable):
                await one.journal.commit()
            await one.journal.close()
        self.means.spares.close()
        await self.means.outside.aclose()

    async def _install(self) -> dict[str, str]:
        async with self._installing:
            wanted, names = self.cache.specs, list(self.cache.versions)
            for key in (self.specs.keys() | self._faults.keys()) - set(map(fold, names)):
                await self._end(key)
                self.specs.pop(key, None)
                self._faults.pop(key, None)
            if not self._has_begun.is_set():
                for name in names:
                    with suppress(NarrowsError, ValidationError):
                        await self._resume(name, wanted.get(name))
                self._has_begun.set()
            for name, pipeline in wanted.items():
                if not (fault := self._faults.get(fold(name))) or fault.pipeline is not pipeline:
                    self._mended.discard(fold(name))
                    await self._attempt(name, pipeline)
            return {name: one.detail for name in wanted if (one := self._faults.get(fold(name)))}

    async def _install_shares(self) -> Mapping[str, str]:
        await self._has_begun.wait()
        async with self._installing:
            return await self._follow_shares()

    async def _follow_shares(self) -> Mapping[str, str]:
        """A pipeline that is no longer spread keeps its journal, as does one that is taken back."""
        local = {key for key, one in self.specs.items() if not one.is_spread}
        wanted = {name: one for name, one in self.shares.specs.items() if fold(name) not in local}
        held = set(map(fold, self.shares.versions))
        for key in self.branches.by_key.keys() - held:
            name = self.branches.by_key[key].name
            await self.branches.end(key, delete=key not in self.specs)
            if spread := self.specs.get(key):
                with suppress(NarrowsError, ValidationError):
                    await self._resume(name, None)
                self.specs[key] = spread
        return await self.branches.follow(wanted)

    async def _resume(self, name: str, wanted: Pipeline | None) -> None:
        """Go on with the version that was in force, whether or not it would now pass its check."""
        if await asyncio.to_thread((path := self._path(fold(name))).exists):
            journal = await asyncio.to_thread(Journal, path)
            await journal.close()
            if SHARE_MEMO not in journal.memos:
                await self._begin(name, Pipeline.model_validate_json(journal.book.pipeline))
        elif wanted and not wanted.continuous.outputs:
            await self._begin(name, wanted)

    async def _attempt(self, name: str, pipeline: Pipeline) -> None:
        key, written = fold(name), pipeline.model_dump_json()
        in_force = self.specs.get(key)
        try:
            is_same = in_force is pipeline or (in_force and in_force.model_dump_json() == written)
            # For one that is spread, what runs goes on until the manager gives this site a share.
            if is_same or pipeline.is_spread:
                self.specs[key] = pipeline
            else:
                await self.admission.check_stored(name, pipeline)
                await self._begin(name, pipeline)
        except NarrowsError as error:
            self._faults[key] = _Fault(name, pipeline, error.detail)
        else:
            self._faults.pop(key, None)

    async def _begin(self, name: str, pipeline: Pipeline) -> None:
        key, continuous = fold(name), pipeline.continuous
        await self.branches.end(key, delete=False)
        old = self.running.get(key)
        if not continuous.outputs:
            await self._end(key)
        elif not old or old.run.pipeline.model_dump_json() != continuous.model_dump_json():
            journal = old.journal if old else await asyncio.to_thread(Journal, self._path(key))
            begun = await self._relieve(old, continuous) if old else {}
            new = self.running[key] = Running(self.means, name, continuous, journal)
            # So that a row which is written as soon as the pipeline is accepted counts as new.
            with suppress(NarrowsError):
                await new.run.pin(begun)
            new.start()
        self.specs[key] = pipeline
        if one := self.running.get(key):
            with suppress(Unavailable):
                await one.journal.commit(pipeline=pipeline.model_dump_json())

    async def _relieve(self, old: Running, pipeline: Pipeline) -> dict[str, Place]:
        """Returns where the new sources start, which does not wait for the change."""
        sources, begun = self.means.sources(old.name, pipeline), {}
        with suppress(NarrowsError):
            places = await sources.pinned(known := await old.journal.places())
            begun = {name: one for name, one in places.items() if one != known.get(name)}
        if pipeline.runner == "embedded":
            await old.run.prepare(sources)
        await old.give_way()
        return begun

    async def _end(self, key: str) -> None:
        await self.branches.end(key, delete=False)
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
        feed = Feed(run.layout.outputs[output])
        return Point(run.journal, output, keep_s, feed)
