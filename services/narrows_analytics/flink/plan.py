"""A pipeline as Flink is to run it. This must not import DuckDB."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from narrows.algorithms.pipelines.windows import Windows
from narrows.model.errors import BadInput
from narrows_analytics.messages import Layout, TaskFigures

Tree = list[Any]
"""An operation's name and its arguments, as Term.java reads them."""


def refusal(what: str) -> BadInput:
    return BadInput(f"Flink cannot run {what}. Change it, or use `runner: embedded`.")


class Stage(NamedTuple):
    """A node of the graph, as far as event time goes."""

    place: str
    inputs: Sequence[str]
    shape: str = ""
    """If it has state in Flink, the name of that."""
    windows: Windows | None = None


@dataclass(frozen=True)
class Plan:
    tasks: Sequence[Mapping[str, Any]]
    """Each after its inputs, as Job.java reads them."""
    stages: Sequence[Stage]
    layout: Layout

    def no_figures(self) -> list[TaskFigures]:
        return [
            TaskFigures(
                task=task["name"],
                instance=number,
                role=task["role"],
                sheds=task["sheds"],
                sent={
                    f"{one['to']}/{n}": 0 for one in task["arrows"] for n in range(one["parallel"])
                },
            )
            for task in self.tasks
            for number in range(task["parallel"])
        ]
