"""Answers a user's query for this site and all below it."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

from narrows.model.errors import NarrowsError, Unavailable
from narrows.model.limits import Limits
from narrows.model.link import Site
from narrows.model.names import fold
from narrows.model.sources import Source
from narrows.runtime.deadline import time_limit
from narrows.runtime.keyring import Grant
from narrows.runtime.worker_pool import Job
from narrows_datastore.fragment import Fragment
from narrows_datastore.holdings import Holdings
from narrows_datastore.jobs import (
    EVERY_TABLE,
    Format,
    Input,
    MakePlan,
    Plan,
    Reference,
    Rendered,
    RunFinal,
    Unbound,
)
from narrows_datastore.query.assembly import FromBelow
from narrows_datastore.query.children import Children
from narrows_datastore.query.explain import explain
from narrows_datastore.query.fanout import fan_out
from narrows_datastore.query.inputs import own_input, readable, replica_sources
from narrows_datastore.query.plans import Plans
from narrows_datastore.query.system_tables import PLANNED_NAMES, with_system_tables
from narrows_datastore.query.terms import FirstReply, Tally, Terms, ViewOutdated
from narrows_datastore.query.whole import for_unheard, gathered, joined, spread
from narrows_datastore.ranking.handover import CannotFinish, FirstRound, Handover
from narrows_datastore.replication.appraiser import Appraiser
from narrows_datastore.view import View
from narrows_datastore.workers import Workers

R = TypeVar("R")

_MAX_PLANS = 8
_REFRESH_SHARE = 0.25
_EXPLAINED = ("step", "runs_at", "sql")


@dataclass(frozen=True)
class Result:
    rendered: Rendered
    missing: dict[str, int | None]
    """The sites that did not answer, and the time up to which replicas stood in for each."""
    tally: Tally
    as_of: float | None = None
    """If replicas stood in for a site that was not asked, when they were last complete."""
    notes: Sequence[Source] = ()


@dataclass(frozen=True)
class Planned:
    """A plan and what it was made from. The view's files stay while it is in use."""

    job: MakePlan
    plan: Plan
    view: View
    sites: Sequence[Site]


@dataclass(frozen=True)
class Gathered:
    """For each fragment that was asked for, its input and the results that sites hold."""

    inputs: list[Input]
    firsts: list[list[FirstReply]]
    missing: dict[str, int | None]
    as_of: float | None
    notes: list[Source]


