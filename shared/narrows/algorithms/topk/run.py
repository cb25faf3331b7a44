"""One top-k, from the first round's replies to the ranking. The caller does the I/O."""

from collections.abc import Callable, Mapping, Sequence

import pyarrow as pa

from narrows.algorithms.topk import classic
from narrows.algorithms.topk.certified import certified
from narrows.algorithms.topk.messages import (
    Machine,
    Matches,
    Ranking,
    Replies,
    Reply,
    Requests,
    Rows,
    Scores,
    Sketch,
    Whole,
)
from narrows.algorithms.topk.rows import are_finite, floats_of
from narrows.model.topk import Algorithm, Opening

_Start = Callable[[Opening, Sequence[pa.Table], Mapping[str, Reply]], Machine]

_ALGORITHMS: dict[Algorithm, _Start] = {
    "certified": certified,
    "naive": classic.naive,
    "tput": classic.tput,
    "xput": classic.xput,
    "1pa": classic.one_phase,
    "1pa/wc": classic.one_phase,
    "2pa": classic.two_phase,
    "2pa/wc": classic.two_phase,
}


class Run:
    """While there is no `ranking`, send the `requests` and `take` the replies.

    Replies that do not fit their requests raise ValueError or LookupError.
    """

    def __init__(self, opening: Opening, known: pa.Table, firsts: Mapping[str, Reply]) -> None:
        """`known` is the coordinator's own list, which may be empty or have negative scores."""
        self.requests: Requests = {}
        self.ranking: Ranking | None = None
        self.rounds = 1
        self.items = sum(map(_items, firsts.values()))
        """The scores that nodes have sent, rounded or not."""
        self._opening, self._known, self._firsts = opening, known, dict(firsts)
        self._start()

    def take(self, replies: Replies) -> None:
        """A node that was asked and has not replied is lost. The ranking is then of the others."""
        self.rounds += 1
        for node, some in replies.items():
            self.items += sum(map(_items, some))
            if isinstance(some[0], Whole):
                self._firsts[node] = some[0]
        if lost := self.requests.keys() - replies.keys():
            self._firsts = {node: one for node, one in self._firsts.items() if node not in lost}
            self._start()
        else:
            self._advance(replies)

    def _start(self) -> None:
        wholes = [self._known, *(r.rows for r in self._firsts.values() if isinstance(r, Whole))]
        firsts = {node: one for node, one in self._firsts.items() if not isinstance(one, Whole)}
        has_bounds = firsts and all(are_finite(floats_of(rows)) for rows in wholes)
        start = _ALGORITHMS[self._opening.algorithm if has_bounds else "naive"]
        self._machine = start(self._opening, wholes, firsts)
        self._advance(None)

    def _advance(self, replies: Replies | None) -> None:
        try:
            self.requests = next(self._machine) if replies is None else self._machine.send(replies)
            while not self.requests:  # A round that asks nobody takes no time.
                self.requests = self._machine.send({})
        except StopIteration as end:
            self.requests, self.ranking = {}, end.value


def _items(reply: Reply) -> int:
    match reply:
        case Rows(rows) | Whole(rows):
            return len(rows)
        case Sketch():
            return len(reply.hashes)
        case Scores(scores):
            return len(scores) - int(scores.null_count)
        case Matches(counts):
            return int(counts.sum())
