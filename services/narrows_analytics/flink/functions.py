"""The functions that Flink can run. Each rule gives None for arguments that it cannot take."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

from narrows.backends.sql.syntax import Node
from narrows_analytics.flink.casts import NULL, TIMESTAMP, bounded, constant, is_whole, kind_of
from narrows_analytics.flink.plan import Tree

if TYPE_CHECKING:
    from narrows_analytics.flink.terms import Terms

Rule = Callable[["Terms", Sequence[Node], str], Tree | None]
"""From a call's arguments and the type of its result."""

_UNITS_US = {"second": 10**6, "minute": 60 * 10**6, "hour": 3600 * 10**6, "day": 86400 * 10**6}
_MAX_DIGITS = 15


def _long(number: int) -> Tree:
    return constant(number, "BIGINT")


def _double(number: float) -> Tree:
    return constant(number, "DOUBLE")


def _plain(name: str, takes: str, count: int = 1, gives: str = "") -> Rule:
    def rule(terms: "Terms", given: Sequence[Node], result: str) -> Tree | None:
        fits = len(given) == count and result == (gives or takes)
        return [name, *(terms.of(one, takes) for one in given)] if fits else None

    return rule


def _arithmetic(name: str) -> Rule:
    def rule(terms: "Terms", given: Sequence[Node], result: str) -> Tree | None:
        if result == TIMESTAMP:
            return _shifted(terms, name, given)
        if kind_of(result) in ("text", "boolean") or (name == "//" and not is_whole(result)):
            return None
        trees = [terms.of(one, result) for one in given]
        if len(trees) == 1:
            return bounded(["*", *trees, constant(-1 if name == "-" else 1, result)], result)
        return bounded([name, *trees], result)

    return rule


def _shifted(terms: "Terms", name: str, given: Sequence[Node]) -> Tree | None:
    """A month has no one length."""
    time, span = given
    if not terms.is_constant(span) or terms.type_of(span) != "INTERVAL":
        return None
    length, months = terms.value(span), terms.value(span, "month({0}) + 12 * year({0})")
    if months or not isinstance(length, timedelta):
        return None
    return [name, terms.of(time, TIMESTAMP), _long(length // timedelta(microseconds=1))]


def _abs(terms: "Terms", given: Sequence[Node], result: str) -> Tree:
    value = terms.of(given[0], result)
    if result == "DOUBLE":
        return ["abs", value]
    zero = constant(0, result)
    return ["if", ["<", value, zero], bounded(["-", zero, value], result), value]


def _round(terms: "Terms", given: Sequence[Node], result: str) -> Tree | None:
    if result != "DOUBLE" or not all(map(terms.is_constant, given[1:])):
        return None
    digits = terms.value(given[1]) if given[1:] else 0
    if not (isinstance(digits, int) and 0 <= digits <= _MAX_DIGITS):
        return None
    value, scale = terms.of(given[0], result), _double(10**digits)
    rounded = ["/", ["round", ["*", value, scale]], scale]
    return ["if", _is_finite(rounded), rounded, value]


def _is_finite(value: Tree) -> Tree:
    return ["<", ["abs", value], _double(float("inf"))]


def _nullif(terms: "Terms", given: Sequence[Node], result: str) -> Tree:
    return ["if", ["=", *terms.alike(given)], NULL, terms.of(given[0], result)]


def _if(terms: "Terms", given: Sequence[Node], result: str) -> Tree:
    return ["if", terms.of(given[0], "BOOLEAN"), *(terms.of(one, result) for one in given[1:])]


def _extreme(name: str) -> Rule:
    return lambda terms, given, result: [name, *(terms.of(one, result) for one in given)]


def _on_text(name: str, count: int = 1, gives: str = "") -> Rule:
    """The same names serve for lists, which are refused as values."""
    return _plain(name, "VARCHAR", count, gives)


def _negated(rule: Rule) -> Rule:
    return lambda *call: (tree := rule(*call)) and ["not", tree]


def _of_time(work: Callable[[Tree], Tree]) -> Rule:
    def rule(terms: "Terms", given: Sequence[Node], result: str) -> Tree | None:
        return work(terms.of(given[0])) if terms.type_of(given[0]) == TIMESTAMP else None

    return rule


def _since_last(time: Tree, unit: str) -> Tree:
    """Unlike `%` alone, this is right before 1970 too."""
    width = _long(_UNITS_US[unit])
    return ["%", ["+", ["%", time, width], width], width]


def _count_of(unit: str, within: str) -> Rule:
    return _of_time(lambda time: ["//", _since_last(time, within), _long(_UNITS_US[unit])])


def _truncated(terms: "Terms", given: Sequence[Node], result: str) -> Tree | None:
    unit = str(terms.value(given[0])).lower() if terms.is_constant(given[0]) else ""
    if unit not in _UNITS_US:
        return None
    return _of_time(lambda time: ["-", time, _since_last(time, unit)])(terms, given[1:], result)


FUNCTIONS: dict[str, Rule] = {
    **{name: _arithmetic(name) for name in ("+", "-", "*", "//", "%")},
    "/": _plain("/", "DOUBLE", 2),
    **dict.fromkeys(("^", "**", "pow", "power"), _plain("pow", "DOUBLE", 2)),
    **{name: _plain(name, "DOUBLE") for name in ("floor", "ceil", "sqrt", "exp", "ln", "log10")},
    "abs": _abs,
    "round": _round,
    "isfinite": lambda terms, given, _: _is_finite(terms.of(given[0], "DOUBLE")),
    "nullif": _nullif,
    "if": _if,
    "least": _extreme("least"),
    "greatest": _extreme("greatest"),
    "||": _on_text("||", 2),
    "lower": _on_text("lower"),
    "upper": _on_text("upper"),
    "length": _on_text("length", 1, "BIGINT"),
    **{name: _on_text(name, 2, "BOOLEAN") for name in ("starts_with", "ends_with", "contains")},
    "~~": _on_text("like", 2, "BOOLEAN"),
    "!~~": _negated(_on_text("like", 2, "BOOLEAN")),
    "epoch_us": _of_time(lambda time: time),
    "epoch": _of_time(lambda time: ["/", ["to double", time], _double(1e6)]),
    "hour": _count_of("hour", "day"),
    "minute": _count_of("minute", "hour"),
    "date_trunc": _truncated,
}
