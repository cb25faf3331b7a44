"""Any of the library's aggregators, over the rows of this site and all below it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from narrows.model.errors import BadInput
from narrows.model.limits import Limits
from narrows.model.names import sql_name
from narrows.runtime.deadline import time_limit
from narrows.runtime.keyring import Grant
from narrows_datastore.fragment import SKETCH, Fragment, State
from narrows_datastore.jobs import AskSketch, CheckCondition, CheckFragments, Format, Unbound
from narrows_datastore.query.coordinator import Coordinator, Planned, Result
from narrows_datastore.query.selection import where_sql
from narrows_datastore.query.terms import Terms


@dataclass(frozen=True)
class Rows:
    where: str | None
    since: datetime | None
    until: datetime | None


@dataclass(frozen=True)
class SketchQuestion:
    stream: str
    form: str
    columns: Sequence[str]
    settings: Mapping[str, Any]
    keywords: Mapping[str, Any]
    sides: Sequence[Rows]
    """With two, the answer is their difference."""


async def sketch(
    coordinator: Coordinator, asked: SketchQuestion, form: Format, grant: Grant, limits: Limits
) -> Result:
    """It is planned as a count of each column, and sketches then take the counts' place."""

    async def run(planned: Planned) -> Result:
        counts = planned.plan.fragments
        if len(counts) > len(asked.sides) or not all(one.grouped for one in counts):
            raise BadInput("`where` may only compute on the stream's columns. Simplify it.")
        unchecked = tuple(_sketching(one, asked) for one in counts)
        fragments = await coordinator.work(CheckFragments(unchecked), limits)
        plan = replace(planned.plan, fragments=tuple(fragments))
        got = await coordinator.gather(replace(planned, plan=plan), terms)
        inputs = (got.inputs[0], got.inputs[-1])[: len(asked.sides)]
        job = AskSketch(inputs, asked.keywords, form, limits.max_result_bytes)
        return coordinator.result(await coordinator.work(job, limits), got, terms)

    async with time_limit(limits.timeout_s) as deadline:
        terms, selects = Terms(limits.allow_partial, deadline, limits.max_link_bytes), []
        stream = sql_name(asked.stream)
        counts = ", ".join(f"count({stream}.{sql_name(name)})" for name in asked.columns)
        for rows in asked.sides:
            condition = rows.where and await coordinator.work(CheckCondition(rows.where), limits)
            where = where_sql(condition, rows.since, rows.until)
            selects.append(f"SELECT {counts} FROM {stream}{where}")
        try:
            sql = " UNION ALL ".join(selects)
            return await coordinator.planning(sql, datetime.now(UTC), grant, limits, terms, run)
        except Unbound as error:  # The line that it may point to is not the user's.
            raise BadInput(error.detail.partition("\n\nLINE ")[0], **error.facts) from None


def _sketching(counts: Fragment, asked: SketchQuestion) -> Fragment:
    if len(counts.states) != len(asked.columns):
        raise BadInput("`columns` names a column twice. Name each once.")
    columns = tuple(state.arguments[0] for state in counts.states)
    state = State(kind=SKETCH, arguments=columns, form=asked.form, settings=dict(asked.settings))
    return counts.model_copy(update={"states": (state,)})
