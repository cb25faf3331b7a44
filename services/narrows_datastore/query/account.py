"""One origin's standing with the parent during one request: what it lacks, and what to copy.

Methods may block, and the files must stay pinned.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from narrows.algorithms.replication.rules import should_replicate
from narrows.model.coverage import Coverage, History, Position, Ranges, Verdict
from narrows.model.names import fold
from narrows_datastore.fragment import Fragment
from narrows_datastore.messages import Offer, OriginAnswer, Withheld
from narrows_datastore.query.inputs import Sources, own_sources, piece_sources
from narrows_datastore.query.terms import Vouched
from narrows_datastore.replication.ledger import Ledger
from narrows_datastore.replication.outbox import Outbox
from narrows_datastore.replication.pieces import Piece, complete_until, earliest, uncovered
from narrows_datastore.replication.replica import Replica
from narrows_datastore.storage.files import DamagedFile, Files
from narrows_datastore.storage.partition import Partition
from narrows_datastore.storage.stream import Stream
from narrows_datastore.storage.tables import in_ranges

# A guess at what unsealed rows would take on the link. Below the floor, no seal is worth making.
_HEAD_COMPRESSION = 10
_HEAD_FLOOR_BYTES = 32 * 1024


@dataclass
class Counter:
    """What the accounts of one request share."""

    files: Files
    ledger: Ledger
    outbox: Outbox
    room: int | None
    """The bytes of offers that the parent can still take."""


@dataclass(frozen=True)
class Wish:
    claims: Sequence[Coverage]
    """What the parent holds, and then what the sites above it do."""
    threshold: float | None
    declined: Ranges


class Account(ABC):
    def __init__(
        self,
        counter: Counter,
        site: str,
        entry: str,
        partitions: Sequence[Partition],
        wish: Wish,
        verdicts: Sequence[Verdict],
    ) -> None:
        """`entry` is its name in the ledger."""
        self.site = site
        self.is_held_up = False
        """Something is due, and there is no room to offer it."""
        self._counter, self._files, self._entry = counter, counter.files, entry
        self._partitions, self._wish, self._verdicts = partitions, wish, list(verdicts)
        # A parent that holds another history must settle that before it takes any of this one.
        self._threshold = wish.threshold if verdicts[0].position and counter.room != 0 else None
        vouched = [v.vouched(c.ranges) for c, v in zip(wish.claims, verdicts, strict=True)]
        self.copied = vouched[0]
        if verdicts[0].position:
            counter.ledger.settle(entry, wish.claims[0].ranges)
        self.pieces = uncovered(partitions, self._files, Ranges.union(vouched))
        self._offers: list[Offer] = []
        self._withheld: list[Withheld] = []
        self._charges: Mapping[int, float] = {}

    @abstractmethod
    def sources(self, fragment: Fragment) -> Sources:
        """Each is numbered by its place in `pieces`, and any unsealed rows come last."""

    @abstractmethod
    def _rows(self, piece: Piece) -> pa.Table: ...

    @abstractmethod
    def _runs(self, piece: Piece) -> tuple[Position, ...]: ...

    @abstractmethod
    def _complete_until(self, lacking: Sequence[Piece]) -> int | None: ...

    def weigh(self, charges: Mapping[int, float]) -> bool:
        """Offer each piece that these results would take past the threshold; say if there was one.

        If so, the results must be computed again without those pieces.
        """
        self._charges = charges
        if self._threshold is None:
            return False
        shipped = self._counter.ledger.shipped(self._entry, (p.ranges for p in self.pieces))
        due = []
        for number, piece in enumerate(self.pieces):
            pays = partial(
                should_replicate,
                shipped=shipped[number],
                result=charges.get(number, 0),
                threshold=self._threshold,
            )
            if pays(cost=piece.least_cost) and (
                not self._threshold or pays(cost=piece.cost(self._files))
            ):
                due.append(piece)
        return self._offer(due, len(due)) > 0

    def offer_oldest(self, most: int) -> int:
        """Returns how many it has offered."""
        return 0 if self._threshold is None else self._offer(self.pieces, most)

    def record_shipping(self) -> None:
        """Enter the last results weighed in the ledger."""
        firsts = [piece.ranges[0][0] for piece in self.pieces]
        charges = {firsts[n]: size for n, size in self._charges.items() if n < len(firsts)}
        self._counter.ledger.charge(self._entry, charges)

    def answer(self, history: History | None) -> OriginAnswer | None:
        claimed = any(claim.ranges for claim in self._wish.claims)
        if not (claimed or self._offers or self._withheld or history):
            return None
        taken = Ranges.union([self.copied, *(offer.ranges for offer in self._offers)])
        return OriginAnswer(
            verdicts=self._verdicts,
            history=history,
            offers=self._offers,
            withheld=self._withheld,
            complete_until=self._complete_until(uncovered(self._partitions, self._files, taken)),
        )

    def _offer(self, due: Sequence[Piece], most: int) -> int:
        counter, offered = self._counter, set[str]()
        refused = Ranges.union([self._wish.declined, *(one.ranges for one in self._withheld)])
        for piece in (piece for piece in due if not piece.ranges & refused):
            if len(offered) >= most:
                break
            try:
                rows = self._rows(piece)
            except DamagedFile as error:
                self._withheld.append(Withheld(ranges=piece.ranges, reason=error.detail))
                continue
            offer = counter.outbox.stage(
                f"{self.site} {self._entry}", piece.ranges, self._runs(piece), rows, counter.room
            )
            if offer is None:
                self.is_held_up = True
                break
            counter.room = counter.room and counter.room - offer.size
            self._offers.append(offer)
            offered.add(piece.partition.file)
        self.pieces = [piece for piece in self.pieces if piece.partition.file not in offered]
        return len(offered)


class OwnAccount(Account):
    """Of the rows that were written here."""

    def __init__(self, counter: Counter, site: str, stream: Stream, wish: Wish) -> None:
        verdicts = [stream.judge(counter.files, claim) for claim in wish.claims]
        self._stream = stream
        super().__init__(counter, site, fold(stream.schema.name), stream.partitions, wish, verdicts)

    def sources(self, fragment: Fragment) -> Sources:
        return own_sources(fragment, self.site, self._stream, self._files, self.pieces)

    def record_shipping(self) -> None:
        super().record_shipping()
        if size := self._charges.get(len(self.pieces)):
            self._counter.ledger.charge(self._entry, {self._stream.sealed_seq + 1: size})

    def has_earned_a_seal(self) -> bool:
        if self._threshold is None or len(self.pieces) not in self._charges:
            return False
        head = Ranges([(self._stream.sealed_seq + 1, self._stream.seq)])
        (shipped,) = self._counter.ledger.shipped(self._entry, [head])
        cost = self._stream.head.size / _HEAD_COMPRESSION
        return shipped > max(self._threshold * cost, _HEAD_FLOOR_BYTES)

    def _rows(self, piece: Piece) -> pa.Table:
        return self._stream.live_rows(self._files, piece.partition, piece.ranges)

    def _runs(self, piece: Piece) -> tuple[Position, ...]:
        return self._stream.history.runs_of(piece.ranges)

    def _complete_until(self, lacking: Sequence[Piece]) -> int:
        return complete_until(self._stream, self._files, lacking)


class ReplicaAccount(Account):
    """Of what this site holds of one further down, which has just vouched for it."""

    def __init__(self, counter: Counter, site: str, key: str, vouched: Vouched, wish: Wish) -> None:
        self._vouched = vouched
        verdicts = vouched.above or [vouched.verdict.model_copy(update={"stale": Ranges()})]
        super().__init__(counter, site, f"{key}\n{site}", vouched.replicas, wish, verdicts)

    def sources(self, fragment: Fragment) -> Sources:
        return piece_sources(fragment, self.site, self.pieces, {})

    def _rows(self, piece: Piece) -> pa.Table:
        table = self._files.read(piece.partition)
        return table.filter(in_ranges(table, piece.ranges))

    def _runs(self, piece: Piece) -> tuple[Position, ...]:
        assert isinstance(piece.partition, Replica)
        return piece.partition.runs

    def _complete_until(self, lacking: Sequence[Piece]) -> int | None:
        until = self._vouched.complete_until
        return None if until is None else min([until, *earliest(lacking)])
