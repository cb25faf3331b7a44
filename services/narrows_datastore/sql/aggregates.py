"""The SQL for a fragment's states, sketches among them."""

from collections.abc import Sequence

from narrows.backends.sql.aggregates import STATES, Aggregate
from narrows_datastore.fragment import SKETCH, State
from narrows_datastore.sql import sketches


def partial_sql(state: State) -> str:
    clause = f" FILTER (WHERE {state.filter})" if state.filter else ""
    if state.kind == SKETCH:
        return _of_sketches(sketches.ADD, state, sketches.rows_sql(state.arguments) + clause)
    return STATES[state.kind].partial.format(*state.arguments, f=clause)


def merge_sql(state: State, column: str) -> str:
    if state.kind == SKETCH:
        return _of_sketches(sketches.MERGE, state, f"list({column})")
    return STATES[state.kind].merge.format(column)


def finish_sql(aggregate: Aggregate, merged: Sequence[str]) -> str:
    return aggregate.finish.format(*merged)


def _of_sketches(function: str, state: State, values: str) -> str:
    return f"{function}({sketches.kind_sql(state.form, state.settings)}, {values})"
