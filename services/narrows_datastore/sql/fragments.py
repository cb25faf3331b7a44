"""Writes down, as a fragment, what the rules have decided for a scan."""

from collections.abc import Sequence, Set
from dataclasses import replace

from narrows_datastore.fragment import Fragment
from narrows_datastore.jobs import MakePlan
from narrows_datastore.sql.derived import Derived
from narrows_datastore.sql.rules.latest import latest_by
from narrows_datastore.sql.rules.pruning import bounds, skipped_sites
from narrows_datastore.sql.scan import Scan


def fragment_of(scan: Scan, job: MakePlan) -> Fragment:
    rows = _rows(scan, scan.reads, job.sites)
    return rows.model_copy(
        update={
            "keys": tuple(scan.keys or ([] if scan.states else ["true"])),
            "grouped": scan.grouped,
            "states": tuple(scan.states),
            "order": tuple(scan.order),
            "limit": scan.limit,
            "latest_by": None if rows.step else latest_by(scan),
            "ranking": None if rows.step else scan.ranking,
            "resolution_s": job.resolution_s,
            "max_error": job.max_error,
        }
    )


def _rows(scan: Scan, reads: Set[str], sites: Sequence[str]) -> Fragment:
    """The scan's rows, with at least these columns. A derived table may share it with another."""
    scan = replace(scan, reads=set(reads))
    table, filters, skip = (
        scan.table,
        tuple(map(scan.sql, scan.filters)),
        skipped_sites(scan, sites),
    )
    if not isinstance(table, Derived):
        columns = {name: kind for name, kind in table.columns.items() if name in scan.reads}
        return Fragment.model_validate(
            {"stream": table.name, "columns": columns, "filters": filters}
            | {"bounds": bounds(scan), "skip": skip}
        )
    step, needed = table.reading(scan.reads)
    inputs = [_rows(one, some, sites) for one, some in zip(table.inputs, needed, strict=True)]
    # The sites to leave out are named once, at the top.
    bare = tuple(one.model_copy(update={"skip": ()}) for one in inputs)
    rows = Fragment(stream=table.name, filters=filters, step=step, inputs=bare, skip=skip)
    return rows.without(inputs[0].skip)
