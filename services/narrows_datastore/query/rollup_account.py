"""One origin's rollups during one request: which the parent can read itself, and which to copy."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import pyarrow as pa

from narrows.model.coverage import Ranges
from narrows_datastore.messages import RollupAnswer, StreamAsk
from narrows_datastore.query.offering import Counter, Offering
from narrows_datastore.replication.pieces import ROLLUP, Piece, RollupPiece
from narrows_datastore.replication.rollup_copy import mark_of
from narrows_datastore.storage.partition import Partition


class RollupAccount(Offering):
    def __init__(
        self,
        counter: Counter,
        site: str,
        entry: str,
        about: StreamAsk,
        claimed: Sequence[str],
        present: Iterable[Partition],
    ) -> None:
        """`claimed` are the parent's marks, and `present` the rollups or copies that are here."""
        here = {mark_of(one): one for one in present} if claimed else {}
        copied = (RollupPiece.of(here[mark]).ranges for mark in claimed if mark in here)
        counter.ledger.settle_rollups(entry, Ranges.union(copied))
        super().__init__(counter, site, entry, about, may_offer=True)
        self._claimed = len(claimed)
        self._places = {mark: place for place, mark in enumerate(claimed)}
        self._gone = _as_ranges(place for mark, place in self._places.items() if mark not in here)
        self._numbers: dict[str, int] = {}
        self._read_above = defaultdict[int, list[int]](list)

    def start_over(self) -> None:
        """Call this each time before the results are computed."""
        self._read_above.clear()
        for place, offer in enumerate(self.offers, self._claimed):
            self._places[offer.mark or ""] = place

    def leaves_to_parent(self, fragment: int, rollup: Partition) -> bool:
        """If so, the answer names it for that fragment, whose result must leave out its rows."""
        if (place := self._places.get(mark_of(rollup))) is not None:
            self._read_above[fragment].append(place)
        return place is not None

    def number_of(self, rollup: Partition) -> int:
        """Its place in `pieces`."""
        if (number := self._numbers.setdefault(rollup.file, len(self.pieces))) == len(self.pieces):
            self.pieces.append(RollupPiece.of(rollup))
        return number

    def answer(self) -> RollupAnswer:
        read = {fragment: _as_ranges(places) for fragment, places in self._read_above.items()}
        return RollupAnswer(offers=self.offers, read=read, gone=self._gone)

    def _rows(self, piece: Piece) -> pa.Table:
        return piece.read(self._files, ROLLUP)


def _as_ranges(places: Iterable[int]) -> Ranges:
    return Ranges((place, place) for place in places)
