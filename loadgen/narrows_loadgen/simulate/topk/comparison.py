"""Several algorithms on the same lists, averaged over runs."""

import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import pyarrow as pa

from narrows.model.topk import SALTS, Algorithm, Opening
from narrows_loadgen.simulate.topk.network import Outcome, simulate, true_top


@dataclass(frozen=True)
class Figures:
    """Means, but for `exact`, which is the share of runs that were proven exact."""

    bytes: float
    items: float
    rounds: float
    rank_error: float
    exact: float


def compare(
    runs: Iterable[Mapping[str, pa.Table]],
    algorithms: Sequence[Algorithm],
    k: int,
    *,
    seed: int = 0,
    error_budget: float | None = None,
) -> dict[Algorithm, Figures]:
    salts = random.Random(seed)
    found: dict[Algorithm, list[tuple[Outcome, float]]] = {name: [] for name in algorithms}
    for lists in runs:
        truth, salt = true_top(lists, k), salts.randrange(SALTS)
        for name, outcomes in found.items():
            opening = Opening(
                k=k,
                algorithm=name,
                error_budget=error_budget if name in ("1pa", "2pa") else None,
                salt=salt if name == "certified" else 0,
            )
            outcomes.append((outcome := simulate(lists, opening), outcome.rank_error(truth)))
    return {
        name: Figures(
            bytes=fmean(one.bytes for one, _ in outcomes),
            items=fmean(one.items for one, _ in outcomes),
            rounds=fmean(one.rounds for one, _ in outcomes),
            rank_error=fmean(error for _, error in outcomes),
            exact=fmean(one.ranking.highs is None for one, _ in outcomes),
        )
        for name, outcomes in found.items()
    }
