"""The default algorithm: exact, usually in two rounds, and each winner's name travels once."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from narrows.algorithms.topk.classic import naive
from narrows.algorithms.topk.depths import SPARE_KEYS
from narrows.algorithms.topk.messages import Machine, Ranking, Reply
from narrows.algorithms.topk.rows import leading
from narrows.algorithms.topk.sketches import Sketches
from narrows.model.topk import Opening

_MAX_ATTEMPTS = 5
# As multiples of k: the candidates that are worth resolving at once, and else the leading ones.
_MANY, _LEADING = 4, 1.1
_UNSEEN_SHARE = 0.8


def certified(opening: Opening, wholes: Sequence[pa.Table], firsts: Mapping[str, Reply]) -> Machine:
    known, k, has_narrowed = Sketches(opening, wholes, firsts), opening.k, False
    for attempt in range(_MAX_ATTEMPTS + 1):
        if not known.highs:
            break
        totals, bottom, unseen, candidates = known.bounds()
        if not len(candidates) and unseen < bottom:
            return Ranking(totals.take(leading(totals, k)))
        # Without a positive k-th total, keys with zero or no score may belong in the answer.
        if bottom <= 0 or attempt == _MAX_ATTEMPTS:
            break
        too_many = len(candidates) > _MANY * (k + SPARE_KEYS) and not has_narrowed
        if unseen >= bottom or too_many:
            has_narrowed = True
            likeliest = candidates[: math.ceil(_LEADING * k) + SPARE_KEYS]
            yield from known.learn(likeliest, _thresholds(known.highs, _UNSEEN_SHARE * bottom))
        else:
            yield from known.learn(candidates, {})
    return (yield from naive(opening, [known.whole], known.highs))


def _thresholds(highs: Mapping[str, float], total: float) -> dict[str, float]:
    """T = min(h, a * sqrt(h)), with `a` such that they add up to `total`; only where T < h.

    Where lists fall off as 1 / rank, that takes the fewest entries.
    """
    roots = np.sqrt(np.sort([0, *highs.values()]))
    # With `a` at each root in turn: the smaller highs stay, and the others become a * root.
    sums = np.cumsum(roots**2) + roots * (roots.sum() - np.cumsum(roots))
    a = float(np.interp(total, sums, roots))
    return {node: a * math.sqrt(high) for node, high in highs.items() if a < math.sqrt(high)}
