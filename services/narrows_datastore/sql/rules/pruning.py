"""Derives, from a scan's filters, the sites and the files that need not be read.

The filters still run, so a bound only has to be wide enough.
"""

import math
from collections.abc import Iterator, Sequence

import duckdb

from narrows.backends.sql.syntax import Node, is_a, unparse_expression
from narrows.model.names import SITE, TIME
from narrows_datastore.fragment import Bound
from narrows_datastore.sql.scan import Scan, references

_ABOVE = ("COMPARE_GREATERTHAN", "COMPARE_GREATERTHANOREQUALTO", "COMPARE_EQUAL")
_BELOW = ("COMPARE_LESSTHAN", "COMPARE_LESSTHANOREQUALTO", "COMPARE_EQUAL")

# For a column's type: how to evaluate a constant, and the types that the constant may have.
_NUMBER = ("CAST({} AS DOUBLE)", {"integer", "bigint", "hugeint", "decimal", "double"})
_CONSTANTS = {
    "VARCHAR": ("{}", {"varchar"}),
    "TIMESTAMPTZ": (
        "epoch_us(CAST({} AS TIMESTAMPTZ))",
        {"varchar", "date", "timestamp", "timestamp with time zone"},
    ),
}
_MAX_LIST = 1000
_SLACK = 1e-12


def skipped_sites(scan: Scan, sites: Sequence[str]) -> tuple[str, ...]:
    conditions = [
        unparse_expression(scan.db, condition)
        for condition in scan.filters
        if all(reference["column_names"] == [SITE] for reference in references(condition))
    ]
    if not conditions:
        return ()
    query = f"SELECT {SITE} FROM unnest(?::VARCHAR[]) t({SITE}) WHERE {' AND '.join(conditions)}"
    try:
        kept = {site for (site,) in scan.db.execute(query, [list(sites)]).fetchall()}
    except (duckdb.DataError, duckdb.ProgrammingError):
        return ()
    return tuple(site for site in sites if site not in kept)


def only_site(filters: Sequence[Node]) -> str | None:
    """The site that one of the filters confines the rows to."""
    for condition in (one for one in filters if one["type"] == "COMPARE_EQUAL"):
        for subject, (name,), _, _ in comparisons(condition):
            is_text = is_a(name, "CONSTANT") and name["literal"]["kind"] == "STRING"
            if is_text and subject.get("column_names") == [SITE]:
                return str(name["literal"]["text"])
    return None


def bounds(scan: Scan) -> tuple[Bound, ...]:
    found = []
    for condition in scan.filters:
        for subject, constants, is_low, is_high in comparisons(condition):
            if not is_a(subject, "COLUMN_REF") or references(constants):
                continue
            (name,) = subject["column_names"]
            if name != SITE and (hull := _hull(scan, name, constants)):
                low, high = hull[0] if is_low else None, hull[1] if is_high else None
                found.append(Bound(column=name, low=low, high=high))
    return tuple(found)


def comparisons(condition: Node) -> Iterator[tuple[Node, list[Node], bool, bool]]:
    """What is compared, to what, and whether that bounds it from below and from above."""
    kind = condition["type"]
    if kind in _ABOVE + _BELOW:
        yield condition["left"], [condition["right"]], kind in _ABOVE, kind in _BELOW
        yield condition["right"], [condition["left"]], kind in _BELOW, kind in _ABOVE
    elif kind == "COMPARE_BETWEEN":
        yield condition["input"], [condition["lower"], condition["upper"]], True, True
    elif kind == "COMPARE_IN" and len(condition["children"]) <= _MAX_LIST:
        yield condition["children"][0], condition["children"][1:], True, True


def _hull(scan: Scan, name: str, constants: list[Node]) -> tuple[float | str, float | str] | None:
    kind = scan.table.columns[name]
    if kind in ("BOOLEAN", "SMALLINT") or (kind == "TIMESTAMPTZ" and name != TIME):
        return None
    texts = [unparse_expression(scan.db, constant) for constant in constants]
    template, allowed = _CONSTANTS.get(kind, _NUMBER)
    try:
        # Against another type it is the column that is cast, and its order is then not its own.
        if any(found.id not in allowed for found in scan.types(texts)):
            return None
        (values,) = scan.db.sql(f"SELECT {', '.join(map(template.format, texts))}").fetchall()
    except (duckdb.DataError, duckdb.ProgrammingError):
        return None
    if None in values:
        return None
    low, high = min(values), max(values)
    if kind in _CONSTANTS:
        return low, high
    if not all(map(math.isfinite, values)):
        return None
    return low - abs(low) * _SLACK, high + abs(high) * _SLACK
