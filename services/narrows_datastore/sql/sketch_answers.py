"""Puts a question to the one sketch that a fragment's results merge into."""

import inspect
from dataclasses import replace

from narrows.algorithms.summaries.aggregator import Aggregator, create, deserialise
from narrows.backends.sql.confined import Connection
from narrows.model.errors import BadInput
from narrows.model.sources import Source
from narrows_datastore.jobs import AskSketch, Input, Rendered, RenderRows
from narrows_datastore.sql.execution import render_rows
from narrows_datastore.sql.results import results_of
from narrows_datastore.sql.scan import state_column
from narrows_datastore.sql.summary_results import sketch_note


def ask_sketch(db: Connection, job: AskSketch) -> Rendered:
    notes: list[Source] = []
    sketch, *others = [_merged(db, one, notes) for one in job.inputs]
    if (ask := getattr(sketch, "difference" if others else "query", None)) is None:
        raise BadInput(f"The form {sketch.kind!r} has no difference. Ask for each side.")
    try:
        rows = ask(*others, **job.keywords)
    except (TypeError, ValueError) as error:
        known = ", ".join(list(inspect.signature(ask).parameters)[len(others) :]) or "nothing"
        raise BadInput(f"`ask` is not valid: {error}. {sketch.kind!r} takes {known}.") from None
    rendered = render_rows(db, RenderRows(rows, job.format, job.max_bytes))
    return replace(rendered, notes=tuple(notes))


def _merged(db: Connection, one: Input, notes: list[Source]) -> Aggregator:
    results, (state,) = results_of(db, one, traced=True), one.fragment.states
    rows = db.sql(f"SELECT {state_column(0)} FROM ({results.merged(one.fragment)})").fetchall()
    content = rows[0][0] if rows else None
    sketch = deserialise(content) if content else create(state.form, **state.settings)
    notes += [*results.notes, sketch_note(one.fragment, state.form, sketch.error)]
    return sketch
