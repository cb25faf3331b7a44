"""The algorithms that send keys as they are.

TPUT is Cao and Wang's (2004), XPUT is Michel, Triantafillou and Weikum's (2005), and 1PA and 2PA
are Semmler's (2022). Each gets the lists that are known whole, and the others' first replies.
"""

from collections.abc import Generator, Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa

from narrows.algorithms.topk.messages import (
    ByThreshold,
    Everything,
    Machine,
    Ranking,
    Replies,
    Reply,
    Requests,
    Whole,
)
from narrows.algorithms.topk.rows import SLACK, Floats, Mask, leading, summed
from narrows.algorithms.topk.tally import Tally
from narrows.model.topk import Opening

Firsts = Mapping[str, Reply]


def naive(opening: Opening, wholes: Sequence[pa.Table], nodes: Iterable[str]) -> Machine:
    """Gets every list whole, and so is right for any scores."""
    tables = list(wholes)
    for node, replies in (yield {node: [Everything()] for node in nodes}).items():
        if not isinstance(whole := replies[0], Whole):
            raise ValueError(f"{node!r} has answered another request")
        tables.append(whole.rows)
    totals, _ = summed(tables)
    return Ranking(totals.take(leading(totals, opening.k)))


def one_phase(opening: Opening, wholes: Sequence[pa.Table], firsts: Firsts) -> Machine:
    yield {}
    return Tally(opening.k, wholes, firsts).ranking()


def two_phase(opening: Opening, wholes: Sequence[pa.Table], firsts: Firsts) -> Machine:
    """Completes only the candidates whose order is in doubt."""
    tally = Tally(opening.k, wholes, firsts)
    doubtful = tally.candidates
    doubtful[doubtful] = _overlapping(tally.lower[doubtful], tally.upper[doubtful])
    yield from _round(tally, tally.by_object(doubtful))
    return tally.ranking()


def xput(opening: Opening, wholes: Sequence[pa.Table], firsts: Firsts) -> Machine:
    """TPUT without its last round."""
    tally = Tally(opening.k, wholes, firsts)
    yield from _round(tally, _by_uniform_threshold(tally))
    return tally.ranking()


def tput(opening: Opening, wholes: Sequence[pa.Table], firsts: Firsts) -> Machine:
    tally = Tally(opening.k, wholes, firsts)
    yield from _round(tally, _by_uniform_threshold(tally))
    yield from _round(tally, tally.by_object(tally.candidates))
    return tally.ranking()


def _round(tally: Tally, requests: Requests) -> Generator[Requests, Replies, None]:
    tally.take(requests, (yield requests))


def _by_uniform_threshold(tally: Tally) -> Requests:
    """After this, a key that no node has sent is below the k-th."""
    # Far enough below an equal share for a tie to be sent, whatever the slack in the bounds.
    threshold = tally.bottom / max(1, len(tally.highs)) * (1 - 4 * SLACK)
    if threshold < np.finfo(float).smallest_normal:
        return {node: [Everything()] for node in tally.highs}
    deeper = (node for node, high in tally.highs.items() if high > threshold)
    return {node: [ByThreshold(len(tally.rows[node]), threshold)] for node in deeper}


def _overlapping(lower: Floats, upper: Floats) -> Mask:
    """Which intervals meet another."""
    order, meets = np.argsort(lower), np.zeros(len(lower), bool)
    lower, upper = lower[order], upper[order]
    meets[order[:-1]] = upper[:-1] >= lower[1:]
    meets[order[1:]] |= np.maximum.accumulate(upper)[:-1] >= lower[1:]
    return meets
