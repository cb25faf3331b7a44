"""Drops some of the rows at one input, and says so on the trail."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from narrows.algorithms.pipelines.progress import SKEW_US
from narrows.algorithms.shedding.sampling import AtRandom, BySeries, ByUtility, Sample, window_draws
from narrows.algorithms.shedding.utility import utility_at
from narrows.model.pipelines import KEPT
from narrows_analytics.engine.arrows import Trail
from narrows_analytics.engine.batch import Hashes, integers, microseconds, with_kept
from narrows_analytics.engine.identities import hash_of
from narrows_analytics.engine.node import Choice
from narrows_analytics.engine.workbench import Workbench, column_of


class Shares(NamedTuple):
    """What a task is to keep."""

    now: float = 1
    lasting: float = 1
    """Once it has caught up."""


class RowSieve:
    """`planned` is called for each batch, and then perhaps `further`."""

    def __init__(self, bench: Workbench, choice: Choice, random: np.random.Generator) -> None:
        self._bench, self._choice = bench, choice
        kind = {"each": BySeries, "values": ByUtility}.get(choice.kind, AtRandom)
        self._planned, self._further = kind(random), kind(random)

    def planned(
        self, rows: pa.Table, keep: Shares, trail: Trail, watermark: int
    ) -> tuple[pa.Table, Trail]:
        return self._sift(self._planned, rows, keep.now, trail)

    def further(self, rows: pa.Table, share: float, trail: Trail) -> tuple[pa.Table, Trail]:
        return self._sift(self._further, rows, share, trail)

    def _sift(
        self, sampler: object, rows: pa.Table, keep: float, trail: Trail
    ) -> tuple[pa.Table, Trail]:
        if keep >= 1 or not len(rows):
            return rows, trail
        stays, share = self._sample(sampler, rows, keep)
        times = integers(rows)[~stays]
        if len(times := times[times <= _latest(self._bench)]):
            trail = trail.beside(Trail(lost=(int(times.min()), int(times.max()))))
        return with_kept(rows, np.asarray(rows[KEPT]) * share).filter(stays), trail

    def _sample(self, sampler: object, rows: pa.Table, keep: float) -> Sample:
        bench, choice = self._bench, self._choice
        if isinstance(sampler, BySeries):
            return sampler.sample(_keys(bench, rows, choice), keep, bench.now_s)
        if isinstance(sampler, ByUtility):
            values = rows[column_of(rows.schema, choice.columns[0])].cast(pa.float64(), safe=False)
            utilities = utility_at(dict(choice.curve), np.asarray(values))
            return sampler.sample(utilities, keep, bench.now_s)
        assert isinstance(sampler, AtRandom)
        return sampler.sample(len(rows), keep)


class WindowSieve:
    """A window's share is set as its first rows come, and only a lasting plan lowers it.

    Otherwise each passing shortage would doom the windows that are open. A late row stays, since
    its window may have been given already.
    """

    def __init__(self, bench: Workbench, choice: Choice) -> None:
        assert choice.windows
        self._bench, self._choice, self._windows = bench, choice, choice.windows
        self._shares: dict[int, float] = {}
        self._new: list[int] = []

    def planned(
        self, rows: pa.Table, keep: Shares, trail: Trail, watermark: int
    ) -> tuple[pa.Table, Trail]:
        first, last = self._windows.first_open(watermark), _latest(self._bench)
        starts = np.unique(self._windows.last_begun(integers(rows)))
        starts = starts[(first <= starts) & (starts <= last)].tolist()
        shares = self._shares = {at: share for at, share in self._shares.items() if at >= first}
        self._new = [at for at in starts if at not in shares]
        shares |= {at: min(shares.get(at, keep.now), keep.lasting) for at in starts}
        return self._cut(rows, {at: shares[at] for at in starts if shares[at] < 1}, trail)

    def further(self, rows: pa.Table, share: float, trail: Trail) -> tuple[pa.Table, Trail]:
        self._shares |= {at: share * self._shares[at] for at in self._new}
        return self._cut(rows, dict.fromkeys(self._new, share), trail)

    def _cut(
        self, rows: pa.Table, shares: dict[int, float], trail: Trail
    ) -> tuple[pa.Table, Trail]:
        if not shares:
            return rows, trail
        cuts = {at: share * trail.cuts.get(at, 1) for at, share in shares.items()}
        starts = self._windows.last_begun(integers(rows))
        distinct, codes = np.unique(starts, return_inverse=True)
        bars = np.array([cuts.get(at, np.inf) for at in distinct.tolist()])
        draws = window_draws(_keys(self._bench, rows, self._choice), starts // self._windows.step)
        return rows.filter(draws < bars[codes]), trail._replace(cuts={**trail.cuts, **cuts})


def _keys(bench: Workbench, rows: pa.Table, choice: Choice) -> Hashes:
    return hash_of(bench, rows, [column_of(rows.schema, name) for name in choice.columns])


def _latest(bench: Workbench) -> int:
    return microseconds(bench.now_s) + SKEW_US
