"""One origin's standing with the parent during one request: what it lacks, and what to copy.

Methods may block, and the files must stay pinned.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from narrows.algorithms.replication.rules import should_replicate
from narrows.model.coverage import Coverage, History, Position, Ranges, Verdict
from narrows_datastore.fragment import Fragment
from narrows_datastore.messages import (
    Bar,
    Gaps,
    Offer,
    OriginAnswer,
    Read,
    StreamAsk,
    Withheld,
)
from narrows_datastore.query.inputs import Sources
from narrows_datastore.replication.columns import parcel
from narrows_datastore.replication.ledger import Ledger
from narrows_datastore.replication.outbox import Outbox
from narrows_datastore.replication.pieces import Fields, Piece, owed, uncovered
from narrows_datastore.storage.files import DamagedFile, Files
from narrows_datastore.storage.partition import Partition, Spans

# Smaller reads are told of together, so that the trace adds little to the link.
READ_STEP_BYTES = 1024

Charges = Mapping[tuple[int, Fields], float]
"""Result bytes, by a piece's number and the fields of it that the parent lacked."""


@dataclass
class Counter:
    """What the accounts of one request share."""

    files: Files
    ledger: Ledger
    outbox: Outbox
    epoch: str
    room: float
    """The disk that the parent can still give to copies."""
    bars: Sequence[Bar] = ()
    spendable: float = math.inf
    """The bytes that copies may still put on the link."""
    taken: float = 0


class _Due(NamedTuple):
    fields: Fields
    shipped: float = 0
    result: float = 0
    pinned: bool = False


