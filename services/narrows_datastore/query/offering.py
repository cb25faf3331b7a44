"""Weighs pieces against their results, and offers those that have earned a copy.

Methods may block, and the files must stay pinned.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from narrows.algorithms.replication.rules import should_replicate
from narrows.model.coverage import Position, Ranges
from narrows_datastore.messages import Bar, Offer, Read, StreamAsk, Withheld
from narrows_datastore.replication.columns import parcel
from narrows_datastore.replication.ledger import Ledger
from narrows_datastore.replication.outbox import Outbox
from narrows_datastore.replication.pieces import Fields, Piece
from narrows_datastore.storage.files import DamagedFile, Files

# Smaller reads are told of together, so that the trace adds little to the link.
READ_STEP_BYTES = 1024

HEAD = -1
"""The unsealed rows, in the place of a piece's number."""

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


class Due(NamedTuple):
    fields: Fields
    shipped: float = 0
    result: float = 0
    pinned: bool = False


class Offering(ABC):
    """Of one origin's stream, during one request."""

    def __init__(
        self, counter: Counter, site: str, entry: str, about: StreamAsk, *, may_offer: bool
    ) -> None:
        """`entry` is its name in the ledger."""
        self.site = site
        self.pieces: list[Piece] = []
        self.offers: list[Offer] = []
        self.is_held_up = False
        """Something is due, and there is no room to offer it."""
        self._counter, self._files, self._entry, self._about = counter, counter.files, entry, about
        self._may_offer = may_offer and bool(counter.room)
        self._shipped = counter.ledger.shipped(entry)
        self._withheld: list[Withheld] = []
        self._charges: Charges = {}

    @abstractmethod
    def _rows(self, piece: Piece) -> pa.Table: ...

    def _runs(self, piece: Piece) -> tuple[Position, ...]:
        return ()

    def _kept(self, piece: Piece) -> Fields | None:
        """The fields that the parent wants whatever they cost, if it wants any of the rows."""
        return None

    def _is_barred(self, piece: Piece, fields: Fields) -> bool:
        return False

    def weigh(self, charges: Charges) -> bool:
        """Offer what these results would take past the threshold, and say if there was any.

        If so, the results must be computed again.
        """
        self._charges, due = charges, dict[int, Due]()
        for (number, fields), result in charges.items():
            if not self._may_offer or number == HEAD:
                continue
            piece = self.pieces[number]
            shipped, pinned = self._shipped.of(piece.ranges, fields), self._pinned(piece)
            if pinned is not None and fields <= pinned:
                one = Due(pinned, shipped, result, pinned=True)
            elif self._pays(piece, fields, shipped, result):
                one = Due(fields, shipped, result)
            else:
                continue
            other = due.get(number, Due(Fields()))
            due[number] = Due(
                one.fields | other.fields,
                max(one.shipped, other.shipped),
                one.result + other.result,
                one.pinned or other.pinned,
            )
        return self._offer(due, len(due)) > 0

    def record_shipping(self) -> list[Read]:
        """Enter the last results weighed in the ledger, and return those to tell the parent of."""
        charges, reads = {}, []
        for (number, fields), result in self._charges.items():
            if number != HEAD:
                piece = self.pieces[number]
                charges[piece.ranges[0][0], fields] = result
                reads += self._read(piece, fields, result)
        self._counter.ledger.charge(self._entry, charges)
        return reads

    def _pinned(self, piece: Piece) -> Fields | None:
        """The fields that are kept, which the parent lacks and this site has."""
        return None if (kept := self._kept(piece)) is None else kept & piece.missing - piece.absent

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

    def _offer(self, due: Mapping[int, Due], most: int) -> int:
        counter, before = self._counter, len(self.offers)
        declined = self._about.declined.get(self.site, Ranges())
        refused = Ranges.union([declined, *(w.ranges for w in self._withheld)])
        for number, one in sorted(due.items()):
            piece = self.pieces[number]
            if len(self.offers) - before >= most:
                break
            if piece.ranges & refused or not self._is_worth_its_disk(piece, one):
                continue
            if self._is_barred(piece, one.fields):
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

    def _is_worth_its_disk(self, piece: Piece, due: Due) -> bool:
        size = piece.stored_size(due.fields)
        bar = next(
            (one.value for one in self._counter.bars if self._counter.taken + size <= one.size), 0
        )
        return due.pinned or due.shipped + due.result > bar * size

    def _stage(self, piece: Piece, due: Due) -> Offer | None:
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
            mark=piece.mark,
        )
