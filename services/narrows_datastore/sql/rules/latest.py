"""Tells where a fragment needs only the latest values, which a site has an index of."""

from narrows.backends.sql import syntax
from narrows.backends.sql.syntax import is_a
from narrows.model.names import SITE, TIME
from narrows_datastore.sql.constants import time_limits
from narrows_datastore.sql.scan import Scan, columns_read

_TIME = syntax.column(TIME)


def latest_by(scan: Scan) -> tuple[str, ...] | None:
    """The columns that it then groups or filters by."""
    db, time = scan.db, syntax.unparse_expression(scan.db, _TIME)
    for state in scan.states:
        if state.filter or state.kind not in ("max", "arg_max") or state.arguments[-1] != time:
            return None
        if not is_a(syntax.parse_expression(db, state.arguments[0]), "COLUMN_REF"):
            return None
    if not scan.states:
        return None
    by = {name for key in scan.keys for name in columns_read(syntax.parse_expression(db, key))}
    for condition in scan.filters:
        limits = time_limits(db, condition, _TIME)
        if not (limits and all(limit.is_lower for limit in limits)):
            # A comparison with a number is seldom a series' name, unless it is grouped by too.
            if any(scan.table.columns[name] != "VARCHAR" for name in columns_read(condition) - by):
                return None
            by |= columns_read(condition)
    names = all(scan.table.columns[name] in ("VARCHAR", "BIGINT") for name in by)
    return tuple(sorted(by - {SITE})) if names else None
