"""Makes the embedded runner's graph into tasks for Flink, or says which box Flink cannot run."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from narrows.model import boxes
from narrows.model.names import NANOS, TIME, fold, sql_name
from narrows.model.pipelines import CHANGE, KEPT, Pipeline
from narrows_analytics.engine.batch import microseconds, visible
from narrows_analytics.engine.graph import compiled, operator_of
from narrows_analytics.engine.node import Node
from narrows_analytics.engine.source import Reader
from narrows_analytics.engine.steps import is_number
from narrows_analytics.engine.time_windows import TimeWindows
from narrows_analytics.engine.workbench import Workbench, at
from narrows_analytics.flink.aggregates import FIRST_COLUMNS, Results
from narrows_analytics.flink.casts import NULL, constant, kind_of, within_the_calendar
from narrows_analytics.flink.chains import chain_of
from narrows_analytics.flink.plan import Plan, Stage, Tree, refusal
from narrows_analytics.flink.terms import Terms
from narrows_analytics.flink.wire import in_sent_order, letter_of
from narrows_analytics.messages import Design, Layout


def translated(design: Design, bench: Workbench) -> Plan:
    """Raises BadInput with the place of a fault."""
    _check_kinds(design.pipeline)
    nodes, layout = compiled(design, bench)
    graph = _Graph(design, bench, layout)
    for node in nodes:
        graph.add(node)
    return Plan(graph.tasks, graph.stages, layout)


def _check_kinds(pipeline: Pipeline) -> None:
    for name, box in pipeline.boxes.items():
        with at(f"boxes.{name}"):
            match box:
                case boxes.Python(image=str()):
                    raise refusal("an operator from an `image`")
                case boxes.Python() if box.python != "pause":
                    raise refusal(f"the Python operator {box.python[:60]!r}")
                case boxes.FlatMap() | boxes.Sort():
                    raise refusal(f"a `{boxes.kind_of(box)}`")
                case boxes.Aggregate() if box.rows or box.latch:
                    raise refusal(f"a window with `{'rows' if box.rows else 'latch'}`")
    for name, output in pipeline.outputs.items():
        for member in ("values", "each", "whole_windows"):
            with at(f"outputs.{name}.qos.{member}"):
                if getattr(output.qos, member):
                    raise refusal("any drops but those at random")


@dataclass
class _Intake:
    """The rows that a task takes: `time`, `_kept` and the rest."""

    schema: pa.Schema
    origins: Sequence[Mapping[str, str]]
    """For each input, its name for those of the columns that it has."""
    by: Sequence[str] | None = None
    """If the task has state by key."""
    shape: object = None
    """What its state depends on."""
    members: dict[str, Any] = field(default_factory=dict)

    @property
    def slots(self) -> dict[str, int]:
        return _slots(self.schema.names)


class _Graph:
    def __init__(self, design: Design, bench: Workbench, layout: Layout) -> None:
        self.tasks: list[dict[str, Any]] = []
        self.stages: list[Stage] = []
        self._design, self._bench, self._layout = design, bench, layout
        self._made: dict[str, tuple[dict[str, Any], dict[str, int]]] = {}
        """By place, the task and where it has each column."""

    def add(self, node: Node) -> None:
        windows = None
        if isinstance(node.spec, boxes.Filter | boxes.Map | boxes.Lookup | boxes.Python):
            slots = (intake := _as_given(node)).slots
            intake.members = {"kind": "chain", "steps": chain_of(self._bench, node, slots)}
        else:
            operator = operator_of(node, self._design, self._bench)
            windows = operator.windows if isinstance(operator, TimeWindows) else None
            with at(node.place):
                intake, slots = self._described(node, operator)
        with at(node.place):
            self._connect(node, intake, slots)
        shape = self.tasks[-1]["shape"] if intake.shape else ""
        self.stages.append(Stage(node.place, node.inputs, shape, windows))

    def _described(self, node: Node, operator: Any) -> tuple[_Intake, dict[str, int]]:
        match spec := node.spec:
            case boxes.Source():
                intake = self._reader(operator, self._design.feeds[node.name].series)
            case boxes.Union():
                origins = [{fold(name): name for name in one.names} for one in node.given]
                intake = _Intake(_shown(operator.schema), origins)
                intake.members = {"kind": "chain", "steps": []}
            case boxes.Join():
                intake = self._join(node, spec, operator.schema, operator.by)
            case boxes.Aggregate():
                names = *FIRST_COLUMNS, *operator.by, *spec.aggregate
                return self._windows(node, spec, operator), _slots(names)
            case _:
                intake = self._output(node)
        return intake, intake.slots

    def _connect(self, node: Node, intake: _Intake, slots: dict[str, int]) -> None:
        """A revision may belong to another key than the row that it replaces did."""
        first = last = self._task(node, node.task, intake)
        if intake.by is not None and node.revised:
            first = self._task(node, f"{node.task}:revisions", intake)
            first |= {"kind": "revisions", "role": "rows", "held": first["columns"]}
            self.tasks.append(first)
            own = {fold(name): name for name in intake.schema.names}
            self._arrow(first, Terms(self._bench, intake.schema, intake.slots), own, last, intake)
        self.tasks.append(last | intake.members)
        for side, (place, origin) in enumerate(zip(node.inputs, intake.origins, strict=True)):
            sender, its = self._made[place]
            arrow = self._arrow(
                sender, Terms(self._bench, node.given[side], its), origin, first, intake
            )
            arrow["key"] = arrow["key"] if first is last else None
            arrow["side"] = side if node.role == "join" else None
        self._made[node.place] = last, slots

    def _task(self, node: Node, name: str, intake: _Intake) -> dict[str, Any]:
        columns = self._kinds(intake.schema)
        shape = hashlib.sha256(repr(intake.shape).encode()).hexdigest()[:16]
        return {
            **{"name": name, "place": node.place, "shape": f"{name} {shape}"},
            **{"role": node.role, "sheds": node.dropping.sheds, "parallel": node.parallel},
            **{"columns": columns, "held": columns, "inputs": [], "arrows": []},
        }

    def _arrow(
        self,
        sender: dict[str, Any],
        rows: Terms,
        origin: Mapping[str, str],
        taker: dict[str, Any],
        intake: _Intake,
    ) -> dict[str, Any]:
        columns = {
            key: rows.column(origin[key], self._type(name, intake.schema))
            if key in origin
            else NULL
            for name in intake.schema.names
            if (key := fold(name))
        }
        hashed = (
            None if intake.by is None else {fold(name): columns[fold(name)] for name in intake.by}
        )
        arrow = {"to": taker["name"], "parallel": taker["parallel"], "key": hashed, "side": None}
        sender["arrows"].append(arrow := arrow | {"columns": list(columns.values())})
        if sender["name"] not in taker["inputs"]:
            taker["inputs"].append(sender["name"])
        return arrow

    def _reader(self, reader: Reader, series: Sequence[str] | None) -> _Intake:
        schema, read = _shown(reader.schema), reader.reads
        page = Terms(self._bench, read, _slots(read.names))
        has_share = KEPT in read.names and is_number(read.field(KEPT).type)
        is_log = CHANGE in read.names and pa.types.is_integer(read.field(CHANGE).type)
        kept = f"coalesce({KEPT}, 1)" if has_share else "1"
        values = [
            page.written(kept, "DOUBLE") if n == KEPT else page.column(n) for n in schema.names
        ]
        naming = [name for name in read.names if name != CHANGE] if CHANGE in read.names else []
        if series is not None:
            naming = [name for name in (TIME, NANOS, *series) if name in read.names]
        identity = {
            fold(name): page.written(f"nullif({NANOS}, 0)") if name == NANOS else page.column(name)
            for name in naming
        }
        members = {"kind": "reader", "values": values, "identity": identity}
        members["is_withdrawn"] = page.written(f"{CHANGE} < 1" if is_log else "false")
        return _Intake(schema, [], members=members)

    def _windows(self, node: Node, spec: boxes.Aggregate, operator: TimeWindows) -> _Intake:
        intake, by = _as_given(node), operator.by
        rows = Terms(self._bench, node.bound[0], intake.slots)
        results = Results(rows, by)
        values: list[Tree] = [["column", slot] for slot in range(len(FIRST_COLUMNS) + len(by))]
        for name, sql in spec.aggregate.items():
            with at(f"aggregate.{name}"):
                values.append(results.written(sql, self._type(name, operator.schema)))
        read = {fold(name) for name in operator.needs(set())[0]} - {TIME, KEPT}
        intake.by, intake.shape = by, [operator.shape, sorted(read)]
        intake.members = {
            **{"kind": "windows", "by": list(map(rows.column, by)), "values": values},
            **{"calls": results.calls, **operator.windows._asdict()},
            "timeout": None if spec.timeout is None else microseconds(spec.timeout),
        }
        return intake

    def _join(self, node: Node, spec: boxes.Join, made: pa.Schema, by: Sequence[str]) -> _Intake:
        (first, second), schema, keys = spec.join, _shown(made), set(map(fold, by))
        left, right = ({fold(name): name for name in visible(one)} for one in node.given)
        left[fold(f"{first}_{TIME}")] = TIME
        shared = {key: name for key, name in right.items() if key in (TIME, KEPT, *keys)}
        own = {fold(f"{second}_{n}"): n for key, n in right.items() if key not in (KEPT, *keys)}
        intake = _Intake(schema, [left, shared | own], by)
        intake.shape = [
            sorted(map(fold, schema.names)),
            self._kinds(pa.schema(map(schema.field, by))),
        ]
        rows = Terms(self._bench, schema, intake.slots)
        present = (["not", ["is null", rows.column(name)]] for name in by)
        intake.members = {
            **{"kind": "join", "within": microseconds(spec.within), "first_of_right": len(left)},
            "can_match": ["and", constant(True, "BOOLEAN"), *present],
        }
        return intake

    def _output(self, node: Node) -> _Intake:
        intake, logged = _as_given(node), self._layout.outputs[node.name]
        rows, sent = Terms(self._bench, node.bound[0], intake.slots), in_sent_order(logged)
        held = pa.schema(sent.field(name) for name in visible(sent) if name != CHANGE)
        values = [rows.column(name, self._type(name, held)) for name in held.names]
        header = {
            **{"output": node.name, "sheds": node.dropping.sheds != "never"},
            "schema": base64.b64encode(logged.serialize()).decode(),
        }
        intake.shape = node.revised
        intake.members = {
            **{"kind": "output", "revised": node.revised, "header": header},
            **{"kinds": "".join(map(letter_of, sent.types)), "held": self._kinds(held)},
            "values": [
                within_the_calendar(tree) if pa.types.is_timestamp(kind) else tree
                for tree, kind in zip(values, held.types, strict=True)
            ],
        }
        return intake

    def _type(self, name: str, schema: pa.Schema) -> str:
        return self._bench.type_of(sql_name(name), schema)

    def _kinds(self, schema: pa.Schema) -> list[tuple[str, str]]:
        return [(name, kind_of(self._type(name, schema))) for name in schema.names]


def _slots(names: Sequence[str]) -> dict[str, int]:
    return {name: slot for slot, name in enumerate(names)}


def _shown(schema: pa.Schema) -> pa.Schema:
    names = dict.fromkeys([TIME, KEPT, *visible(schema)])
    return pa.schema(map(schema.field, names))


def _as_given(node: Node) -> _Intake:
    schema = _shown(node.given[0])
    return _Intake(schema, [{fold(name): name for name in schema.names}])
