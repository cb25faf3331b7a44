"""Runs fragments and final steps."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from narrows.algorithms.keys import can_name
from narrows.algorithms.topk.node import RankedList
from narrows.backends.sql.confined import Connection, run
from narrows.formats.topk import encode_replies, whole_bytes
from narrows.formats.wire import encode_table
from narrows_datastore.fragment import Fragment
from narrows_datastore.jobs import (
    Appraise,
    FitRollups,
    Fitting,
    MergeResults,
    Partial,
    Rendered,
    RenderRows,
    RunFinal,
    RunFragment,
)
from narrows_datastore.sql.novelty import novel
from narrows_datastore.sql.render import fetch, render
from narrows_datastore.sql.restriction import sketch_notes
from narrows_datastore.sql.results import results_of
from narrows_datastore.sql.scan import result_view
from narrows_datastore.sql.sources import register, register_table
from narrows_datastore.sql.statements import TRACE, result_columns
from narrows_datastore.sql.summary_results import over_summaries

_SAMPLE_BYTES = 2**20


def run_fragment(db: Connection, job: RunFragment) -> Partial:
    """The fragment's result over the input, less the groups that are remembered."""
    fragment, results = job.input.fragment, results_of(db, job.input, traced=True)
    (traced, overflowed), fates = fetch(db.sql(results.merged(fragment)), job.max_bytes), b""
    notes = tuple(results.notes)
    if not overflowed and (first := _ranked(fragment, traced)):
        return replace(first, notes=notes)
    if job.remembered is not None and len(traced) and not overflowed:
        send, fates = novel(db, fragment, traced.drop_columns(TRACE), job.remembered)
        traced = traced.filter(send)
    shares = _shares(traced, 1 / max(1, len(traced)))
    return Partial(_payload(traced), shares, overflowed, fates, notes=notes)


def fit_rollups(db: Connection, job: FitRollups) -> Fitting:
    found = over_summaries(db, job.input.fragment, job.input.sources)
    return Fitting(frozenset(found.rollups), tuple(n for n in found.notes if n.use == "wanted"))


def appraise(db: Connection, job: Appraise) -> Partial:
    """Of a large result, the payload is a sample, and the shares add up to more than 1."""
    query = results_of(db, job.input, traced=True).merged(job.input.fragment)
    sample, overflowed = fetch(db.sql(query), _SAMPLE_BYTES)
    if first := _ranked(job.input.fragment, sample):
        return replace(first, ranked=None)
    rows, weights = sample, np.ones(1)
    if overflowed:
        counting = f"SELECT {', '.join(TRACE)}, count(*) AS n FROM ({query}) GROUP BY ALL"
        rows = db.sql(counting).to_arrow_table()
        weights = np.asarray(rows["n"])
    return Partial(_payload(sample), _shares(rows, weights / max(1, len(sample))), overflowed)


def merge_results(db: Connection, job: MergeResults) -> Rendered:
    fragment, results = job.input.fragment, results_of(db, job.input, traced=True)
    names = result_columns(fragment)
    query = f"SELECT {', '.join(names)} FROM ({results.merged(fragment)})"
    return replace(render(db, query, names, "arrow", job.max_bytes), notes=tuple(results.notes))


def run_final(db: Connection, job: RunFinal) -> Rendered:
    notes = []
    for reference in job.references:
        register_table(db, reference)
    for number, one in enumerate(job.inputs):
        results = results_of(db, one)
        run(db, f"CREATE TEMP VIEW {result_view(number)} AS {results.sql}")
        notes += results.notes + sketch_notes(one.fragment)
    return replace(render(db, job.final, job.names, job.format, job.max_bytes), notes=tuple(notes))


def render_rows(db: Connection, job: RenderRows) -> Rendered:
    rows = f"FROM {register(db, job.table)}"
    return render(db, rows, job.table.column_names, job.format, job.max_bytes)


def _ranked(fragment: Fragment, traced: pa.Table) -> Partial | None:
    """The first reply of a top-k, unless the result is better sent whole."""
    rows, opening = traced.drop_columns(TRACE), fragment.ranking
    if not opening or len(rows) < max(1, opening.min_keys) or opening.algorithm == "naive":
        return None
    if not all(map(can_name, rows.schema.types)):
        return None
    if (ranked := RankedList(rows, opening, whole_bytes(rows))).goes_whole:
        return None
    return Partial(encode_replies([ranked.first()]), _shares(traced, 1 / len(rows)), ranked=ranked)


def _payload(traced: pa.Table) -> bytes:
    return encode_table(traced.drop_columns(TRACE)) if len(traced) else b""


def _shares(traced: pa.Table, weights: np.ndarray | float) -> dict[int, float]:
    """Each row's weight, spread evenly from the first piece behind it to the last."""
    first, last = (np.asarray(traced[name].fill_null(-1)) for name in TRACE)
    if not (charged := first >= 0).any():
        return {}
    spread, pieces = (weights / (last - first + 1))[charged], int(last.max()) + 2
    steps = np.bincount(first[charged], spread, pieces)
    steps -= np.bincount(last[charged] + 1, spread, pieces)
    return {piece: share for piece, share in enumerate(np.cumsum(steps).tolist()) if share > 1e-12}