class Coordinator:
    def __init__(
        self,
        holdings: Holdings,
        workers: Workers,
        children: Children,
        appraiser: Appraiser,
        handover: Handover,
        heed: Callable[[Sequence[Source]], None],
    ) -> None:
        """`heed` learns what each answer has had to leave out."""
        self._heed = heed
        self._handover = handover
        self.holdings = holdings
        self.children = children
        self._appraiser = appraiser
        self._workers = workers
        self._plans = Plans(self.work)

    async def describe(self, sql: str, form: Format, grant: Grant, limits: Limits) -> Result:
        """The answer's columns, without running the query."""

        async def head(planned: Planned) -> Result:
            if planned.plan.explained is not None:
                plan = Plan((), "SELECT '', '', ''", _EXPLAINED)
                planned = replace(planned, plan=plan)
            return Result(await self.without_rows(planned, form, limits), {}, terms.tally)

        async with time_limit(limits.timeout_s) as deadline:
            terms = Terms(limits.allow_partial, deadline, limits.max_link_bytes)
            return await self.planning(sql, datetime.now(UTC), grant, limits, terms, head)

    async def answer(self, sql: str, form: Format, grant: Grant, limits: Limits) -> Result:
        async with time_limit(limits.timeout_s) as deadline:
            terms = Terms(
                limits.allow_partial,
                deadline,
                limits.max_link_bytes,
                max_staleness_s=limits.max_staleness_s,
            )
            run = partial(self.run, form=form, terms=terms, limits=limits)
            opening, now = self._handover.opening(limits), datetime.now(UTC)
            return await self.planning(
                sql, now, grant, limits, terms, run, lambda job: replace(job, opening=opening)
            )

    async def planning(
        self,
        sql: str,
        now: datetime,
        grant: Grant,
        limits: Limits,
        terms: Terms,
        use: Callable[[Planned], Awaitable[R]],
        adjust: Callable[[MakePlan], MakePlan] = lambda job: job,
        *,
        fresh: bool = False,
    ) -> R:
        """Plan the query and `use` that, again if the schemas turn out to have changed.

        Plans are made from remembered schemas, so that a query takes one round trip. With `fresh`,
        the children are asked for theirs first.
        """
        read = await self._plans.streams(sql, limits)
        for name in read:
            if name != EVERY_TABLE and name not in PLANNED_NAMES:
                grant.check(name)
        directory = self.holdings.directory
        sites = await directory.sites() if read and not limits.here_only else []
        refreshed, plans = not sites, 0
        while True:
            if fresh and not refreshed:
                timeout_s = min(terms.remaining_s(), limits.timeout_s) * _REFRESH_SHARE
                await directory.refresh_all(sites, timeout_s)
                refreshed = True
            plans += 1
            with self.holdings.view() as held:
                own = replace(held, below={}, held={}) if limits.here_only else held
                view = await with_system_tables(own, read, sites, directory, grant)
                try:
                    job = adjust(_planning(sql, now, set(map(fold, read)), view, sites, grant))
                    job = replace(job, resolution_s=limits.resolution_s, max_error=limits.max_error)
                    return await use(Planned(job, await self._plans.make(job, limits), view, sites))
                except Unbound as error:
                    if refreshed:
                        raise _with_caveat(error, sites, terms) from None
                    fresh = True
                except ViewOutdated:
                    if plans >= _MAX_PLANS:
                        raise

    async def work(self, job: Job[R], limits: Limits) -> R:
        """A job has a query's limit on time, even in an export that may wait long for the links."""
        async with time_limit(limits.timeout_s):
            return await self._workers.run(job)

    async def without_rows(self, planned: Planned, form: Format, limits: Limits) -> Rendered:
        plan = planned.plan
        inputs = [Input(one) for one in spread(planned.view, planned.sites, plan.fragments)]
        empty = replace(planned, plan=replace(plan, final=f"FROM ({plan.final}) LIMIT 0"))
        return await self.final(empty, inputs, form, limits)

    async def run(self, planned: Planned, form: Format, terms: Terms, limits: Limits) -> Result:
        plan, view, sites = planned.plan, planned.view, planned.sites
        max_bytes = limits.max_result_bytes
        if plan.explained is not None:
            job = RunFinal(explain(plan, view, sites), _EXPLAINED, (), form, max_bytes)
            return Result(await self._workers.run(job), {}, terms.tally)
        got = await self.gather(planned, terms)
        try:
            for number, replies in enumerate(got.firsts):
                if replies:
                    first = FirstRound(got.inputs[number], replies, got.missing, view, sites)
                    got.inputs[number], later = await self._handover.finish(first, terms, limits)
                    got.missing.update(later.missing)
                    got.notes.extend(later.sources)
        except CannotFinish:
            got = await self.gather(unranked(planned), terms)
        rendered = await self.final(planned, got.inputs, form, limits)
        return self.result(rendered, got, terms)

    def result(self, rendered: Rendered, got: Gathered, terms: Terms) -> Result:
        self._heed(rendered.notes)
        return Result(rendered, got.missing, terms.tally, got.as_of, [*got.notes, *rendered.notes])

    async def gather(self, planned: Planned, terms: Terms) -> Gathered:
        view, sites = planned.view, planned.sites
        asked = spread(view, sites, planned.plan.fragments)
        inputs, below = await self._inputs(asked, view, sites, terms)
        missing, spared = below.missing, below.spared
        if again := for_unheard(view, sites, asked, {*missing, *below.unasked}):
            down = {"connected": False}
            known = [s.model_copy(update=down) if s.name in missing else s for s in sites]
            more, late = await self._inputs(again, view, known, terms)
            inputs = list(map(joined, inputs, more))
            missing, spared = late.missing | missing, spared + late.spared
            below.notes += late.notes
        if not terms.bulk:
            self._appraiser.note(spared)
        notes = below.notes + [note for one in inputs for note in one.notes]
        return Gathered(inputs, below.firsts, missing, below.as_of, notes)

    async def final(
        self, planned: Planned, inputs: Sequence[Input], form: Format, limits: Limits
    ) -> Rendered:
        plan, held = planned.plan, planned.view.references
        references = tuple(Reference(name, held[fold(name)].rows) for name in plan.references)
        whole = tuple(gathered(inputs))
        job = RunFinal(plan.final, plan.names, whole, form, limits.max_result_bytes, references)
        return await self.work(job, limits)

    async def _inputs(
        self, fragments: Sequence[Fragment], view: View, sites: Sequence[Site], terms: Terms
    ) -> tuple[list[Input], FromBelow]:
        below = await fan_out(self.children, view, sites, fragments, terms)
        inputs = (self._input(one, number, view, below) for number, one in enumerate(fragments))
        return await asyncio.to_thread(lambda: list(inputs)), below

    def _input(self, fragment: Fragment, number: int, view: View, below: FromBelow) -> Input:
        sources = list(below.sources[number])
        for (site, key), vouched in below.vouched.items():
            if key == fold(fragment.stream) and not fragment.is_whole:
                usable = readable(fragment, vouched.replicas)
                sources += replica_sources(fragment, site, usable)
        given = Input(fragment, tuple(sources), tuple(below.payloads[number]))
        if fragment.step:  # Its scans follow it, and have this site's rows.
            return given
        return joined(own_input(fragment, view, self.holdings.store), given)


def unranked(planned: Planned) -> Planned:
    fragments = tuple(fragment.unranked() for fragment in planned.plan.fragments)
    return replace(planned, plan=replace(planned.plan, fragments=fragments))


def _planning(
    sql: str, now: datetime, keys: set[str], view: View, sites: Sequence[Site], grant: Grant
) -> MakePlan:
    """It tells of no stream or table that the grant does not cover."""
    listed = (*view.known(), *(key for key in view.references if key not in PLANNED_NAMES))
    readable = list(filter(grant.covers, listed))
    if EVERY_TABLE in keys:
        keys = {*readable, *keys.intersection(PLANNED_NAMES)}
    tables = {key: table for key in keys if (table := view.table(key))}
    references = {key: view.references[key] for key in keys & view.references.keys()}
    kept = (site for key in keys for site in view.schemas(key).kept)
    names = tuple(sorted({view.site, *(site.name for site in sites), *kept}))
    known = tuple(readable) if keys.difference(tables, references) else ()
    return MakePlan(sql, now, tables, names, references, known)


def _with_caveat(error: Unbound, sites: Sequence[Site], terms: Terms) -> NarrowsError:
    if not (down := [site.name for site in sites if not site.connected]):
        return error
    caveat = (
        f"These sites are out of reach, and may have newer streams or columns: {', '.join(down)}."
    )
    if "stream" in error.facts and not terms.allow_partial:
        return Unavailable(f"{error.detail} {caveat}", missing_sites=down)
    return Unbound(f"{error.detail}\n{caveat}", **error.facts)
