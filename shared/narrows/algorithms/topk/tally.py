"""What a coordinator knows from rows that come with their keys, and the bounds that follow."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from narrows.algorithms.topk.messages import (
    ByObject,
    ByThreshold,
    Ranking,
    Replies,
    Reply,
    Requests,
    Rows,
    Scores,
    Whole,
)
from narrows.algorithms.topk.rows import (
    SLACK,
    Mask,
    floats_of,
    keys_of,
    kth_largest,
    leading,
    summed,
    with_scores,
)


class Tally:
    """`lower`, `upper` and `complete` are for each of the `totals`."""

    def __init__(self, k: int, wholes: Sequence[pa.Table], firsts: Mapping[str, Reply]) -> None:
        self.k = k
        self._wholes = list(wholes)
        self.rows = {node: _rows(first) for node, first in firsts.items()}
        """What each node has sent, unless that is its whole list."""
        self.highs = {node: float(floats_of(rows).min()) for node, rows in self.rows.items()}
        """No score that a node has yet to send is higher."""
        self._recount()

    def take(self, requests: Requests, replies: Replies) -> None:
        for node, (request,) in requests.items():
            match request, replies[node]:
                case _, [Whole(rows)]:
                    self._wholes.append(rows)
                    del self.rows[node], self.highs[node]
                    continue
                case ByThreshold(_, threshold), [Rows(rows)]:
                    self.highs[node] = min(self.highs[node], threshold)
                case ByObject(keys), [Scores(scores)]:
                    rows = with_scores(keys, scores, self.totals.schema)
                case _:
                    raise ValueError(f"{node!r} has answered another request")
            self.rows[node] = pa.concat_tables([self.rows[node], rows])
        self._recount()

    @property
    def candidates(self) -> Mask:
        return self.upper >= self.bottom

    def by_object(self, wanted: Mask) -> Requests:
        """For the scores of these totals, wherever they are not known."""
        places = np.flatnonzero(wanted)
        lacking = {node: np.setdiff1d(places, seen) for node, seen in self._seen.items()}
        keys = keys_of(self.totals)
        return {node: [ByObject(keys.take(some))] for node, some in lacking.items() if len(some)}

    def ranking(self) -> Ranking:
        first = leading(self.totals, self.k)
        rows, hidden = self.totals.take(first), self.highs and self.unseen >= self.bottom
        if hidden or (self.candidates & ~self.complete).any():
            return Ranking(rows, np.where(self.complete, np.nan, self.upper)[first])
        return Ranking(rows)

    def _recount(self) -> None:
        self.totals, places = summed([*self.rows.values(), *self._wholes])
        sizes, count = [len(rows) for rows in self.rows.values()], len(self.totals)
        self._seen = dict(
            zip(self.rows, np.split(places, np.cumsum(sizes, dtype=int)), strict=False)
        )
        places, highs = places[: sum(sizes)], np.array(list(self.highs.values()))
        self.lower = floats_of(self.totals)
        self.bottom = kth_largest(self.lower, self.k)
        self.unseen = float(highs.sum()) * (1 + SLACK)
        """The most that a key can have which no node has sent."""
        self.complete = np.bincount(places, minlength=count) == len(self.rows)
        unsent = self.unseen - np.bincount(places, np.repeat(highs, sizes), count)
        self.upper = self.lower + np.where(self.complete, 0, unsent + SLACK * np.abs(self.lower))


def _rows(first: Reply) -> pa.Table:
    if not isinstance(first, Rows):
        raise ValueError("a first reply is of another algorithm")
    return first.rows
