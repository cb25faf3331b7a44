"""One stream's standing with the parent during one request: what it lacks, and what to copy."""

from collections.abc import Mapping
from functools import partial
from itertools import accumulate

from narrows.algorithms.replication import should_replicate
from narrows.model.coverage import Coverage, Ranges, Verdict
from narrows.model.errors import Unavailable
from narrows.model.names import fold
from narrows_datastore.fragment import Fragment
from narrows_datastore.messages import Offer, StreamAnswer
from narrows_datastore.query.inputs import Sources, own_sources
from narrows_datastore.replication.ledger import Ledger
from narrows_datastore.replication.outbox import Outbox
from narrows_datastore.replication.pieces import complete_until, uncovered
from narrows_datastore.storage.files import Files
from narrows_datastore.storage.stream import Stream

# A guess at what unsealed rows would take on the link. Below the floor, no seal is worth making.
_HEAD_COMPRESSION = 10
_HEAD_FLOOR_BYTES = 32 * 1024


class Account:
    """Its methods may block, and the stream's files must stay pinned."""

    def __init__(
        self,
        stream: Stream,
        coverage: Coverage,
        threshold: float | None,
        room: int | None,
        files: Files,
        ledger: Ledger,
        outbox: Outbox,
    ) -> None:
        self._stream, self._key = stream, fold(stream.schema.name)
        self._coverage = coverage
        self._room = room
        self._files, self._ledger, self._outbox = files, ledger, outbox
        self._verdict: Verdict = stream.judge(files, coverage)
        # A parent that holds another history must drop that before it takes any of this one.
        self._threshold = threshold if self._verdict.position else None
        if self._verdict.position:
            ledger.settle(self._key, coverage.ranges)
        self._pieces = uncovered(stream, files, self._verdict.vouched(coverage.ranges))
        self._offers: list[Offer] = []
        self._charges: Mapping[int, float] = {}

    def sources(self, fragment: Fragment, site: str) -> Sources:
        return own_sources(fragment, site, self._stream, self._files, self._pieces)

    def weigh(self, charges: Mapping[int, float]) -> bool:
        """Offer each piece that these results would take past the threshold; say if there was one.

        If so, the results must be computed again without those pieces.
        """
        self._charges = charges
        if self._threshold is None:
            return False
        shipped = self._ledger.shipped(self._key, (piece.ranges for piece in self._pieces))
        due = []
        for number, piece in enumerate(self._pieces):
            pays = partial(
                should_replicate,
                shipped=shipped[number],
                result=charges.get(number, 0),
                threshold=self._threshold,
            )
            if pays(cost=piece.least_cost) and pays(cost=piece.cost(self._files)):
                due.append(number)
        return self._offer(due)

    def offer_oldest(self, most: int) -> None:
        numbers = list(range(len(self._pieces)))[:most]
        if self._threshold is not None and numbers and not self._offer(numbers):
            raise Unavailable(
                "There is no room for the next partition, at the child or its parent."
            )

    def record_shipping(self) -> bool:
        """Enter the last results weighed in the ledger; say if the head has earned its sealing."""
        head = Ranges([(self._stream.sealed_seq + 1, self._stream.seq)])
        ranges = [*(piece.ranges for piece in self._pieces), head]
        self._ledger.charge(self._key, {ranges[n][0][0]: b for n, b in self._charges.items()})
        if self._threshold is None or len(self._pieces) not in self._charges:
            return False
        cost = self._stream.head.size / _HEAD_COMPRESSION
        (shipped,) = self._ledger.shipped(self._key, [head])
        return shipped > max(self._threshold * cost, _HEAD_FLOOR_BYTES)

    def answer(self) -> StreamAnswer | None:
        if not (self._coverage.ranges or self._offers):
            return None
        until = complete_until(self._stream, self._files, self._pieces)
        return StreamAnswer(verdict=self._verdict, offers=self._offers, complete_until=until)

    def _offer(self, numbers: list[int]) -> bool:
        if self._room is not None:
            costs = accumulate(self._pieces[number].cost(self._files) for number in numbers)
            room = self._room - sum(offer.size for offer in self._offers)
            numbers = [n for n, cost in zip(numbers, costs, strict=True) if cost <= room]
        if not numbers:
            return False
        offers = self._outbox.stage(self._stream, [self._pieces[number] for number in numbers])
        offered = set(numbers[: len(offers)])
        self._pieces = [piece for n, piece in enumerate(self._pieces) if n not in offered]
        self._offers += offers
        return bool(offers)