class Account(ABC):
    def __init__(
        self,
        counter: Counter,
        site: str,
        entry: str,
        partitions: Sequence[Partition],
        tags: Sequence[str],
        about: StreamAsk,
        claims: Sequence[tuple[Coverage, Verdict]],
        never_offered: Ranges = Ranges(),  # noqa: B008
    ) -> None:
        """`entry` is its name in the ledger. `claims` are the parent's, and then those above it."""
        self.site = site
        self.offers: list[Offer] = []
        self.is_held_up = False
        """Something is due, and there is no room to offer it."""
        self._counter, self._files, self._entry = counter, counter.files, entry
        self._partitions, self._about, self._claims = partitions, about, claims
        (claim, verdict), *_ = claims
        # A parent that holds another history must settle that before it takes any of this one.
        self._may_offer = bool(verdict.position and counter.room)
        if verdict.position:
            counter.ledger.settle(entry, claim)
        self.copied, *self._above = (verdict.vouched(claim) for claim, verdict in claims)
        settled = Ranges.union(held.whole for held in (self.copied, *self._above))
        self.pieces = owed(partitions, self._files, tags, self.copied, settled, never_offered)
        self._never_offered = never_offered
        self._shipped = counter.ledger.shipped(entry)
        self._withheld: list[Withheld] = []
        self._charges: Charges = {}
        self._reads: set[Fields] = set()

    @abstractmethod
    def _sources(self, fragment: Fragment, pieces: Sequence[Piece]) -> Sources: ...

    @abstractmethod
    def _rows(self, piece: Piece) -> pa.Table: ...

    @abstractmethod
    def _runs(self, piece: Piece) -> tuple[Position, ...]: ...

    @abstractmethod
    def _complete_until(self, lacking: Sequence[Piece]) -> int | None: ...

    @abstractmethod
    def _other_gaps(self) -> Gaps | None:
        """What the parent lacks beside the pieces."""

    def sources(self, fragment: Fragment) -> Sources:
        """Each is numbered by its place in `pieces`, and any unsealed rows come last."""
        self._reads.add(reads := fragment.reads)
        above = Ranges.union(held.holding(reads) for held in self._above)
        left = (
            replace(piece, ranges=piece.ranges - above if piece.is_owed(reads) else Ranges())
            for piece in self.pieces
        )
        return self._sources(fragment, list(left))

    def lacked(self, number: int, fragment: Fragment) -> Fields:
        """The fields for want of which the parent could not read this source itself."""
        return fragment.reads & self.pieces[number].missing

    def weigh(self, charges: Charges) -> bool:
        """Offer what these results would take past the threshold, and say if there was any.

        If so, the results must be computed again.
        """
        self._charges, due = charges, dict[int, _Due]()
        for (number, fields), result in charges.items():
            if not self._may_offer or number >= len(self.pieces):
                continue
            piece = self.pieces[number]
            shipped, pinned = self._shipped.of(piece.ranges, fields), self._pinned(piece)
            if pinned is not None and fields <= pinned:
                one = _Due(pinned, shipped, result, pinned=True)
            elif self._pays(piece, fields, shipped, result):
                one = _Due(fields, shipped, result)
            else:
                continue
            other = due.get(number, _Due(Fields()))
            due[number] = _Due(
                one.fields | other.fields,
                max(one.shipped, other.shipped),
                one.result + other.result,
                one.pinned or other.pinned,
            )
        return self._offer(due, len(due)) > 0

    def offer_pinned(self, most: int) -> int:
        """The oldest first. Returns how many it has offered."""
        due = {
            number: _Due(fields, self._shipped.of(piece.ranges, fields), pinned=True)
            for number, piece in enumerate(self.pieces)
            if (fields := self._pinned(piece)) is not None and (fields or piece.bare)
        }
        return self._offer(due, most) if self._may_offer else 0

    def record_shipping(self) -> list[Read]:
        """Enter the last results weighed in the ledger, and return those to tell the parent of."""
        charges, reads = {}, []
        for (number, fields), result in self._charges.items():
            if number < len(self.pieces):
                piece = self.pieces[number]
                charges[piece.ranges[0][0], fields] = result
                reads += self._read(piece, fields, result)
        self._counter.ledger.charge(self._entry, charges)
        return reads

    def answer(self, history: History | None) -> OriginAnswer | None:
        claimed = any(claim.ranges for claim, _ in self._claims)
        if not (claimed or self.offers or self._withheld or history):
            return None
        taken = Ranges.union([self.copied.ranges, *(offer.ranges for offer in self.offers)])
        lacking, gaps = uncovered(self._partitions, self._files, taken), self._other_gaps()
        return OriginAnswer(
            verdicts=[verdict for _, verdict in self._claims],
            history=history,
            offers=self.offers,
            withheld=self._withheld,
            complete_until=self._complete_until(lacking),
            gaps=gaps and gaps.plus(span for piece in lacking for span in piece.spans),
        )

    def _kept(self, piece: Piece) -> Fields | None:
        """The fields that the parent wants whatever they cost, if it wants any of the rows."""
        spans = self._live_spans(piece) if self._about.pins else ()
        # Commits that have no rows left are wanted too, since they make the coverage whole.
        pins = [pin for pin in self._about.pins if not spans or pin.meets(spans)]
        wanted = (piece.fields if pin.fields is None else pin.fields for pin in pins)
        return Fields().union(*wanted) if pins else None

    def _pinned(self, piece: Piece) -> Fields | None:
        """Those of them that the parent lacks, and this site has."""
        return None if (kept := self._kept(piece)) is None else kept & piece.missing - piece.absent

    def _live_spans(self, piece: Piece) -> Spans:
        """Those that its replica will have, by which the parent tells what is pinned."""
        return piece.spans

    def _pays(self, piece: Piece, fields: Fields, shipped: float, result: float) -> bool:
        threshold = self._about.rule.threshold_of(piece.name(self.site, fields))
        pays = partial(should_replicate, shipped=shipped, result=result, threshold=threshold)
        if not pays(cost=piece.least_cost(fields)):
            return False
        return not threshold or pays(cost=piece.cost(self._files, fields))

    def _read(self, piece: Piece, fields: Fields, result: float) -> list[Read]:
        before = self._shipped.of(piece.ranges, fields)
        steps = (before + result) // READ_STEP_BYTES - before // READ_STEP_BYTES
        if not (size := result if result >= READ_STEP_BYTES else steps * READ_STEP_BYTES):
            return []
        # Far below every threshold, the exact cost is not worth finding out.
        matters = before + result > piece.least_cost(fields)
        cost = piece.cost(self._files, fields) if matters else piece.likely_cost(fields)
        return [Read(piece.name(self.site, fields), round(cost), round(size))]

    def _offer(self, due: Mapping[int, _Due], most: int) -> int:
        counter, before = self._counter, len(self.offers)
        declined = self._about.declined.get(self.site, Ranges())
        refused = Ranges.union([declined, self._never_offered, *(w.ranges for w in self._withheld)])
        for number, one in sorted(due.items()):
            piece = self.pieces[number]
            if len(self.offers) - before >= most:
                break
            if piece.ranges & refused or not self._is_worth_its_disk(piece, one):
                continue
            if self._would_count_twice(piece, one.fields):
                continue
            try:
                offer = self._stage(piece, one)
            except DamagedFile as error:
                self._withheld.append(Withheld(ranges=piece.ranges, reason=error.detail))
                continue
            if offer is None:
                self.is_held_up = True
                break
            counter.taken += piece.stored_size(one.fields)
            counter.spendable -= offer.size
            self.offers.append(offer)
            self.pieces[number] = piece.after(one.fields)
        return len(self.offers) - before

    def _would_count_twice(self, piece: Piece, fields: Fields) -> bool:
        """Whether the parent could then run a fragment that a site further down has just run."""
        return any(
            reads & piece.absent and reads & piece.missing and reads & piece.missing <= fields
            for reads in self._reads
        )

    def _is_worth_its_disk(self, piece: Piece, due: _Due) -> bool:
        size = piece.stored_size(due.fields)
        bar = next(
            (one.value for one in self._counter.bars if self._counter.taken + size <= one.size), 0
        )
        return due.pinned or due.shipped + due.result > bar * size

    def _stage(self, piece: Piece, due: _Due) -> Offer | None:
        counter = self._counter
        # The parent's room includes what it could evict of the very file that is to be widened.
        if counter.taken + piece.loose_size(due.fields, self._kept(piece)) > counter.room:
            return None
        if not due.pinned and counter.spendable < piece.cost(self._files, due.fields):
            return None
        sent = parcel(self._rows(piece), piece.tags, due.fields, bare=piece.bare)
        lacks = tuple(sorted(piece.missing - due.fields))
        subject = f"{self.site} {self._entry} {piece.ranges} {lacks}"
        if (staged := counter.outbox.stage(subject, sent.rows, counter.spendable)) is None:
            return None
        return Offer(
            **staged._asdict(),
            name=piece.name(self.site, due.fields),
            ranges=piece.ranges,
            runs=self._runs(piece),
            lacks=lacks,
            widens=sent.widens,
            shipped=round(due.shipped),
            result=round(due.result),
            pinned=due.pinned,
            summary=piece.partition.summary,
        )
