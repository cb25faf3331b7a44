"""`approx_quantile` and `approx_count_distinct`: as sketches where they split, and else exact."""

from narrows.backends.sql import syntax
from narrows.backends.sql.confined import Connection
from narrows.backends.sql.syntax import Node, is_a, is_call, walk
from narrows_datastore.fragment import SKETCH, State
from narrows_datastore.sql import sketches
from narrows_datastore.sql.constants import is_constant
from narrows_datastore.sql.scan import Scan, is_portable

_QUANTILE, _DISTINCT = "approx_quantile", "approx_count_distinct"
_NUMBERS = ("tinyint", "smallint", "integer", "bigint", "hugeint", "float", "double", "decimal")


def is_approximate(call: Node) -> bool:
    return is_call(call, _QUANTILE, _DISTINCT)


def as_sketch(scan: Scan, call: Node, given: tuple[str, ...]) -> tuple[State, str] | None:
    """Its state, and how that finishes. `given` are its arguments, as the sites compute them."""
    kind, *ranks = scan.types(given, scan.reads)
    if is_call(call, _DISTINCT):
        state = State(kind=SKETCH, arguments=given, form="distinct")
        has_text = is_portable(kind) and kind.id != "blob"
        return (state, f"{sketches.COUNT}({{0}})") if has_text else None
    if kind.id.removeprefix("u") not in _NUMBERS or not is_constant(syntax.arguments(call)[1]):
        return None
    several = ranks[0].id in ("list", "array")
    ((values,),) = scan.db.sql(f"SELECT CAST({given[1]} AS DOUBLE{'[]' * several})").fetchall()
    listed = f"CAST({values if several else [values]} AS DOUBLE[])"
    finish = f"{sketches.QUANTILES}({{0}}, {listed})" + ("" if several else "[1]")
    return State(kind=SKETCH, arguments=given[:1], form="quantiles"), finish


def make_exact(db: Connection, query: Node) -> None:
    """The calls that are left have their rows at hand, and DuckDB's own would state no error."""
    if not (calls := list(filter(_is_estimate, walk(query)))):
        return
    for node in walk(query):
        syntax.keep_names(db, node, _is_estimate)
    for call in calls:
        counts = syntax.identifier(call["function_name"]) == _DISTINCT
        name = "count" if counts else "quantile_disc"
        call.update(function_name=name, qualified_name={"path": [name]})
        call["distinct"] |= counts


def _is_estimate(node: Node) -> bool:
    named = is_a(node, "FUNCTION", "WINDOW")
    return named and syntax.identifier(node["function_name"]) in (_QUANTILE, _DISTINCT)
