"""Splits an aggregate's expressions into calls over a window's rows, and the rest."""

from collections.abc import Sequence
from typing import Any

from narrows.backends.sql import syntax
from narrows.backends.sql.syntax import Node
from narrows.model.names import TIME, fold
from narrows.model.pipelines import KEPT, WINDOW_END
from narrows_analytics.flink.casts import cast, constant, kind_of
from narrows_analytics.flink.plan import Tree, refusal
from narrows_analytics.flink.terms import Terms

FIRST_COLUMNS = TIME, KEPT, WINDOW_END

_EXTREMES = {
    **dict.fromkeys(("min", "bool_and", "any_value"), "least"),
    **dict.fromkeys(("max", "bool_or"), "greatest"),
}
_SPREADS = {
    **dict.fromkeys(("var_samp", "variance", "stddev", "stddev_samp"), "var_samp"),
    **dict.fromkeys(("var_pop", "stddev_pop"), "var_pop"),
}
AGGREGATES = (
    *("count_star", "count", "count_if", "sum", "avg", "arg_min", "arg_max"),
    *("median", "quantile_cont", *_EXTREMES, *_SPREADS),
)
_TRUE = constant(True, "BOOLEAN")


class Results(Terms):
    """Over a row of FIRST_COLUMNS, the `by` columns, and the value of each of the `calls`."""

    def __init__(self, rows: Terms, by: Sequence[str]) -> None:
        slots = {name: slot for slot, name in enumerate(by, len(FIRST_COLUMNS))}
        super().__init__(rows.bench, rows.schema, slots)
        self.calls: list[dict[str, Any]] = []
        self._rows, self._first_call = rows, len(FIRST_COLUMNS) + len(by)
        self._group_by(by)

    def _called(self, call: Node, result: str) -> Tree:
        if not self.bench.functions.is_aggregate(call):
            return super()._called(call, result)
        name = fold(call["function_name"])
        if name not in AGGREGATES:
            raise refusal(f"the aggregate {name}")
        if call["order_bys"]["orders"] or not (tree := self._aggregated(name, call, result)):
            raise refusal(f"{name} in this form: {self._sql(call)[:100]}")
        return tree

    def _aggregated(self, name: str, call: Node, result: str) -> Tree | None:
        rows, given = self._rows, syntax.arguments(call)

        def over(operation: str, *arguments: Tree) -> Tree:
            only = rows.of(call["filter"], "BOOLEAN") if call["filter"] else _TRUE
            one = {"name": operation, "arguments": arguments, "filter": only}
            if (one := one | {"distinct": call["distinct"]}) not in self.calls:
                self.calls.append(one)
            return ["column", self._first_call + self.calls.index(one)]

        match name, given:
            case "count_star" | "count", []:
                return over("count", _TRUE)
            case "count", [value]:
                return over("count", rows.of(value))
            case "sum", [value]:
                return over("sum", rows.of(value, result))
            case "count_if", [value]:
                return over("sum", cast(rows.of(value, "BOOLEAN"), "BOOLEAN", result))
            case "avg", [value] if result == "DOUBLE":
                is_long = kind_of(rows.type_of(value)) == "long"
                tree = ["to decimal", rows.of(value)] if is_long else rows.of(value)
                return ["/", *(["to double", over(part, tree)] for part in ("sum", "count"))]
            case "arg_min" | "arg_max", [value, order]:
                return over(name, rows.of(value, result), rows.of(order))
            case "median", [value] if result == "DOUBLE":
                return over("quantile_cont", rows.of(value, result), constant(0.5, result))
            case "quantile_cont", [value, share] if result == "DOUBLE":
                is_forwards = rows.value(share, "{} >= 0")
                trees = rows.of(value, result), rows.of(share, result)
                return over(name, *trees) if is_forwards else None
            case _, [value] if name in _EXTREMES:
                return over(_EXTREMES[name], rows.of(value, result))
            case _, [value] if name in _SPREADS:
                variance = over(_SPREADS[name], rows.of(value, result))
                return ["sqrt", variance] if name.startswith("stddev") else variance
        return None
