"""The registry of aggregates that split: partial states, how they merge, and how they finish."""

from typing import NamedTuple


class StateKind(NamedTuple):
    arity: int
    partial: str
    """Over rows. `{0}` and `{1}` are the arguments, and `{f}` is the FILTER clause."""
    merge: str
    """Over partial states `{0}`, giving a state of the same type."""


class Aggregate(NamedTuple):
    states: tuple[str, ...]
    finish: str = "{0}"
    """Over the merged states."""
    numeric: bool = False
    """It splits only where its result is a number."""


# Chan, Golub and LeVeque's update. Sums of squares would cancel catastrophically.
_MERGE_MOMENTS = """list_reduce(list({0}) FILTER (WHERE {0}.n > 0), lambda __a, __b: struct_pack(
    n := __a.n + __b.n,
    mean := __a.mean + (__b.mean - __a.mean) * (__b.n / (__a.n + __b.n)),
    m2 := __a.m2 + __b.m2 + pow(__b.mean - __a.mean, 2) * (__a.n / (__a.n + __b.n)) * __b.n))"""


def _simple(name: str) -> StateKind:
    return StateKind(1, name + "({0}){f}", name + "({0})")


def _arg_extreme(name: str) -> StateKind:
    # The inner call skips the rows that the aggregate itself would: those with a NULL on any side.
    pair = "CASE WHEN ({0}) IS NOT NULL THEN struct_pack(arg := {0}, val := {1}) END"
    return StateKind(2, f"{name}({pair}, {{1}}){{f}}", f"{name}({{0}}, {{0}}.val)")


STATES = {
    "rows": StateKind(0, "count(*){f}", "CAST(sum({0}) AS BIGINT)"),
    "count": StateKind(1, "count({0}){f}", "CAST(sum({0}) AS BIGINT)"),
    "count_if": StateKind(1, "count_if({0}){f}", "sum({0})"),
    **{name: _simple(name) for name in ("sum", "min", "max", "bool_and", "bool_or", "any_value")},
    **{name: _arg_extreme(name) for name in ("arg_min", "arg_max")},
    "moments": StateKind(
        1,
        "struct_pack(n := count({0}){f}, mean := avg(CAST({0} AS DOUBLE)){f}, "
        "m2 := var_pop({0}){f} * count({0}){f})",
        _MERGE_MOMENTS,
    ),
}

_VAR_POP = "({0}).m2 / ({0}).n"
_VAR_SAMP = "({0}).m2 / nullif(({0}).n - 1, 0)"

AGGREGATES = {
    name: aggregate
    for names, aggregate in {
        "count_star": Aggregate(("rows",), "coalesce({0}, 0)"),
        "count": Aggregate(("count",), "coalesce({0}, 0)"),
        "count_if countif": Aggregate(("count_if",)),
        "sum": Aggregate(("sum",), numeric=True),
        "min": Aggregate(("min",)),
        "max": Aggregate(("max",)),
        "bool_and": Aggregate(("bool_and",)),
        "bool_or": Aggregate(("bool_or",)),
        "any_value": Aggregate(("any_value",)),
        "avg mean": Aggregate(("sum", "count"), "CAST({0} AS DOUBLE) / {1}", numeric=True),
        "var_pop": Aggregate(("moments",), _VAR_POP),
        "var_samp variance": Aggregate(("moments",), _VAR_SAMP),
        "stddev_pop": Aggregate(("moments",), f"sqrt({_VAR_POP})"),
        "stddev_samp stddev": Aggregate(("moments",), f"sqrt({_VAR_SAMP})"),
        "arg_min argmin min_by": Aggregate(("arg_min",), "({0}).arg"),
        "arg_max argmax max_by": Aggregate(("arg_max",), "({0}).arg"),
    }.items()
    for name in names.split()
}
