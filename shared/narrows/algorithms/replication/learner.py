"""Reads in, lessons out, for every strategy that learns."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import BaseModel, ValidationError

from narrows.algorithms.replication.classifier import Classifier
from narrows.algorithms.replication.history import History, Key, Read, SavedHistory
from narrows.algorithms.replication.thresholds import Thresholds, Window
from narrows.algorithms.replication.training import Samples
from narrows.model.replication import Lesson, Lessons, Strategy

LEARNING: tuple[Strategy, ...] = (
    "reactive-threshold",
    "last-threshold",
    "last-partition",
    "classifier",
    "hybrid",
    "learned",
)

# The probability above which a partition is marked, and the threshold for the rest.
_SCORING: dict[Strategy, tuple[float, float | None]] = {
    "classifier": (0.5, None),
    "hybrid": (0.8, 1),
}


@dataclass(frozen=True)
class Limits:
    reads: int = 50_000
    """In a window. See `Learner.room`."""
    partitions: int = 20_000
    """Remembered from earlier windows. Those read longest ago are forgotten first."""
    streams: int = 1_000
    """With a threshold of their own. The rest get the lesson for others."""
    marked: int = 200
    """The latest marks of a stream that its lesson names. They travel with each query."""


class _Saved(BaseModel):
    history: SavedHistory = SavedHistory()
    thresholds: Thresholds = Thresholds()
    marks: dict[Strategy, list[Key]] = {}
    model: dict[str, Any] | None = None


class Learner:
    """Learns for all of `strategies` from one history. Without a lesson, each is ski rental.

    With `carry`, a partition's total and its mark last across windows, as a live replica does.
    Without, each window starts with nothing copied.

    `state` is what `state()` gave. Raises ValueError if that is damaged; a damaged model alone
    becomes the fault of the lessons that need it.

    >>> learner = Learner(["learned"], carry=False)
    >>> _ = learner.observe(Read(second, "pumps", "p1", 100, 30) for second in range(9))
    >>> learner.end_window()
    >>> learner.lessons().lesson("learned", "pumps").threshold
    0.25
    """

    def __init__(
        self,
        strategies: Collection[Strategy] = LEARNING,
        *,
        carry: bool,
        limits: Limits = Limits(),
        state: Mapping[str, Any] | None = None,
    ) -> None:
        saved = _Saved.model_validate(state or {})
        self.strategies = strategies
        """May change at any time. One that is added learns from the open window on."""
        self._carry = carry
        self._limits = limits
        self._history = History(saved.history, carry=carry, max_partitions=limits.partitions)
        self._thresholds = saved.thresholds
        self._marks = {strategy: dict.fromkeys(keys) for strategy, keys in saved.marks.items()}
        self._model: dict[str, Any] | None = None
        self._classifier: Classifier | None = None
        self._fault: str | None = None
        if saved.model is not None:
            self.adopt(saved.model)

    @property
    def room(self) -> int:
        """How many more reads the window takes. Any beyond are ignored, so end it early."""
        return max(0, self._limits.reads - len(self._history.entries))

    def observe(self, reads: Iterable[Read]) -> dict[Strategy, dict[Key, int]]:
        """Take in reads, oldest first, and score them together.

        Returns the partitions newly marked, each with the position in `reads` that marked it.
        """
        entries, room = self._history.entries, self.room
        start = len(entries)
        positions: list[int] = []
        for position, read in enumerate(reads):
            if read.result_bytes > 0 and len(positions) < room:
                self._history.add(read)
                positions.append(position)
        if not (positions and self._classifier and self._scoring):
            return {}
        scores = self._classifier.score(
            np.array(list(map(self._history.features, entries[start:])))
        )
        fresh: dict[Strategy, dict[Key, int]] = {}
        for strategy in self._scoring:
            marks, fresh[strategy] = self._marks.setdefault(strategy, {}), {}
            for at in np.flatnonzero(scores > _SCORING[strategy][0]).tolist():
                if (key := entries[start + at].key) not in marks:
                    marks[key], fresh[strategy][key] = None, positions[at]
        return fresh

    def end_window(self) -> Samples | None:
        """Learn from the window. One without reads changes nothing.

        Pass any samples to `train`, and its model to `adopt`. The old model serves meanwhile.
        """
        history = self._history
        if not history.entries:
            return None
        self._thresholds.learn(Window.of(history), self.strategies, self._limits.streams)
        samples = Samples.of(history) if self._scoring else None
        paid_off = [key for key, tally in history.tallies.items() if tally.shipped > tally.cost]
        history.end_window()
        self._marks = {
            strategy: dict.fromkeys(filter(history.remembers, self._marks.get(strategy, ())))
            for strategy in (self._scoring if self._carry else ())
        }
        if "last-partition" in self.strategies:
            self._marks["last-partition"] = dict.fromkeys(paid_off[-self._limits.partitions :])
        return samples

    def adopt(self, model: Mapping[str, Any]) -> None:
        """Score with what `train` gave from now on, or with `{"fault": why}`, stop scoring."""
        self._model, self._classifier, self._fault = dict(model), None, None
        if "fault" in model:
            self._fault = str(model["fault"])
            return
        try:
            self._classifier = Classifier.model_validate(model)
        except ValidationError as error:
            why = error.errors()[0]["msg"].removeprefix("Value error, ")
            self._fault = f"the classifier could not be loaded: {why}"

    def lessons(self) -> Lessons:
        streams: dict[str, dict[Strategy, Lesson]] = defaultdict(dict)
        others: dict[Strategy, Lesson] = {}
        for strategy in self.strategies:
            if choice := self._thresholds.choices.get(strategy):
                others[strategy] = Lesson(threshold=choice.others)
                for stream, threshold in choice.streams.items():
                    streams[stream][strategy] = Lesson(threshold=threshold)
            elif strategy in _SCORING and self._fault:
                others[strategy] = Lesson(threshold=1, fault=self._fault)
            elif self._classifier if strategy in _SCORING else strategy in self._marks:
                rest = _SCORING[strategy][1] if strategy in _SCORING else None
                others[strategy] = Lesson(threshold=rest)
                for stream, marked in self._marked(strategy).items():
                    streams[stream][strategy] = Lesson(threshold=rest, marked=marked)
        return Lessons(streams=streams, others=others)

    def state(self) -> dict[str, Any]:
        """All that has been learned, and the open window, as JSON's types."""
        return _Saved.model_construct(
            history=self._history.saved(),
            thresholds=self._thresholds,
            marks={strategy: list(keys) for strategy, keys in self._marks.items()},
            model=self._model,
        ).model_dump(mode="json")

    @property
    def _scoring(self) -> list[Strategy]:
        return [strategy for strategy in _SCORING if strategy in self.strategies]

    def _marked(self, strategy: Strategy) -> dict[str, tuple[str, ...]]:
        marked = defaultdict(list)
        for stream, partition in self._marks.get(strategy, ()):
            marked[stream].append(partition)
        latest = list(marked.items())[-self._limits.streams :]
        return {stream: tuple(names[-self._limits.marked :]) for stream, names in latest}
