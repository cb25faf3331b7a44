"""The first round of a top-k that was asked of the topk service. It runs as a query does."""

import difflib
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import pyarrow as pa

from narrows.formats.parts import join_parts
from narrows.formats.wire import count_rows
from narrows.model.errors import BadInput
from narrows.model.limits import Limits
from narrows.model.names import TIME, fold, sql_name
from narrows.model.topk import ListsAsk, Opened, Progress, Selection
from narrows.runtime.deadline import time_limit
from narrows.runtime.keyring import Grant
from narrows_datastore import messages
from narrows_datastore.jobs import CheckCondition, Input, MakePlan, Unbound
from narrows_datastore.query.coordinator import Coordinator, Planned, unranked
from narrows_datastore.query.selection import where_sql
from narrows_datastore.query.terms import Terms
from narrows_datastore.ranking.handover import FirstRound, Handover


class Selections:
    def __init__(self, coordinator: Coordinator, handover: Handover) -> None:
        self._coordinator = coordinator
        self._handover = handover

    async def open(self, ask: ListsAsk, limits: Limits) -> bytes:
        coordinator, where = self._coordinator, ask.selection.where
        grant = Grant(ask.asker, frozenset({"read"}), ask.streams)
        async with time_limit(limits.timeout_s) as deadline:
            terms = Terms(limits.allow_partial, deadline, limits.max_link_bytes)
            condition = where and await coordinator.work(CheckCondition(where), limits)
            try:
                return await coordinator.planning(
                    _sql(ask.selection, condition, ask.opening.k),
                    datetime.now(UTC),
                    grant,
                    limits,
                    terms,
                    partial(self._open, ask, terms, limits),
                    partial(_checked, ask),
                )
            except Unbound as error:  # The line that it may point to is not the user's.
                raise BadInput(error.detail.partition("\n\nLINE ")[0], **error.facts) from None

    async def _open(self, ask: ListsAsk, terms: Terms, limits: Limits, planned: Planned) -> bytes:
        # With a second fragment, the condition reads a stream, and sites cannot apply it.
        planned = planned if len(planned.plan.fragments) == 1 else unranked(planned)
        got = await self._coordinator.gather(planned, terms)
        progress = Progress(
            items=sum(map(_items, got.inputs)),
            links=terms.tally.links,
            drawn_bytes=terms.tally.drawn_bytes,
            missing=got.missing,
            sources=got.notes,
        )
        if any(got.firsts):
            first = FirstRound(
                got.inputs[0], got.firsts[0], got.missing, planned.view, planned.sites
            )
            return await self._handover.message(first, progress, terms, limits)
        leading = await self._coordinator.final(planned, got.inputs, "arrow", limits)
        stream = fold(ask.selection.stream)
        progress.sources += leading.notes
        opened = Opened(stream=stream, opening=ask.opening, limits=limits, progress=progress)
        return b"".join(join_parts([messages.encode(opened), leading.body]))


def _checked(ask: ListsAsk, job: MakePlan) -> MakePlan:
    """DuckDB would refuse these too, but in terms of SQL that the asker has not written."""
    selection, key = ask.selection, fold(ask.selection.stream)
    if table := job.tables.get(key):
        names, unsettled = list(table.columns), table.conflicts
        no_numbers = {name for name in names if table.columns[name] in ("VARCHAR", "TIMESTAMPTZ")}
        no_numbers -= unsettled.keys()  # The planner names the sites that disagree.
    elif reference := job.references.get(key):
        names = reference.rows.column_names
        no_numbers = {one.name for one in reference.rows.schema if _is_no_number(one.type)}
    else:
        return job  # The planner names the nearest stream.
    spelled = {fold(name): name for name in names}
    time = TIME if selection.since or selection.until else None
    for name in filter(None, (*selection.keys, selection.summed, time)):
        if fold(name) not in spelled:
            nearest = difflib.get_close_matches(fold(name), spelled, 1)
            hint = f"Did you mean {spelled[nearest[0]]!r}?" if nearest else "DESCRIBE lists them."
            raise Unbound(f"{selection.stream!r} has no column {name!r}. {hint}")
    if selection.summed and spelled[fold(selection.summed)] in no_numbers:
        raise Unbound(
            f"The column {selection.summed!r} does not hold numbers. Sum one that does, or take "
            "count(*)."
        )
    return replace(job, opening=ask.opening)


def _is_no_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_temporal(kind))


def _sql(selection: Selection, condition: str | None, k: int) -> str:
    stream = sql_name(selection.stream)
    keys = [f"{stream}.{sql_name(key)}" for key in selection.keys]
    score = f"sum({stream}.{sql_name(selection.summed)})" if selection.summed else "count(*)"
    where = where_sql(condition, selection.since, selection.until)
    places = ", ".join(str(place) for place in range(1, len(keys) + 1))
    return (
        f"SELECT {', '.join(keys)}, {score} FROM {stream}{where} GROUP BY {places} "
        f"ORDER BY {len(keys) + 1} DESC, {places} LIMIT {k}"
    )


def _items(one: Input) -> int:
    return sum(
        len(part) if isinstance(part, pa.Table) else count_rows(part) for part in one.payloads
    )
