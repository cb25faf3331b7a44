"""The stateless boxes, as the steps of Chain.java."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from narrows.backends.sql import syntax
from narrows.model import boxes
from narrows.model.names import fold, sql_name
from narrows_analytics.engine.node import Node
from narrows_analytics.engine.steps import Stateless, Step, steps_of
from narrows_analytics.engine.workbench import Workbench, at
from narrows_analytics.flink.terms import Terms

_FOR_EVER_S = 1e18


class _Written(NamedTuple):
    step: Step
    spec: Stateless
    before: pa.Schema
    after: pa.Schema
    member: str = ""
    """Of a map."""


def chain_of(bench: Workbench, node: Node, slots: dict[str, int]) -> list[dict[str, Any]]:
    """Enters in `slots` where each column is after the steps."""
    steps, width = [], len(slots)
    for step, spec, before, after, member in _needed(list(_written(bench, node)), node):
        place, terms = f"boxes.{step.box}", Terms(bench, before, slots)
        added = [name for name in after.names if name in step.writes]
        described: Mapping[str, Any]
        with at(place):
            if isinstance(spec, boxes.Filter):
                with at("filter"):
                    described = {"keep": terms.written(spec.filter)}
            elif isinstance(spec, boxes.Map):
                with at(f"map.{member}"):
                    wanted = bench.type_of(sql_name(added[0]), after)
                    described = {"set": terms.written(spec.map[member], wanted)}
            elif isinstance(spec, boxes.Lookup):
                described = _look_up(terms, spec, added)
            else:
                assert isinstance(spec, boxes.Python)
                described = _pause(spec.params)
        steps.append({"place": place, **described})
        slots |= {name: slot for slot, name in enumerate(added, width)}
        width += len(added)
    return steps


def _written(bench: Workbench, node: Node) -> Iterator[_Written]:
    schema = node.bound[0]
    for box, spec in node.specs.items():
        assert isinstance(spec, Stateless)
        members = list(spec.map) if isinstance(spec, boxes.Map) else [""]
        for step, member in zip(steps_of(bench, box, spec, schema), members, strict=True):
            before, schema = schema, step.apply(schema.empty_table()).schema
            yield _Written(step, spec, before, schema, member)


def _needed(steps: list[_Written], node: Node) -> list[_Written]:
    """As the embedded runner, it leaves out a step whose column nothing reads."""
    if node.wanted is None or not steps:
        return steps
    kept, read = [], node.wanted
    for one in steps[::-1]:
        if not (one.step.is_optional and read.isdisjoint(one.step.writes)):
            kept.append(one)
            read = read - one.step.writes | one.step.reads
    return kept[::-1]


def _look_up(rows: Terms, spec: boxes.Lookup, added: list[str]) -> dict[str, Any]:
    bench, key = rows.bench, fold(spec.lookup)
    schema = bench.tables[key].schema
    table = Terms(bench, schema, {name: slot for slot, name in enumerate(schema.names)})
    ours, theirs = [], []
    for a, b in spec.by.items():
        kinds = rows.type_of(syntax.column(a)), table.type_of(syntax.column(b))
        common = bench.type_of("coalesce(NULL::{}, NULL::{})".format(*kinds), schema)
        ours.append(rows.column(a, common))
        theirs.append(table.column(b, common))
    taken = [table.column(name) for name in added]
    return {"table": key, "ours": ours, "theirs": theirs, "taken": taken}


def _pause(params: Mapping[str, Any]) -> dict[str, Any]:
    """The Python operator has accepted them."""
    first, last = map(float, params.get("during", (0, _FOR_EVER_S)))
    slow = params.get("slow")
    return {
        "pause_ms": float(params.get("ms", 1)),
        "slow": slow if isinstance(slow, int | float) else None,
        "slow_from": first,
        "slow_until": last,
    }
