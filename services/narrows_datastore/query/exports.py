"""Plans an export, and answers its slices. The site keeps nothing of it between requests."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from narrows.model.batch import MAX_TIME_US, MIN_TIME_US, rfc3339
from narrows.model.errors import BadInput, Conflict, NarrowsError
from narrows.model.exports import (
    SLICE_WITHIN_S,
    Basis,
    Estimate,
    ExportPlan,
    Form,
    Slice,
    Slicing,
    Span,
)
from narrows.model.limits import Limits
from narrows.model.names import SEQ, SITE, TIME, fold, sql_name
from narrows.runtime.deadline import time_limit
from narrows.runtime.keyring import Grant
from narrows_datastore.fragment import Bound, Fragment
from narrows_datastore.jobs import FindSlicing, MakePlan, Table
from narrows_datastore.messages import ScanAsk
from narrows_datastore.query.coordinator import Coordinator, Planned, Result
from narrows_datastore.query.survey import survey
from narrows_datastore.query.terms import Terms
from narrows_datastore.query.whole import spread


class Exports:
    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator

    async def plan(self, sql: str, form: Form, grant: Grant, limits: Limits) -> ExportPlan:
        coordinator, now = self._coordinator, datetime.now(UTC)

        async def describe(planned: Planned) -> ExportPlan:
            slicing, scans = await self._slicing(planned, limits), _scans(planned)
            head = await coordinator.without_rows(planned, form, limits)
            found = await survey(
                coordinator.children, planned.view, planned.sites, scans, terms, for_parent=False
            )
            # Nothing is known of a missing site's times, and it may return.
            unknown = [Span(MIN_TIME_US, MAX_TIME_US, 0)] if found.missing else []
            return ExportPlan(
                basis=self._basis(planned),
                slicing=None if isinstance(slicing, str) else slicing,
                whole_because=slicing if isinstance(slicing, str) else "",
                head=head.body,
                estimate=Estimate(
                    link_bytes=found.size,
                    links=found.links,
                    rows=sum(span.rows for span in found.spans),
                    rows_here=found.rows_here,
                    upper_bound=not all(map(_ships_all, planned.plan.fragments)),
                ),
                spans=found.spans + unknown,
                missing_sites=sorted(found.missing),
                stopped_sites=sorted(found.stopped),
            )

        async with time_limit(limits.timeout_s) as deadline:
            terms = Terms(limits.allow_partial, deadline, limits.max_link_bytes)
            return await coordinator.planning(sql, now, grant, limits, terms, describe, fresh=True)

    async def slice(
        self, sql: str, basis: Basis, wanted: Slice | None, form: Form, grant: Grant, limits: Limits
    ) -> Result:
        """Without `wanted`, the whole answer. An error has the fact `link_bytes`."""
        coordinator = self._coordinator

        async def run(planned: Planned) -> Result:
            self._check_unchanged(planned, basis)
            slicing = await self._slicing(planned, limits)
            if wanted:
                if isinstance(slicing, str):
                    raise BadInput(
                        f"The query cannot be sliced, as it {slicing}. Ask for it whole."
                    )
                (fragment,) = planned.plan.fragments
                table = planned.job.tables[fold(fragment.stream)]
                fragments = (_sliced(fragment, table, wanted, basis.part_by),)
                planned = replace(planned, plan=replace(planned.plan, fragments=fragments))
            return await coordinator.run(planned, form, terms, limits)

        async with time_limit(SLICE_WITHIN_S) as deadline:
            terms = Terms(
                limits.allow_partial,
                deadline,
                limits.max_link_bytes,
                bulk=True,
                max_result_bytes=limits.max_result_bytes,
            )
            try:
                return await coordinator.planning(
                    sql, basis.now, grant, limits, terms, run, lambda job: _as_then(job, basis)
                )
            except NarrowsError as error:
                error.facts["link_bytes"] = terms.tally.link_bytes
                raise

    async def _slicing(self, planned: Planned, limits: Limits) -> Slicing | str:
        plan, job = planned.plan, planned.job
        if plan.explained is not None:
            raise BadInput("An export takes a SELECT. Run EXPLAIN with `narrows query`.")
        if len(streams := {scan.stream for one in plan.fragments for scan in one.scans}) != 1:
            return "reads several streams" if streams else "reads no stream"
        timed = any(TIME in map(fold, one.rows.column_names) for one in job.references.values())
        slicing = await self._coordinator.work(FindSlicing(job.sql, streams.pop(), timed), limits)
        first, *more = plan.fragments
        combines = more or _combines_rows(first)
        return "combines rows" if combines and isinstance(slicing, Slicing) else slicing

    def _basis(self, planned: Planned) -> Basis:
        job, part_by = planned.job, {SITE}
        for key, table in job.tables.items():
            schemas = planned.view.schemas(key)
            # An overwrite moves a series row to a later commit, and never changes its tags.
            merges = all(one.identity == "series" for one in schemas.sites.values())
            part_by.update(table.tags if merges and schemas.sites else [SEQ])
        return Basis(
            now=job.now,
            columns={key: dict(table.columns) for key, table in job.tables.items()},
            tables=self._versions(job),
            part_by=sorted(part_by),
        )

    def _versions(self, job: MakePlan) -> dict[str, str]:
        kept = self._coordinator.holdings.shelf.tables
        return {key: kept[key].entry.version for key in job.references if key in kept}

    def _check_unchanged(self, planned: Planned, basis: Basis) -> None:
        for key, version in self._versions(planned.job).items():
            if basis.tables.get(key) != version:
                raise Conflict(f"The table {key!r} has been replaced since the export began.")
        for scan in (scan for one in planned.plan.fragments for scan in one.scans):
            then = {fold(n): kind for n, kind in basis.columns.get(fold(scan.stream), {}).items()}
            for name, kind in scan.columns.items():
                if then.get(fold(name), kind) != kind:
                    raise Conflict(
                        f"The column {name!r} of {scan.stream!r} was {then[fold(name)]} when the "
                        f"export began, and is now {kind}. A file has one type for it."
                    )


def _as_then(job: MakePlan, basis: Basis) -> MakePlan:
    """Without the columns that the streams have gained since."""

    def earlier(table: Table, names: Sequence[str]) -> Table:
        spelt = {fold(name): name for name in table.columns}
        kept = {name: spelt[fold(name)] for name in names if fold(name) in spelt}
        return replace(
            table,
            columns={then: table.columns[now] for then, now in kept.items()},
            conflicts={t: table.conflicts[n] for t, n in kept.items() if n in table.conflicts},
            tags=tuple(then for then, now in kept.items() if now in table.tags),
        )

    tables = {
        key: earlier(table, [TIME, *basis.columns[key], SITE]) if key in basis.columns else table
        for key, table in job.tables.items()
    }
    return replace(job, tables=tables)


def _sliced(fragment: Fragment, table: Table, wanted: Slice, part_by: Sequence[str]) -> Fragment:
    first, last = (f"CAST('{rfc3339(t)}' AS TIMESTAMPTZ)" for t in (wanted.first, wanted.last))
    columns: dict[str, str] = {**fragment.columns, TIME: "TIMESTAMPTZ"}
    filters = [f"({sql_name(TIME)} BETWEEN {first} AND {last})"]
    if wanted.parts > 1:
        words = [name for name in table.columns if name == SITE or name in part_by]
        columns |= {name: table.columns[name] for name in words}
        key = f"md5_number_lower(concat_ws(',', {', '.join(map(sql_name, words))})) >> 32"
        if SEQ in part_by:
            columns[SEQ], key = "BIGINT", f"CAST({key} AS BIGINT) + {SEQ}"
        filters.append(f"(({key}) % {wanted.parts} = {wanted.part})")
    return fragment.model_copy(
        update={
            "columns": columns,
            "filters": (*filters, *fragment.filters),
            "bounds": (*fragment.bounds, Bound(column=TIME, low=wanted.first, high=wanted.last)),
        }
    )


def _scans(planned: Planned) -> list[ScanAsk]:
    """Each with only what chooses files and columns."""
    view, scans = planned.view, []
    for fragment in spread(view, planned.sites, planned.plan.fragments):
        # This site's rows for a step are in the scans that follow it.
        for scan in (fragment.without([view.site]) if fragment.step else fragment).scans:
            columns = dict(scan.columns)
            if not (scan.states or any(TIME in key for key in scan.keys)):
                columns.pop(TIME, None)  # It is only filtered by.
            bare = Fragment(stream=scan.stream, columns=columns, bounds=scan.bounds, skip=scan.skip)
            scans.append(ScanAsk(scan=bare, reuses=not fragment.is_whole))
    return scans


def _ships_all(fragment: Fragment) -> bool:
    """Whether its result has every row of a range of time."""
    by_time = sum(bound.column == TIME for bound in fragment.bounds)
    return not _combines_rows(fragment) and len(fragment.filters) <= by_time


def _combines_rows(fragment: Fragment) -> bool:
    return fragment.is_whole or fragment.grouped or fragment.limit is not None
