"""Runs fragments and final steps."""

import numpy as np
import pyarrow as pa

from narrows.formats.wire import decode_table, encode_table
from narrows_datastore.jobs import Input, Partial, Rendered, RenderRows, RunFinal, RunFragment
from narrows_datastore.sql.engine import Connection, run, types_of
from narrows_datastore.sql.render import fetch, render
from narrows_datastore.sql.scan import result_view
from narrows_datastore.sql.sources import register, rows_sql
from narrows_datastore.sql.statements import empty_result, over_results, over_rows


def run_fragment(db: Connection, job: RunFragment) -> Partial:
    """The fragment's result over the input. Where it merges payloads, there are no shares."""
    fragment = job.input.fragment
    if job.input.payloads:
        table, overflowed = fetch(
            db.sql(over_results(fragment, _results(db, job.input))), job.max_bytes
        )
        return Partial(_payload(table), {}, overflowed)

    query = over_rows(fragment, rows_sql(db, fragment, job.input.sources), traced=True)
    traced, overflowed = fetch(db.sql(query), job.max_bytes)
    shares = _shares(np.asarray(traced["first_piece"]), np.asarray(traced["last_piece"]))
    return Partial(_payload(traced.drop_columns(["first_piece", "last_piece"])), shares, overflowed)


def run_final(db: Connection, job: RunFinal) -> Rendered:
    for number, one in enumerate(job.inputs):
        run(db, f"CREATE TEMP VIEW {result_view(number)} AS {_results(db, one)}")
    return render(db, job.final, job.names, job.format, job.max_bytes)


def render_rows(db: Connection, job: RenderRows) -> Rendered:
    rows = f"FROM {register(db, job.table)}"
    return render(db, rows, job.table.column_names, job.format, job.max_bytes)


def _results(db: Connection, one: Input) -> str:
    """The fragment's results from the rows here and from below, not yet merged."""
    local = f"({over_rows(one.fragment, rows_sql(db, one.fragment, one.sources))})"
    if not one.payloads:
        return local
    tables = [decode_table(payload) for payload in one.payloads]
    remote = register(db, pa.concat_tables(tables, promote_options="permissive"))
    types = types_of(db, empty_result(one.fragment))
    items = ", ".join(f"CAST(c{number} AS {kind})" for number, kind in enumerate(types))
    return f"{local} UNION ALL SELECT {items} FROM {remote}"


def _payload(table: pa.Table) -> bytes:
    return encode_table(table) if len(table) else b""


def _shares(first: np.ndarray, last: np.ndarray) -> dict[int, float]:
    """Each row's weight, spread evenly from the first piece behind it to the last."""
    if not len(first):
        return {}
    pieces, weights = int(last.max()) + 2, 1 / (last - first + 1) / len(first)
    steps = np.bincount(first, weights, pieces) - np.bincount(last + 1, weights, pieces)
    return {piece: share for piece, share in enumerate(np.cumsum(steps).tolist()) if share > 1e-12}
