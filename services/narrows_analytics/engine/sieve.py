"""Drops some of the rows at one input, and marks those that stay."""

import numpy as np
import pyarrow as pa

from narrows.algorithms.shedding.sampling import AtRandom, BySeries, ByUtility, Sample, window_draws
from narrows.algorithms.shedding.utility import utility_at
from narrows.model.pipelines import KEPT
from narrows_analytics.engine.arrows import Trail
from narrows_analytics.engine.batch import integers, with_kept
from narrows_analytics.engine.identities import hash_of
from narrows_analytics.engine.node import Choice
from narrows_analytics.engine.workbench import Workbench, column_of


class Sieve:
    def __init__(self, bench: Workbench, choice: Choice, random: np.random.Generator) -> None:
        self._bench, self._choice = bench, choice
        self._at_random, self._by_series = AtRandom(random), BySeries(random)
        self._by_utility = ByUtility(random)

    def sift(
        self, rows: pa.Table, keep: float, trail: Trail, watermark: int
    ) -> tuple[pa.Table, Trail]:
        if keep >= 1 or not len(rows):
            return rows, trail
        names = [column_of(rows.schema, name) for name in self._choice.columns]
        if self._choice.windows:
            return self._whole_windows(rows, names, keep, trail, watermark)
        stays, share = self._sample(rows, names, keep)
        rows = with_kept(rows, np.asarray(rows[KEPT]) * share)
        return rows.filter(stays), trail._replace(is_shed=True)

    def _sample(self, rows: pa.Table, names: list[str], keep: float) -> Sample:
        now_s = self._bench.now_s
        if self._choice.kind == "each":
            return self._by_series.sample(hash_of(self._bench, rows, names), keep, now_s)
        if self._choice.kind == "values":
            values = np.asarray(rows[names[0]].cast(pa.float64(), safe=False))
            utilities = utility_at(dict(self._choice.curve), values)
            return self._by_utility.sample(utilities, keep, now_s)
        return self._at_random.sample(len(rows), keep)

    def _whole_windows(
        self, rows: pa.Table, names: list[str], keep: float, trail: Trail, watermark: int
    ) -> tuple[pa.Table, Trail]:
        """A late row stays, since its window may have been given already."""
        windows = self._choice.windows
        assert windows
        starts = windows.last_begun(integers(rows))
        distinct, codes = np.unique(starts, return_inverse=True)
        is_open = distinct >= windows.first_open(watermark)
        cuts = {at: keep * trail.cuts.get(at, 1) for at in distinct[is_open].tolist()}
        shares = np.full(len(distinct), np.inf)
        shares[is_open] = list(cuts.values())
        draws = window_draws(hash_of(self._bench, rows, names), starts // windows.step)
        return rows.filter(draws < shares[codes]), trail._replace(cuts={**trail.cuts, **cuts})
