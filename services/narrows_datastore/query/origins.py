"""The two kinds of account: of rows written here, and of replicas from further down."""

import math
import time
from collections.abc import Sequence

import pyarrow as pa

from narrows.model.batch import MAX_TIME_US
from narrows.model.coverage import Coverage, Position, Ranges, Verdict
from narrows.model.names import SEQ, TIME, fold
from narrows_datastore.fragment import Fragment
from narrows_datastore.messages import Gaps, Read, StreamAsk
from narrows_datastore.query.account import Account
from narrows_datastore.query.inputs import Sources, own_sources, piece_sources
from narrows_datastore.query.offering import HEAD, Counter
from narrows_datastore.query.terms import Vouched
from narrows_datastore.replication.ledger import entry_of
from narrows_datastore.replication.pieces import (
    Fields,
    Piece,
    complete_until,
    first_unsealed,
)
from narrows_datastore.replication.replica import Replica
from narrows_datastore.storage.partition import Spans, time_spans
from narrows_datastore.storage.rollups import Rollups
from narrows_datastore.storage.stream import Stream
from narrows_datastore.storage.tables import integers

# A guess at what unsealed rows would take on the link. Below the floor, no seal is worth making.
_HEAD_COMPRESSION = 10
_HEAD_FLOOR_BYTES = 32 * 1024


class OwnAccount(Account):
    def __init__(
        self,
        counter: Counter,
        site: str,
        stream: Stream,
        about: StreamAsk,
        claims: Sequence[Coverage],
        rollups: Rollups,
        *,
        private: bool,
    ) -> None:
        """If `private`, no copy counts but the archive of rows that have aged."""
        schema, offered, judged = stream.schema, stream.offered, []
        for tier, claim in enumerate(claims):
            verdict = stream.judge(counter.files, claim, direct=not tier)
            if private:
                stale = Ranges.union([verdict.stale, claim.ranges - stream.aged.handed])
                verdict = verdict.model_copy(update={"stale": stale})
            judged.append((claim, verdict))
        if stream.aged.placed:
            gone = Ranges([(1, stream.aged.placed)]) - offered.ranges
            counter.ledger.settle(fold(schema.name), Coverage(ranges=gone))
        self.version = judged[0][1].overwrite_version
        self._stream, self._rollups = stream, rollups
        self._fields = frozenset(fold(one.name) for one in schema.columns if one.role == "field")
        super().__init__(
            counter,
            site,
            fold(schema.name),
            offered,
            schema.tags,
            about,
            judged,
            # A copy of what is left of them would pass for the archive of all their rows.
            never_offered=stream.aged.handed,
        )

    def lacked(self, number: int, fragment: Fragment) -> Fields:
        if number == HEAD:
            return fragment.reads & self._fields
        return super().lacked(number, fragment)

    def record_shipping(self) -> list[Read]:
        first = self._stream.sealed_seq + 1
        charges = {(first, fields): size for fields, size in self._head_charges().items()}
        self._counter.ledger.charge(self._entry, charges)
        return super().record_shipping()

    def has_earned_a_seal(self) -> bool:
        threshold, stream = self._about.rule.threshold, self._stream
        if threshold is None or not self._may_offer or not (charges := self._head_charges()):
            return False
        read = Fields().union(*charges)
        head = Ranges([(stream.sealed_seq + 1, stream.seq)])
        shipped = self._shipped.of(head, read) + sum(charges.values())
        cost = stream.head.size / _HEAD_COMPRESSION * (len(read) + 1) / (len(self._fields) + 1)
        return shipped > max(threshold * cost, _HEAD_FLOOR_BYTES)

    def _head_charges(self) -> dict[Fields, float]:
        return {f: size for (n, f), size in self._charges.items() if n == HEAD}

    def _sources(self, fragment: Fragment, pieces: Sequence[Piece]) -> Sources:
        return own_sources(fragment, self.site, self._stream, self._files, pieces, self._rollups)

    def _rows(self, piece: Piece) -> pa.Table:
        return self._stream.live_rows(self._files, piece.partition, piece.ranges)

    def _live_spans(self, piece: Piece) -> Spans:
        if piece.partition.file not in self._stream.resolved(self._files).superseded:
            return piece.spans
        rows = self._stream.live_rows(self._files, piece.partition, piece.ranges, (SEQ, TIME))
        return time_spans(integers(rows, TIME))

    def _runs(self, piece: Piece) -> tuple[Position, ...]:
        return self._stream.history.runs_of(piece.ranges)

    def _complete_until(self, lacking: Sequence[tuple[int, int]]) -> int:
        return complete_until(self._stream, self._files, lacking)

    def _other_gaps(self) -> Gaps:
        """Only this site can say what an answer lacks of the time that has aged."""
        stream = self._stream
        handed = (span for one in stream.summaries if not one.ranges for span in one.contents.spans)
        return self._unsealed().plus([*stream.aged.expired, *handed])

    def _unsealed(self) -> Gaps:
        stream = self._stream
        if (first := first_unsealed(stream, self._files)) is None:
            return Gaps()
        # Nothing says when an earlier run committed them. And a copy leaves out the rows that they
        # overwrite, so without them it is of no moment at all.
        earlier_run = stream.position_of(stream.sealed_seq + 1).epoch != self._counter.epoch
        if earlier_run or stream.resolved(self._files).superseded:
            return Gaps(spans=Ranges([(first, MAX_TIME_US)]))
        # Rounded up, so that most answers repeat the last one's, and compress to nothing.
        age_s = max(1, time.monotonic() - stream.head.chunks[0].since)
        step = 10 ** int(math.log10(age_s))
        return Gaps(unsealed_from=first, unsealed_s=math.ceil(age_s / step) * step)


class ReplicaAccount(Account):
    """The origin has just vouched for them."""

    def __init__(
        self,
        counter: Counter,
        site: str,
        key: str,
        vouched: Vouched,
        about: StreamAsk,
        claims: Sequence[Coverage],
    ) -> None:
        self._vouched = vouched
        position, version = vouched.verdict.position, vouched.verdict.overwrite_version
        verdicts = vouched.above or [Verdict(position=position, overwrite_version=version)]
        judged = list(zip(claims, verdicts, strict=True))
        super().__init__(counter, site, entry_of(key, site), vouched.replicas, (), about, judged)

    def _sources(self, fragment: Fragment, pieces: Sequence[Piece]) -> Sources:
        return piece_sources(fragment, self.site, pieces, {})

    def _rows(self, piece: Piece) -> pa.Table:
        return self._files.read_commits(piece.partition, piece.ranges)

    def _runs(self, piece: Piece) -> tuple[Position, ...]:
        assert isinstance(piece.partition, Replica)
        return piece.partition.runs

    def _complete_until(self, lacking: Sequence[tuple[int, int]]) -> int | None:
        until = self._vouched.complete_until
        return None if until is None else min([until, *(first for first, _ in lacking)])

    def _other_gaps(self) -> Gaps | None:
        return self._vouched.gaps
