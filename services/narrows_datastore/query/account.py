"""One origin's standing with the parent during one request: the rows that it lacks.

Methods may block, and the files must stay pinned.
"""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice

from narrows.model.coverage import Coverage, History, Ranges, Verdict
from narrows_datastore.fragment import Fragment
from narrows_datastore.jobs import FileSource, RowSource
from narrows_datastore.messages import Gaps, OriginAnswer, StreamAsk
from narrows_datastore.query.inputs import Sources
from narrows_datastore.query.offering import HEAD, Counter, Due, Offering
from narrows_datastore.replication.pieces import Fields, Piece, owed, uncovered_spans
from narrows_datastore.storage.partition import Partition, Spans
from narrows_datastore.storage.partition_list import PartitionList, overlaps


class Account(Offering):
    def __init__(
        self,
        counter: Counter,
        site: str,
        entry: str,
        partitions: PartitionList[Partition],
        tags: Sequence[str],
        about: StreamAsk,
        claims: Sequence[tuple[Coverage, Verdict]],
        never_offered: Ranges = Ranges(),  # noqa: B008
    ) -> None:
        """`claims` are the parent's, and then those above it."""
        (claim, verdict), *_ = claims
        if verdict.position:
            counter.ledger.settle(entry, claim)
        # A parent that holds another history must settle that before it takes any of this one.
        super().__init__(counter, site, entry, about, may_offer=bool(verdict.position))
        self._partitions, self._claims = partitions, claims
        self.copied, *self._above = (verdict.vouched(claim) for claim, verdict in claims)
        self._settled = Ranges.union(held.whole for held in (self.copied, *self._above))
        self._tags, self._never_offered = tags, never_offered
        self._entered: set[str] = set()
        """The files that `pieces` is of. One is entered once the request concerns it."""
        self._reads: set[Fields] = set()

    @abstractmethod
    def _sources(self, fragment: Fragment, pieces: Sequence[Piece]) -> Sources: ...

    @abstractmethod
    def _complete_until(self, lacking: Sequence[tuple[int, int]]) -> int | None: ...

    @abstractmethod
    def _other_gaps(self) -> Gaps | None:
        """What the parent lacks beside the pieces."""

    def sources(self, fragment: Fragment) -> Sources:
        """Each is numbered by its place in `pieces`, and any unsealed rows come last, as HEAD."""
        self._reads.add(reads := fragment.reads)
        first, last = fragment.time_range
        self._enter(
            self._partitions.select(
                lambda commits, spans: overlaps(spans, first, last) and commits - self._settled
            )
        )
        above = Ranges.union(held.holding(reads) for held in self._above)
        left = (
            replace(piece, ranges=piece.ranges - above if piece.is_owed(reads) else Ranges())
            for piece in self.pieces
        )
        found = self._sources(fragment, list(left))
        # A result's bytes are spread over the sources between its first and last.
        files = sorted((one for one in found if isinstance(one, FileSource)), key=_by_age)
        return [*files, *(replace(one, piece=HEAD) for one in found if isinstance(one, RowSource))]

    def lacked(self, number: int, fragment: Fragment) -> Fields:
        """The fields for want of which the parent could not read this source itself."""
        return fragment.reads & self.pieces[number].missing

    def prefers_rows(self, number: int, fields: Fields, rollup: Partition) -> bool:
        """Whether these fields of a piece are pinned, or would cost no more than its rollup."""
        pinned = self._pinned(piece := self.pieces[number])
        is_pinned = pinned is not None and fields <= pinned
        return is_pinned or piece.stored_size(fields) <= rollup.contents.size

    def offer_pinned(self, most: int) -> int:
        """The oldest first. Returns how many it has offered."""
        offered, files = 0, self._partitions.select(self._may_be_pinned)
        while self._may_offer and offered < most and not self.is_held_up:
            if not (some := list(islice(files, most))):
                break
            due = {
                number: Due(fields, self._shipped.of(piece.ranges, fields), pinned=True)
                for number, piece in self._enter(some)
                if (fields := self._pinned(piece)) is not None and (fields or piece.bare)
            }
            offered += self._offer(due, most - offered)
        return offered

    def answer(self, history: History | None) -> OriginAnswer | None:
        claimed = any(claim.ranges for claim, _ in self._claims)
        if not (claimed or self.offers or self._withheld or history):
            return None
        taken = Ranges.union([self.copied.ranges, *(offer.ranges for offer in self.offers)])
        lacking, gaps = uncovered_spans(self._partitions, self._files, taken), self._other_gaps()
        return OriginAnswer(
            verdicts=[verdict for _, verdict in self._claims],
            history=history,
            offers=self.offers,
            withheld=self._withheld,
            complete_until=self._complete_until(lacking),
            gaps=gaps and gaps.plus(lacking),
        )

    def _enter(self, files: Iterable[Partition]) -> list[tuple[int, Piece]]:
        """Returns the new pieces, with their numbers."""
        new, before = [one for one in files if one.file not in self._entered], len(self.pieces)
        self._entered.update(one.file for one in new)
        held, apart = self.copied, self._never_offered
        self.pieces += owed(new, self._files, self._tags, held, self._settled, apart)
        return list(enumerate(self.pieces[before:], before))

    def _may_be_pinned(self, commits: Ranges, spans: Spans) -> bool:
        unsettled = commits - self._settled
        return bool(unsettled) and any(
            (not spans or pin.meets(spans))
            and (pin.fields is None or unsettled - self.copied.holding(set(pin.fields)))
            for pin in self._about.pins
        )

    def _kept(self, piece: Piece) -> Fields | None:
        spans = self._live_spans(piece) if self._about.pins else ()
        # Commits that have no rows left are wanted too, since they make the coverage whole.
        pins = [pin for pin in self._about.pins if not spans or pin.meets(spans)]
        wanted = (piece.fields if pin.fields is None else pin.fields for pin in pins)
        return Fields().union(*wanted) if pins else None

    def _live_spans(self, piece: Piece) -> Spans:
        """Those that its replica will have, by which the parent tells what is pinned."""
        return piece.spans

    def _is_barred(self, piece: Piece, fields: Fields) -> bool:
        return bool(piece.ranges & self._never_offered) or self._would_count_twice(piece, fields)

    def _would_count_twice(self, piece: Piece, fields: Fields) -> bool:
        """Whether the parent could then run a fragment that a site further down has just run."""
        return any(
            reads & piece.absent and reads & piece.missing and reads & piece.missing <= fields
            for reads in self._reads
        )


def _by_age(source: FileSource) -> tuple[bool, Spans]:
    one = source.partition
    return (False, one.contents.spans) if one.summary else (True, one.ranges)
