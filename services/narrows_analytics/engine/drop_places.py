"""Works out, from the outputs backwards, where rows may be dropped and how they are chosen."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from narrows.algorithms.shedding.utility import MOST_URGENT, urgency
from narrows.model import boxes, pipelines
from narrows.model.errors import BadInput
from narrows.model.names import fold
from narrows.model.pipelines import output_fault
from narrows.model.shedding import Qos
from narrows_analytics.engine.batch import visible
from narrows_analytics.engine.chain import Chain
from narrows_analytics.engine.node import Choice, Dropping, Node
from narrows_analytics.engine.operator import Operator
from narrows_analytics.engine.steps import is_number
from narrows_analytics.engine.time_windows import TimeWindows

# A checkpoint has the share kept of each.
_MAX_WINDOWS = 3600


class _Wish(NamedTuple):
    """What one output asks of the rows on an arrow."""

    output: str
    choice: Choice | None
    """None where they cannot be chosen as it asks, from here back."""
    is_found: bool = False
    """Whether the columns, or the windows, have been met."""

    @property
    def here(self) -> Choice | None:
        if self.is_found or not self.choice:
            return self.choice
        # After its aggregate, a row is a whole window.
        return None if self.choice.columns else Choice()


def with_dropping(
    pipeline: pipelines.Pipeline, nodes: Sequence[Node], operators: Mapping[str, Operator]
) -> list[Node]:
    """Raises BadInput for a QoS that names what its output's rows never have."""
    wishes, found, placed = defaultdict[str, list[_Wish]](list), set[str](), list[Node]()
    urgencies = {name: _urgency(output) for name, output in pipeline.outputs.items()}
    for node in reversed(nodes):
        after, operator = wishes[node.place], operators[node.place]
        if isinstance(node.spec, pipelines.Output):
            after = [_Wish(node.name, _asked(node.spec.qos))]
        after = _with_windows(after, node.spec, operator, pipeline.history)
        inputs = [
            [_through(wish, node, operator, number, schema) for wish in after]
            for number, schema in enumerate(node.given or [operator.schema])
        ]
        for place, some in zip(node.inputs, inputs, strict=False):
            wishes[place] = list(dict.fromkeys([*wishes[place], *some]))
        found.update(wish.output for some in inputs for wish in some if wish.is_found)
        outputs = {wish.output for wish in after}
        choices = list(map(_agreed, inputs))
        is_critical = any(pipeline.outputs[name].is_critical for name in outputs)
        has_whole = any(w.is_found and pipeline.outputs[w.output].qos.whole_windows for w in after)
        # A drop at random would leave a window in part.
        if pipeline.sheds and not is_critical and (all(choices) or not has_whole):
            dropping = Dropping(
                "any" if all(choices) else "own",
                [one or Choice() for one in choices],
                max(urgencies[name] for name in outputs),
            )
        else:
            # All outputs are committed together, so each waits for a task that cannot drop.
            dropping = Dropping(urgency=max(urgencies.values()))
        placed.append(replace(node, dropping=dropping))
    for name, output in pipeline.outputs.items():
        if name not in found and (choice := _asked(output.qos)) != Choice():
            raise _not_found(name, choice)
    return placed[::-1]


def _urgency(output: pipelines.Output) -> int:
    return MOST_URGENT if output.is_critical else urgency(output.qos.delay_s)


def _asked(qos: Qos) -> Choice:
    if qos.values:
        ((column, curve),) = qos.values.items()
        return Choice("values", (fold(column),), tuple(curve.items()))
    if qos.each:
        return Choice("each", tuple(sorted(set(map(fold, qos.each)))))
    return Choice("windows" if qos.whole_windows else "random")


def _with_windows(
    wishes: list[_Wish], spec: boxes.Part, operator: Operator, history_s: float
) -> list[_Wish]:
    """The last aggregate before an output has the windows that it wants whole."""
    asking = [wish.output for wish in wishes if wish.choice == Choice("windows")]
    if not (asking and isinstance(spec, boxes.Aggregate)):
        return wishes
    if not isinstance(operator, TimeWindows) or spec.every not in (None, spec.window) or spec.latch:
        fault = (
            f"Only tumbling windows of time can be dropped whole, and {operator.place} has none."
        )
        raise output_fault(asking[0], "qos.whole_windows", fault)
    if history_s > _MAX_WINDOWS * (spec.window or 0):
        fault = f"The history spans more than {_MAX_WINDOWS:,} windows. Shorten `history`."
        raise output_fault(asking[0], "qos.whole_windows", fault)
    whole = Choice("windows", tuple(map(fold, operator.by)), (), operator.windows, operator.place)
    return [
        _Wish(wish.output, whole, True) if wish.choice in (Choice("windows"), Choice()) else wish
        for wish in wishes
    ]


def _through(wish: _Wish, node: Node, operator: Operator, number: int, schema: pa.Schema) -> _Wish:
    """The wish at one of a node's inputs, or for a source at what it gives."""
    choice, lost = wish.choice, wish._replace(choice=None)
    if not choice or not (choice.columns or choice.windows) or choice.aggregate == node.place:
        return wish
    if choice.windows and not (isinstance(operator, Chain) or node.role == "source"):
        return lost
    types = {fold(name): schema.field(name).type for name in visible(schema)}
    if not _made(node, operator, number).isdisjoint(choice.columns):
        return lost
    if not types.keys() >= set(choice.columns):
        return lost if wish.is_found else wish
    if choice.curve and not (is_number(kind := types[choice.columns[0]]) or kind == pa.bool_()):
        raise output_fault(
            wish.output, "qos.values", f"{choice.columns[0]!r} is not a number. Map it to one."
        )
    return wish._replace(is_found=True)


def _made(node: Node, operator: Operator, number: int) -> set[str]:
    """The names that mean something else after a node than at this input."""
    if isinstance(operator, Chain):
        return set(map(fold, operator.writes))
    if isinstance(node.spec, boxes.Aggregate):
        return set(map(fold, node.spec.aggregate))
    if isinstance(node.spec, boxes.Join) and number:
        return set(map(fold, node.given[0].names)) - set(map(fold, node.spec.by))
    return set()


def _agreed(wishes: Sequence[_Wish]) -> Choice | None:
    """A sample of each series is a fair one for any output."""
    choices = [wish.here for wish in wishes]
    special = next((one for one in choices if one != Choice()), Choice())
    suited = (special, Choice()) if special and special.kind == "each" else (special,)
    return special if all(one in suited for one in choices) else None


def _not_found(output: str, choice: Choice) -> BadInput:
    if not choice.columns:
        return output_fault(output, "qos.whole_windows", "No aggregate leads to this output.")
    named = ", ".join(map(repr, choice.columns))
    return output_fault(
        output, f"qos.{choice.kind}", f"The rows that lead to this output never have {named}."
    )
