"""What the service and a pipeline's process say to each other. This must not import DuckDB."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa
from pydantic import BaseModel

from narrows.algorithms.pipelines.progress import Progress
from narrows.algorithms.shedding.inference import Role
from narrows.model.boxes import Box, Python
from narrows.model.errors import NarrowsError
from narrows.model.names import INTERNAL_PREFIX
from narrows.model.pipelines import Pipeline
from narrows.model.shedding import Sheds

ID = f"{INTERNAL_PREFIX} id"
"""A retraction takes back every row with its id, and a revised row has the id of the old."""


@dataclass(frozen=True)
class Feed:
    """What a source reads."""

    schema: pa.Schema
    series: tuple[str, ...] | None = None
    """If a row can be overwritten, the columns that name it beside `time`."""


class Signature(NamedTuple):
    """Of a Python operator, as it was made with a box's `params`."""

    reads: tuple[str, ...]
    adds: pa.Schema


@dataclass(frozen=True)
class Design:
    """All that a graph is compiled from."""

    name: str
    pipeline: Pipeline
    feeds: Mapping[str, Feed]
    """By source."""
    tables: Mapping[str, pa.Table] = field(default_factory=dict)
    """By folded name."""
    signatures: Mapping[str, Signature] = field(default_factory=dict)
    """By box, of the operators that are called by errands, and need not be installed here."""
    lent: frozenset[str] = frozenset()
    """The boxes that another site runs, by errands."""


class SavedTask(BaseModel):
    progress: Progress
    values: dict[str, int] = {}
    stores: dict[str, list[str]] = {}
    """The names of their chunks."""


class SavedBox(BaseModel):
    shape: str
    """State is carried over only to a box of the same shape."""
    tasks: list[SavedTask]


class State(BaseModel):
    boxes: dict[str, SavedBox] = {}
    """By place."""
    digest: str = ""
    """Of the pipeline that made it."""

    @property
    def chunks(self) -> set[str]:
        tasks = (task for box in self.boxes.values() for task in box.tasks)
        return {name for task in tasks for names in task.stores.values() for name in names}


@dataclass(frozen=True)
class Check:
    """Answered with a Layout."""

    design: Design


@dataclass(frozen=True)
class Describe:
    """Answered, by box, with a Signature or why there is none."""

    boxes: Mapping[str, Python]


class Loan(BaseModel):
    """What a site is told of a box that is lent to it."""

    pipeline: str
    name: str
    box: Box
    history: float


@dataclass(frozen=True)
class Lodged:
    """An errand from another site. It is answered with bytes."""

    loan: Loan
    content: bytes
    tables: Mapping[str, pa.Table]


@dataclass(frozen=True)
class Prepare:
    """Has the next version set up while this one runs. It is answered with Prepared."""

    design: Design


class Prepared:
    """Or it could not be, which the Start will then say."""


@dataclass(frozen=True)
class Start:
    """Answered with a Layout. Each Epoch that follows is answered with a Commit.

    Another may come once all are answered. It leaves out the chunks of the last state.
    """

    design: Design
    state: State = field(default_factory=State)
    chunks: Mapping[str, bytes] = field(default_factory=dict)


class Flow(NamedTuple):
    """What a box gives."""

    schema: pa.Schema
    wanted: tuple[str, ...]
    revised: bool


@dataclass(frozen=True)
class Layout:
    outputs: Mapping[str, pa.Schema]
    reads: Mapping[str, list[str]]
    """By source, the columns that it needs."""
    depth: int
    """The most tasks that a row passes."""
    restarted: tuple[str, ...] = ()
    """The places of the boxes whose state could not be carried over."""
    flows: Mapping[str, Flow] = field(default_factory=dict)
    """By box."""


class Page(NamedTuple):
    contents: tuple[bytes, ...] = ()
    waited_s: float = 0
    """How long the source has just been seen to have no rows."""
    progress: Progress = Progress()
    lanes: tuple[str | None, ...] = ()
    """Of an inlet, as `progress` is: the site of each content, if it has only one's rows."""


class Pace(NamedTuple):
    """How one epoch of a pipeline that sheds is to stay in time."""

    delay_s: float
    arrived_at: float
    """When its oldest row came, by the machine's monotonic clock."""
    span_s: float
    """The time that its rows came in, if that is no more than its share of the delay."""
    keep: Mapping[str, float] = {}
    """By task, as planned."""
    lasting: Mapping[str, float] = {}
    """The same, once it has caught up."""


@dataclass(frozen=True)
class Epoch:
    """Every task handles each epoch once and in order, so its end is a consistent cut."""

    now_s: float
    pages: Mapping[str, Page]
    """By source."""
    tables: Mapping[str, pa.Table] = field(default_factory=dict)
    """Those that have changed."""
    pace: Pace | None = None
    """Without it, no row is dropped."""


@dataclass(frozen=True)
class Errand:
    """From a task, at any time. It is answered with Returned."""

    number: int
    box: str
    content: bytes


@dataclass(frozen=True)
class Returned:
    number: int
    outcome: bytes | NarrowsError


class Entry(NamedTuple):
    output: str
    rows: int
    content: bytes


class StepFigures(BaseModel):
    box: str
    cost_ns: float | None = None
    selectivity: float | None = None


class TaskFigures(BaseModel):
    """The counts are of one epoch in a Commit, and totals elsewhere. metrics.py explains them."""

    task: str
    instance: int
    role: Role
    sheds: Sheds
    rows_in: int = 0
    rows_out: int = 0
    busy_s: float = 0
    blocked_s: float = 0
    work_s: float = 0
    cpu_s: float = 0
    dropped: int = 0
    dropped_unplanned: int = 0
    wasted_s: float = 0
    offered: int = 0
    offered_s: float = 0
    sent: dict[str, int] = {}
    queued: int = 0
    queued_s: float = 0
    state_bytes: int = 0
    watermark: int | None = None
    steps: list[StepFigures] = []
    """Of a chain, in the order that they now run."""


@dataclass(frozen=True)
class Commit:
    state: State
    chunks: Mapping[str, bytes]
    """Those that the last state lacked."""
    entries: list[Entry]
    figures: list[TaskFigures]
