"""A node of the compiled graph: one box, or several stateless ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa

from narrows.algorithms.pipelines.windows import Windows
from narrows.algorithms.shedding.inference import Role
from narrows.model import boxes, pipelines
from narrows.model.shedding import Sheds


@dataclass(frozen=True)
class Choice:
    """How the rows to drop are chosen, at one input."""

    kind: Literal["random", "each", "values", "windows"] = "random"
    columns: tuple[str, ...] = ()
    curve: tuple[tuple[float, float], ...] = ()
    windows: Windows | None = None
    aggregate: str = ""
    """The place of the box that has those windows."""


@dataclass(frozen=True)
class Dropping:
    sheds: Sheds = "never"
    choices: Sequence[Choice] = ()
    """For each input, or for what a source gives."""
    urgency: int = 0


@dataclass(frozen=True)
class Node:
    place: str
    """That of its last box, such as `boxes.hot`, or of its output."""
    specs: Mapping[str, boxes.Part]
    """By name. Only stateless boxes share a node."""
    inputs: Sequence[str]
    """Places."""
    given: Sequence[pa.Schema]
    """What each input's batches are narrowed to."""
    bound: Sequence[pa.Schema]
    """What its expressions were checked against."""
    wanted: frozenset[str] | None = None
    """The columns that anything reads of it, if the graph is optimised."""
    revised: bool = False
    """Whether a retraction can reach it."""
    dropping: Dropping = Dropping()
    is_lent: bool = False

    @property
    def name(self) -> str:
        return list(self.specs)[-1]

    @property
    def spec(self) -> boxes.Part:
        return self.specs[self.name]

    @property
    def task(self) -> str:
        """What its tasks are called."""
        return self.place if self.role == "output" else "+".join(self.specs)

    @property
    def parallel(self) -> int:
        return self.spec.parallel if isinstance(self.spec, boxes.Parallel) else 1

    @property
    def role(self) -> Role:
        match self.spec:
            case boxes.Source():
                return "source"
            case boxes.Join():
                return "join"
            case boxes.Aggregate(rows=None):
                return "window"
            case pipelines.Output():
                return "output"
        return "rows"
