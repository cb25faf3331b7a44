"""The SQL that makes a step's rows of its inputs' rows."""

from collections.abc import Sequence
from typing import assert_never

from narrows.model.names import sql_name
from narrows_datastore.sql.interval_sql import intervals_sql
from narrows_datastore.steps import AsOf, Intervals, Step, Windows


def step_sql(step: Step, inputs: Sequence[str]) -> str:
    """A query over `inputs`, which are queries too."""
    match step:
        case Windows():
            calls = ", ".join(f"{sql} AS {sql_name(name)}" for name, sql in step.calls.items())
            return f"SELECT *, {calls} FROM ({inputs[0]})"
        case AsOf():
            names = (f"{sql_name(old)} AS {sql_name(new)}" for new, old in step.renamed.items())
            return (
                f"SELECT * FROM ({inputs[0]}) ASOF {'LEFT ' * step.outer}JOIN "
                f"(SELECT {', '.join(names)} FROM ({inputs[1]})) ON {step.condition}"
            )
        case Intervals():
            return intervals_sql(step, inputs[0])
    assert_never(step)


def step_text(step: Step, inputs: Sequence[str]) -> str:
    """The same for people to read, which for intervals is a summary."""
    if not isinstance(step, Intervals):
        return step_sql(step, inputs)
    measures = ", ".join(f"{one.kind} {one.value}" for one in step.measures)
    cuts = [*(cut.bucket for cut in step.cuts), *step.within]
    text = f"intervals of {measures} for each {', '.join(step.series)} FROM ({inputs[0]})"
    return f"{text} cut by {', '.join(cuts)}" if cuts else text
