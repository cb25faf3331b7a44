"""A trigger's SQL: checked, and taken apart."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from narrows.backends.sql.aggregates import AGGREGATES, STATES, StateKind
from narrows.backends.sql.confined import Connection
from narrows.backends.sql.expressions import checked
from narrows.backends.sql.functions import Functions
from narrows.backends.sql.syntax import (
    Node,
    arguments,
    identifier,
    is_a,
    rewrite,
    unparse_expression,
    walk,
)
from narrows.model.errors import BadInput
from narrows.model.names import INTERNAL_PREFIX
from narrows.model.triggers import Trigger

T = TypeVar("T")


@dataclass
class Conditions:
    """With a window, `tests` read `aggregates`, which read `states`, which read `inputs`."""

    spec: Trigger
    tests: dict[str, str] = field(default_factory=dict)
    """By field: `when` and `clear`."""
    where: str = "true"
    columns: dict[str, str] = field(default_factory=dict)
    """As written, by identifier: first those that the SQL reads."""
    inputs: list[str] = field(default_factory=list)
    states: list[tuple[StateKind, str]] = field(default_factory=list)
    """Each with its partial aggregate."""
    aggregates: dict[str, str] = field(default_factory=dict)
    """By the name that a firing gives it."""

    @property
    def code(self) -> str:
        """`when` plus three times `clear`, each as UNKNOWN, FALSE or TRUE."""
        codes = [f"coalesce(CAST({sql} AS TINYINT) + 1, 0)" for sql in self.tests.values()]
        return " + 3 * ".join(codes) or "2"

    @property
    def of_a_row(self) -> str:
        """Never NULL. With a window, a struct of `i0`, `i1` and so on, and whether it `counts`."""
        if not self.spec.window:
            code = self.code
            return f"CASE WHEN {self.where} THEN {code} ELSE 0 END" if self.spec.where else code
        guard = (f"CASE WHEN {self.where} THEN ", " END") if self.spec.where else ("", "")
        inputs = (f"i{n} := {sql.join(guard)}" for n, sql in enumerate(self.inputs))
        return f"struct_pack({', '.join([f'counts := {self.where} IS TRUE', *inputs])})"

    def finished(self, states: str) -> str:
        """A query that adds the aggregates to merged `states`."""
        items = (f"{sql} AS {aggregate(n)}" for n, sql in enumerate(self.aggregates.values()))
        return f"SELECT *, {', '.join(items)} FROM ({states})"


def aggregate(number: int) -> str:
    return f"{INTERNAL_PREFIX}_{number}"


class Parser:
    def __init__(self, db: Connection, functions: Functions) -> None:
        self._db = db
        self._functions = functions

    def parse(self, spec: Trigger) -> Conditions:
        found = Conditions(spec)
        for place in ("when", "clear", "where"):
            if (sql := getattr(spec, place)) is None:
                continue
            groups = bool(spec.window) and place != "where"
            with naming(place):
                expression = checked(self._db, self._functions, sql, groups=groups)
                found.columns |= {identifier(name): name for name in _columns(expression.node)}
                if place == "where":
                    found.where = expression.sql
                else:
                    split = self._split(expression.node, found) if groups else None
                    found.tests[place] = split or expression.sql
        for name in (*(spec.by or ()), *(spec.values or ())):
            found.columns.setdefault(identifier(name), name)
        return found

    def _split(self, test: Node, found: Conditions) -> str:
        is_aggregate = self._functions.is_aggregate
        if name := next(_columns(test, skip=is_aggregate), None):
            raise BadInput(
                f"With a window, {name!r} must be inside an aggregate such as avg or max. To "
                "choose rows by it, use `where`."
            )
        if not (calls := [node for node in walk(test) if is_aggregate(node)]):
            raise BadInput("A window needs an aggregate, such as avg(temperature) or count(*).")
        for call in calls:
            if any(is_aggregate(node) for node in list(walk(call))[1:]):
                raise BadInput("An aggregate cannot hold another.")
            name = self._sql(call).replace("count_star()", "count(*)").replace('"', "")
            while (sql := self._finish(call, found)) != found.aggregates.setdefault(name, sql):
                name += "'"
            rewrite(self._db, call, aggregate(list(found.aggregates).index(name)))
        return f"({self._sql(test)})"

    def _finish(self, call: Node, found: Conditions) -> str:
        name, given = identifier(call["function_name"]), list(map(self._sql, arguments(call)))
        name = "count_star" if name == "count" and not given else name
        known = AGGREGATES.get(name)
        is_plain = not (call["distinct"] or call["order_bys"]["orders"])
        if not (known and is_plain and STATES[known.states[0]].arity == len(given)):
            raise BadInput(
                f"A trigger cannot keep {self._sql(call)[:100]} up to date. It can keep count, "
                "count_if, sum, avg, min, max, stddev, variance, arg_min, arg_max, bool_and and "
                "bool_or, without DISTINCT or ORDER BY. Use a pipeline for others."
            )
        inputs = [f"i{_number(found.inputs, f'({sql})')}" for sql in given]
        only = [f"i{_number(found.inputs, f'({self._sql(f)})')}" for f in [call["filter"]] if f]
        # One infinity would make the variance of a whole batch fail.
        only += [f"abs(CAST({inputs[0]} AS DOUBLE)) < 1e150"] if "moments" in known.states else []
        clause = f" FILTER (WHERE {' AND '.join(only)})" if only else ""
        states = [(STATES[k], STATES[k].partial.format(*inputs, f=clause)) for k in known.states]
        finish = known.finish.format(*(f"s{_number(found.states, state)}" for state in states))
        return f"coalesce({finish}, 0)" if "count_if" in known.states else finish

    def _sql(self, node: Node) -> str:
        return unparse_expression(self._db, node)


@contextmanager
def naming(place: str) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise BadInput(f"In `{place}`: {error.detail}", **error.facts, place=place) from error


def _number(items: list[T], item: T) -> int:
    """Its place in the list, to which it is added if new."""
    if item not in items:
        items.append(item)
    return items.index(item)


def _columns(expression: Node, skip: Callable[[Node], bool] | None = None) -> Iterator[str]:
    nodes = list(walk(expression, skip))
    lambdas = [node["lhs"] for node in nodes if is_a(node, "LAMBDA")]
    bound = {identifier(n["column_names"][0]) for n in walk(lambdas) if is_a(n, "COLUMN_REF")}
    names = (node["column_names"][0] for node in nodes if is_a(node, "COLUMN_REF"))
    return (name for name in names if identifier(name) not in bound)
