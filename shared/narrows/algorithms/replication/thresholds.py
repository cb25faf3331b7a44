"""The strategies that learn a threshold for each stream: `last-threshold` and
`reactive-threshold`, from chapters 5 and 4 of Semmler's thesis, and `learned`.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import BaseModel, FiniteFloat, model_validator

from narrows.algorithms.replication.hindsight import Floats, Hindsight, Indices, cheapest
from narrows.algorithms.replication.history import History
from narrows.model.replication import Strategy

# From 1/4 to 4, which holds `learned` to five times the optimum.
_LEARNED_GRID = 2 ** (np.arange(-4, 5) / 2)
_LEARNED_DECAY = 0.8
# All of history fits in a bounded state only on a grid: 0, and 1/256 to 256.
_REACTIVE_GRID = np.append(0, 2 ** (np.arange(-32, 33) / 4))


@dataclass(frozen=True)
class Window:
    """A window's reads, by stream."""

    hindsight: Hindsight
    streams: list[str]
    stream_of: Indices
    partitions: int

    @classmethod
    def of(cls, history: History) -> Self:
        numbers: dict[str, int] = {}
        stream_of = [numbers.setdefault(entry.key[0], len(numbers)) for entry in history.entries]
        hindsight = Hindsight.of(history.entries)
        return cls(hindsight, list(numbers), np.array(stream_of, np.intp), len(history.tallies))


class Choice(BaseModel):
    streams: dict[str, FiniteFloat]
    others: FiniteFloat


class Totals(BaseModel):
    """What each threshold of a grid would have cost so far."""

    streams: dict[str, list[FiniteFloat]] = {}
    """The most recently read last."""
    pooled: list[FiniteFloat]
    partitions: FiniteFloat = 0
    """How many were read, counting each once in a window."""

    def add(self, window: Window, grid: Floats, decay: float, max_streams: int) -> Floats:
        """Returns the totals of `streams`, a row each."""
        added = window.hindsight.totals(grid, window.stream_of)
        read = set(window.streams)
        names = [name for name in self.streams if name not in read] + window.streams
        nothing = [0.0] * len(grid)
        totals = decay * np.array([self.streams.get(name, nothing) for name in names])
        totals[-len(added) :] += added
        kept: Floats = totals[-max_streams:]
        self.streams = dict(zip(names[-max_streams:], kept.tolist(), strict=True))
        self.pooled = (decay * np.array(self.pooled) + added.sum(axis=0)).tolist()
        self.partitions = decay * self.partitions + window.partitions
        return kept

    def choose(self, grid: Floats, totals: Floats) -> Choice:
        *each, others = cheapest(grid, np.vstack([totals, self.pooled])).tolist()
        return Choice(streams=dict(zip(self.streams, each, strict=True)), others=others)


class Thresholds(BaseModel):
    """What the three strategies keep, and what they have chosen."""

    learned: Totals = Totals(pooled=[0] * len(_LEARNED_GRID))
    reactive: Totals = Totals(pooled=[0] * len(_REACTIVE_GRID))
    choices: dict[Strategy, Choice] = {}

    @model_validator(mode="after")
    def _fit_their_grids(self) -> Self:
        for totals, grid in (self.learned, _LEARNED_GRID), (self.reactive, _REACTIVE_GRID):
            if any(len(row) != len(grid) for row in (totals.pooled, *totals.streams.values())):
                raise ValueError("the totals are for other thresholds")
        return self

    def learn(self, window: Window, strategies: Collection[Strategy], max_streams: int) -> None:
        if "learned" in strategies:
            totals = self.learned.add(window, _LEARNED_GRID, _LEARNED_DECAY, max_streams)
            # One average partition's worth of evidence steadies a stream that has little.
            prior = np.array(self.learned.pooled) / self.learned.partitions
            self.choices["learned"] = self.learned.choose(_LEARNED_GRID, totals + prior)
        if "reactive-threshold" in strategies:
            totals = self.reactive.add(window, _REACTIVE_GRID, 1, max_streams)
            self.choices["reactive-threshold"] = self.reactive.choose(_REACTIVE_GRID, totals)
        if "last-threshold" in strategies:
            self.choices["last-threshold"] = _best_of(window, max_streams)


def _best_of(window: Window, max_streams: int) -> Choice:
    order = np.argsort(window.stream_of, kind="stable")
    parts = np.split(order, np.cumsum(np.bincount(window.stream_of))[:-1])
    streams = {
        stream: window.hindsight.part(reads).best_threshold()
        for stream, reads in list(zip(window.streams, parts, strict=True))[-max_streams:]
    }
    return Choice(streams=streams, others=window.hindsight.best_threshold())
