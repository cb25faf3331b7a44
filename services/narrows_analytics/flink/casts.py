"""DuckDB's types and casts, as the operators in Flink have them."""

import re
from decimal import Decimal
from typing import Literal, NamedTuple

from narrows.model.batch import MAX_TIME_US, MIN_TIME_US
from narrows_analytics.flink.plan import Tree, refusal

Kind = Literal["boolean", "long", "decimal", "double", "text", "time"]

TIMESTAMP, NULL = "TIMESTAMP WITH TIME ZONE", ["null"]

_BITS = {"TINYINT": 8, "SMALLINT": 16, "INTEGER": 32, "BIGINT": 64, "HUGEINT": 128}
_OTHERS: dict[str, Kind] = {
    "BOOLEAN": "boolean",
    "DOUBLE": "double",
    "VARCHAR": "text",
    TIMESTAMP: "time",
}


class _Exact(NamedTuple):
    least: int | Decimal
    most: int | Decimal
    scale: int = 0


def _exact(name: str) -> _Exact | None:
    if bits := _BITS.get(name):
        return _Exact(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    if name.startswith("U") and (bits := _BITS.get(name[1:])):
        return _Exact(0, 2**bits - 1)
    if found := re.fullmatch(r"DECIMAL\((\d+), ?(\d+)\)", name):
        nines = f"{'9' * int(found[1])}e-{found[2]}"
        return _Exact(Decimal(f"-{nines}"), Decimal(nines), int(found[2]))
    return None


def kind_of(name: str) -> Kind:
    if exact := _exact(name):
        return "long" if isinstance(exact.most, int) and exact.most < 2**63 else "decimal"
    if name not in _OTHERS:
        raise refusal(f"a value of the type {name}")
    return _OTHERS[name]


def is_whole(name: str) -> bool:
    return name.removeprefix("U") in _BITS


def constant(value: object, name: str) -> Tree:
    """A time is given in microseconds."""
    if value is None:
        return NULL
    kind, text = kind_of(name), str(value)
    if kind == "double":
        text = text.replace("inf", "Infinity").replace("nan", "NaN")
    return ["long" if kind == "time" else kind, text]


def bounded(tree: Tree, name: str) -> Tree:
    """It fails where the type overflows."""
    if name == "BIGINT" or not (exact := _exact(name)):
        return tree
    return ["within", tree, constant(exact.least, name), constant(exact.most, name)]


def within_the_calendar(tree: Tree) -> Tree:
    return ["within", tree, constant(MIN_TIME_US, TIMESTAMP), constant(MAX_TIME_US, TIMESTAMP)]


def cast(tree: Tree, given: str, wanted: str) -> Tree:
    """Refuses those that go by DuckDB's own ways to read and write text, or to round decimals."""
    old, new, was, becomes = kind_of(given), kind_of(wanted), _exact(given), _exact(wanted)
    if given == wanted:
        return tree
    if old == "boolean" and (becomes or new == "double"):
        number = ["if", tree, constant(1, wanted), constant(0, wanted)]
        return ["if", ["is null", tree], NULL, number]
    if new == "boolean" and (was or old == "double"):
        return ["not", ["=", tree, constant(0, given)]]
    if (new == "double" and was) or (
        new == "text" and (old == "boolean" or (was and not was.scale))
    ):
        return [f"to {new}", tree]
    if was and becomes and (was.scale <= becomes.scale or new == "long"):
        tree = tree if old == new else [f"to {new}", tree]
        is_wider = becomes.least <= was.least and was.most <= becomes.most
        return tree if is_wider else bounded(tree, wanted)
    if old == "double" and is_whole(wanted):
        return bounded([f"to {new}", tree], wanted)
    raise refusal(f"a cast from {given} to {wanted}")
