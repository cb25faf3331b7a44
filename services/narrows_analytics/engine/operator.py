"""What every box is to the task that runs it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence, Set
from typing import NamedTuple

import pyarrow as pa

from narrows.algorithms.pipelines.progress import Progress
from narrows_analytics.engine.batch import Batch, integers
from narrows_analytics.engine.store import Store
from narrows_analytics.engine.workbench import Workbench


class Setting(NamedTuple):
    """What a box is made with, beside its own spec."""

    bench: Workbench
    place: str
    inputs: Sequence[pa.Schema]
    history: int
    """In microseconds."""


class Operator(ABC):
    """Making one raises BadInput unless its spec fits its inputs."""

    schema: pa.Schema
    by: tuple[str, ...] = ()
    """If any, rows go to its tasks by these columns, and each store has their hash."""
    shape = ""
    """What its state depends on, beside the columns of its stores."""

    def __init__(self, setting: Setting) -> None:
        self.bench, self.place = setting.bench, setting.place
        self.stores: dict[str, Store] = {}
        self.values: dict[str, int] = {}
        self.more_follows = False
        """Whether the batch in hand is only the first part of its epoch."""
        self._inputs = setting.inputs
        self._slack = setting.history // 4

    @abstractmethod
    def needs(self, wanted: Set[str]) -> list[set[str]]:
        """For each input, the columns from which it can give those that are wanted."""

    @abstractmethod
    def process(self, batches: Sequence[Batch], before: Progress, now: Progress) -> Batch:
        """One epoch: a batch from each input, and their progress without and with those."""

    def note_loss(self, first: int, last: int) -> tuple[int, int]:
        """Rows between these times have been shed. Returns the times of its own that lack them."""
        return first, last

    def _in_time(self, rows: pa.Table, before: Progress) -> pa.Table:
        if not (too_late := integers(rows) < before.horizon).any():
            return rows
        reason = "They came too late for the pipeline's history, and are left out here."
        self.bench.reject(self.place, reason, rows.filter(too_late), each=False)
        return rows.filter(~too_late)
