"""`narrows simulate shedding`."""

import json
import math
from graphlib import CycleError
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args

import click
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from narrows.cli import terminal
from narrows.formats.documents import parse_document
from narrows.model.errors import BadInput, TooLarge
from narrows.model.shedding import Policy
from narrows_loadgen.simulate import flags

if TYPE_CHECKING:
    from narrows.algorithms.shedding.flows import Graph

MAX_BYTES, MAX_TASKS = 2**20, 1000

_Amount = Annotated[float, Field(ge=0, le=1e15, allow_inf_nan=False)]
_CONFIG = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
_EXAMPLE = '{"tasks": {"a": {"input": 100}, "b": {"capacity": 50}}, "edges": [["a", "b", 1]]}'


class _Task(BaseModel):
    model_config = _CONFIG
    capacity: _Amount | None = None
    input: _Amount = 0
    selectivity: _Amount = 1


def _members(given: object) -> object:
    if not isinstance(given, dict | None):
        raise ValueError("give its capacity, input and selectivity by name")
    return given or {}


class _Written(BaseModel):
    model_config = _CONFIG
    tasks: dict[str, Annotated[_Task, BeforeValidator(_members)]] = Field(
        min_length=1, max_length=MAX_TASKS
    )
    edges: list[tuple[str, str, Annotated[float, Field(ge=0, le=1)]]] = []


@click.command("shedding")
@click.option(
    "--graph",
    "path",
    type=click.Path(dir_okay=False, path_type=Path),
    required=True,
    help=f"JSON or YAML, such as {_EXAMPLE}",
)
@click.option(
    "--policy",
    type=click.Choice(get_args(Policy), case_sensitive=False),
    default="two-pass",
    show_default=True,
)
@flags.as_json
def command(path: Path, policy: Policy, as_json: bool) -> None:
    """Where a policy drops rows in a graph of tasks, and the output that is left."""
    from narrows.algorithms.shedding.policies import POLICIES

    graph = read_graph(path)
    flow = POLICIES[policy](graph)
    drops = {
        name: _tidy(flow.inflow[name] * round(1 - flow.kept(name), 13)) for name in graph.tasks
    }
    output, offered = _tidy(graph.output(flow)), sum(one.input for one in graph.tasks.values())
    if as_json:
        click.echo(json.dumps({"drops": drops, "output": output}))
        return
    rows = (
        [name, *(f"{one:,.6g}" for one in (task.capacity, flow.inflow[name], drops[name]))]
        for name, task in graph.tasks.items()
    )
    table = terminal.table(["Task"], ["Capacity", "Gets", "Drops"], rows)
    outcome = f"Of {offered:,.6g} rows a second, {policy} makes an output of {output:,.6g}."
    wasted = (
        f"Each second, {round(graph.wasted_s(flow), 9):.3g} s of work go to rows that are dropped."
    )
    terminal.console().print(table, "", outcome, wasted, sep="\n")


def read_graph(path: Path) -> "Graph":
    from narrows.algorithms.shedding.flows import Graph, Task
    from narrows.runtime.http import describe_faults

    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"The graph cannot be read: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise TooLarge(f"The graph is past the limit of {MAX_BYTES:,} bytes.")
    if not isinstance(document := parse_document(content, ""), dict):
        raise BadInput(f"A graph is a JSON or YAML object, such as {_EXAMPLE}")
    try:
        written = _Written.model_validate(document)
    except ValidationError as error:
        faults = describe_faults(error.errors())
        raise BadInput(f"The graph is wrong. {faults}. A right one is {_EXAMPLE}") from None
    pairs = set[tuple[str, str]]()
    for number, (parent, child, _) in enumerate(written.edges):
        if unknown := [name for name in (parent, child) if name not in written.tasks]:
            raise BadInput(f"edges.{number}: No task is named {unknown[0][:60]!r}.")
        if (parent, child) in pairs:
            raise BadInput(f"edges.{number}: An earlier edge joins the same tasks. Keep one.")
        pairs.add((parent, child))
    tasks = {
        name: Task(math.inf if one.capacity is None else one.capacity, one.input, one.selectivity)
        for name, one in written.tasks.items()
    }
    try:
        graph = Graph(tasks, written.edges)
    except CycleError as error:
        raise BadInput(f"edges: {' -> '.join(error.args[1])} is a cycle.") from None
    if not sum(graph.demand().values()) < 1e200:
        raise BadInput("The selectivities multiply to more rows than can be counted. Lower them.")
    return graph


def _tidy(rows: float) -> float:
    """Without the noise of binary fractions."""
    short = float(f"{rows:.10g}")
    return int(short) if short.is_integer() and short < 1e15 else short
