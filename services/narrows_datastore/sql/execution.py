"""Runs fragments and final steps."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from narrows.algorithms.keys import can_name
from narrows.algorithms.topk.node import RankedList
from narrows.formats.topk import encode_replies, whole_bytes
from narrows.formats.wire import decode_table, encode_table
from narrows_datastore.fragment import Fragment
from narrows_datastore.jobs import (
    Appraise,
    Input,
    MergeResults,
    Partial,
    Rendered,
    RenderRows,
    RunFinal,
    RunFragment,
)
from narrows_datastore.sql.engine import Connection, run, types_of
from narrows_datastore.sql.novelty import novel
from narrows_datastore.sql.render import fetch, render
from narrows_datastore.sql.scan import result_view
from narrows_datastore.sql.sources import register, register_table, rows_sql
from narrows_datastore.sql.statements import (
    TRACE,
    empty_result,
    over_results,
    over_rows,
    result_columns,
    stepped_rows,
)

_SAMPLE_BYTES = 2**20


def run_fragment(db: Connection, job: RunFragment) -> Partial:
    """The fragment's result over the input, less the groups that are remembered."""
    fragment, query = job.input.fragment, _results(db, job.input, traced=True)
    if job.input.payloads:
        query = over_results(fragment, query)
    (traced, overflowed), fates = fetch(db.sql(query), job.max_bytes), b""
    if not overflowed and (first := _ranked(fragment, traced)):
        return first
    if job.remembered is not None and len(traced) and not overflowed:
        send, fates = novel(db, fragment, traced.drop_columns(TRACE), job.remembered)
        traced = traced.filter(send)
    return Partial(_payload(traced), _shares(traced, 1 / max(1, len(traced))), overflowed, fates)


def appraise(db: Connection, job: Appraise) -> Partial:
    """Of a large result, the payload is a sample, and the shares add up to more than 1."""
    query = _results(db, job.input, traced=True)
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
    fragment = job.input.fragment
    names, merged = (
        result_columns(fragment),
        over_results(fragment, _results(db, job.input, traced=True)),
    )
    return render(db, f"SELECT {', '.join(names)} FROM ({merged})", names, "arrow", job.max_bytes)


def run_final(db: Connection, job: RunFinal) -> Rendered:
    for reference in job.references:
        register_table(db, reference)
    for number, one in enumerate(job.inputs):
        run(db, f"CREATE TEMP VIEW {result_view(number)} AS {_results(db, one)}")
    return render(db, job.final, job.names, job.format, job.max_bytes)


def render_rows(db: Connection, job: RenderRows) -> Rendered:
    rows = f"FROM {register(db, job.table)}"
    return render(db, rows, job.table.column_names, job.format, job.max_bytes)


def _results(db: Connection, one: Input, *, traced: bool = False) -> str:
    """The fragment's results from the rows here and from below, not yet merged."""
    if one.fragment.step:
        rows = stepped_rows(one.fragment, (_results(db, part) for part in one.parts))
    else:
        rows = rows_sql(db, one.fragment, one.sources)
    local = over_rows(one.fragment, rows, traced=traced)
    if not one.payloads:
        return local
    tables = [decode_table(part) if isinstance(part, bytes) else part for part in one.payloads]
    remote = register(db, pa.concat_tables(tables, promote_options="permissive"))
    types = types_of(db, empty_result(one.fragment))
    items = [f"CAST(c{number} AS {kind})" for number, kind in enumerate(types)]
    items += ["NULL" for _ in TRACE if traced]
    return f"({local}) UNION ALL SELECT {', '.join(items)} FROM {remote}"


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
