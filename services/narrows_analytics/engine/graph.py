"""Compiles a pipeline to one graph of typed nodes, which says nothing of how it is run."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from narrows.model import boxes, pipelines
from narrows.model.names import fold
from narrows_analytics.engine.batch import microseconds, narrowed
from narrows_analytics.engine.chain import Chain
from narrows_analytics.engine.count_windows import CountWindows
from narrows_analytics.engine.crossing import Inlet, Outlet
from narrows_analytics.engine.drop_places import with_dropping
from narrows_analytics.engine.merging import Join, Union
from narrows_analytics.engine.node import Node
from narrows_analytics.engine.operator import Operator, Setting
from narrows_analytics.engine.output import Output
from narrows_analytics.engine.sorting import Sort
from narrows_analytics.engine.source import Reader, Reading
from narrows_analytics.engine.steps import Stateless
from narrows_analytics.engine.time_windows import TimeWindows
from narrows_analytics.engine.workbench import Workbench, at
from narrows_analytics.messages import Design, Flow, Layout
from narrows_analytics.spread import parts


def operator_of(node: Node, design: Design, bench: Workbench) -> Operator:
    setting = Setting(bench, node.place, node.bound, microseconds(design.pipeline.history))
    if stateless := {n: spec for n, spec in node.specs.items() if isinstance(spec, Stateless)}:
        return Chain(setting, stateless, node.wanted)
    with at(node.place):
        match spec := node.spec:
            case parts.Inlet():
                return Inlet(setting, spec, node.wanted)
            case parts.Outlet():
                return Outlet(setting, node.name, spec, revised=node.revised)
            case boxes.Source():
                return Reader(setting, spec, design.feeds[node.name], node.wanted)
            case boxes.Union():
                return Union(setting)
            case boxes.Sort():
                return Sort(setting, spec)
            case boxes.Join():
                return Join(setting, spec)
            case boxes.Aggregate():
                return (TimeWindows if spec.window else CountWindows)(setting, spec)
            case pipelines.Output():
                return Output(
                    setting, spec, revised=node.revised, sheds=node.dropping.sheds != "never"
                )
    raise TypeError(spec)


def compiled(design: Design, bench: Workbench) -> tuple[list[Node], Layout]:
    """The nodes, each after its inputs. Raises BadInput with the place of a fault."""
    nodes, operators, revising = _as_written(design, bench)
    used = design.pipeline.only(design.pipeline.outputs).boxes
    nodes = [n for n in nodes if isinstance(n.spec, pipelines.Output) or n.name in used]
    nodes = with_dropping(design.pipeline, nodes, operators)
    nodes = _projected(nodes, operators) if design.pipeline.optimise else nodes
    flows = {
        node.name: _flow(node, operators[node.place].schema, node.place in revising)
        for node in nodes
        if node.role != "output"
    }
    nodes = _fused(nodes) if design.pipeline.optimise else nodes
    made = {
        node.name: operator_of(node, design, bench)
        for node in nodes
        if isinstance(node.spec, boxes.Source)
    }
    reads = {name: one.reads.names for name, one in made.items() if isinstance(one, Reading)}
    outputs = {
        node.name: one.logged for node in nodes if isinstance(one := operators[node.place], Output)
    }
    depths: dict[str, int] = {}
    for node in nodes:
        depths[node.place] = 1 + max(map(depths.__getitem__, node.inputs), default=0)
    return nodes, Layout(outputs, reads, max(depths.values(), default=0), flows=flows)


def _flow(node: Node, schema: pa.Schema, revised: bool) -> Flow:
    wanted = schema if node.wanted is None else narrowed(schema, node.wanted)
    return Flow(schema, tuple(wanted.names), revised)


def _as_written(
    design: Design, bench: Workbench
) -> tuple[list[Node], dict[str, Operator], set[str]]:
    """Also the places whose rows may be revised."""
    pipeline, nodes, operators, revising = design.pipeline, [], dict[str, Operator](), set[str]()
    every: list[tuple[str, str, boxes.Part]]
    every = [("boxes", name, pipeline.boxes[name]) for name in pipeline.in_order()]
    every += [("outputs", name, output) for name, output in pipeline.outputs.items()]
    for section, name, spec in every:
        place, inputs = f"{section}.{name}", [f"boxes.{one}" for one in spec.inputs]
        schemas, revised = (
            [operators[one].schema for one in inputs],
            not revising.isdisjoint(inputs),
        )
        is_lent = section == "boxes" and name in design.lent
        nodes.append(
            Node(place, {name: spec}, inputs, schemas, schemas, revised=revised, is_lent=is_lent)
        )
        one = operators[place] = operator_of(nodes[-1], design, bench)
        if (
            revised
            or isinstance(spec, boxes.Aggregate)
            or (isinstance(one, Reading) and one.revises)
        ):
            revising.add(place)
    return nodes, operators, revising


def _projected(nodes: Sequence[Node], operators: Mapping[str, Operator]) -> list[Node]:
    """Each column is dropped as soon as nothing after it reads it."""
    wanted, found = defaultdict[str, set[str]](set), list[Node]()
    for node in reversed(nodes):
        needs = operators[node.place].needs(wanted[node.place])
        bound = (
            node.bound if isinstance(node.spec, Stateless) else [*map(narrowed, node.given, needs)]
        )
        carried = [set(names) for names in needs]
        for schema, names, choice in zip(node.given, carried, node.dropping.choices, strict=False):
            names.update(name for name in schema.names if fold(name) in choice.columns)
        for place, names in zip(node.inputs, carried, strict=True):
            wanted[place] |= names
        given = list(map(narrowed, node.given, carried))
        found.append(replace(node, given=given, bound=bound, wanted=frozenset(wanted[node.place])))
    return found[::-1]


def _fused(nodes: Sequence[Node]) -> list[Node]:
    """A stateless box joins the one before it, if it alone reads that."""
    readers, found = Counter(place for node in nodes for place in node.inputs), dict[str, Node]()
    for node in nodes:
        is_alone = isinstance(node.spec, Stateless) and readers[node.inputs[0]] == 1
        if is_alone and _run_alike(first := found[node.inputs[0]], node):
            del found[first.place]
            specs = {**first.specs, **node.specs}
            node = replace(first, place=node.place, specs=specs, wanted=node.wanted)
        found[node.place] = node
    return list(found.values())


def _run_alike(first: Node, node: Node) -> bool:
    if not isinstance(first.spec, Stateless) or first.is_lent or node.is_lent:
        return False
    if isinstance(node.spec, boxes.Python) and node.spec.by:
        return False
    # A filter in the same task could keep from an operator the row that times a call to it.
    has_operator = any(isinstance(one.spec, boxes.Python) for one in (first, node))
    if has_operator and node.dropping.sheds != "never":
        return False
    return (first.parallel, first.dropping) == (node.parallel, node.dropping)
