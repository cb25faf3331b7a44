"""One node's part: a list that never changes, and its replies."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from narrows.algorithms.keys import digest_of, names_of
from narrows.algorithms.topk.depths import first_depth
from narrows.algorithms.topk.levels import MAX_WHOLE_SCORE, levels_of, pack_remainders
from narrows.algorithms.topk.messages import (
    ByHash,
    ByObject,
    ByThreshold,
    Everything,
    Matches,
    Reply,
    Request,
    Rows,
    Scores,
    Sketch,
    Whole,
)
from narrows.algorithms.topk.rows import (
    are_finite,
    floats_of,
    hashed_keys,
    is_whole,
    keys_of,
    scores_of,
)
from narrows.model.topk import Opening

# About what these take on a link.
HASH_BYTES, SCORE_BYTES, _ROUND_BYTES = 4, 3, 150


class RankedList:
    def __init__(self, rows: pa.Table, opening: Opening, whole_bytes: int) -> None:
        """`rows` have distinct keys, and take about `whole_bytes` on a link."""
        order = np.argsort(-(scores := floats_of(rows)), kind="stable")
        self.opening = opening
        self._rows, self._scores = rows.take(order).combine_chunks(), scores[order]
        self._whole_bytes = whole_bytes
        self._depth = first_depth(opening, self._scores) if self._has_bounds else len(rows)
        self._hashes = None
        if opening.algorithm == "certified":
            self._hashes = hashed_keys(self._rows, opening)

    @property
    def size(self) -> int:
        """Its memory."""
        return int(self._rows.nbytes) + 2 * self._scores.nbytes

    @property
    def goes_whole(self) -> bool:
        """Whether rounds would prove nothing about it, or cost more than it does."""
        keys = len(self._rows)
        if keys < self.opening.min_keys or not keys or not self._has_bounds:
            return True
        if self._hashes is None:
            return self._depth >= keys
        return self._sketch_bytes(min(self._depth, keys)) >= self._whole_bytes

    def first(self) -> Reply:
        return Whole(self._rows) if self.goes_whole else self._stretch(0, self._depth)

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        """Raises ValueError for a request that does not fit the list."""
        replies = [self._answer(request) for request in requests]
        whole = next((reply for reply in replies if isinstance(reply, Whole)), None)
        return [whole] if whole else replies

    @property
    def _has_bounds(self) -> bool:
        return are_finite(self._scores) and self._scores.min(initial=0) >= 0

    def _answer(self, request: Request) -> Reply:
        match request:
            case Everything():
                return Whole(self._rows)
            case ByThreshold(sent, threshold):
                end = max(sent, int(np.count_nonzero(self._scores > threshold)))
                if self._hashes is not None and self._sketch_bytes(end - sent) >= self._whole_bytes:
                    return Whole(self._rows)
                return self._stretch(sent, end)
            case ByObject(keys):
                # The larger side is only scanned, and not put in a hash table.
                places = pc.index_in(names_of(keys_of(self._rows)), names_of(keys))
                found = pc.inverse_permutation(places, max_index=len(keys) - 1)
                return Scores(scores_of(self._rows).take(found))
            case ByHash():
                return self._matches(request)

    def _stretch(self, start: int, end: int) -> Rows | Sketch:
        if self._hashes is None:
            return Rows(self._rows[start:end])
        end = min(end, int(np.count_nonzero(self._scores)))
        order = start + np.argsort(self._hashes[start:end], kind="stable")
        high = float(self._scores[end:].max(initial=0))
        levels = levels_of(self._scores[order])
        return Sketch(self._hashes[order], levels, high, self._whole_bytes)

    def _matches(self, request: ByHash) -> Matches:
        if self._hashes is None:
            raise ValueError("the list has no hashes")
        sent = np.unique(self._hashes[: request.sent])
        if len(sent) != len(request.picked):
            raise ValueError("it picks from other hashes than were sent")
        wanted = np.union1d(sent[request.picked], request.others)
        if len(wanted) != len(request.named):
            raise ValueError("it names other hashes than it asks for")
        found = np.flatnonzero(np.isin(self._hashes, wanted))
        found = found[np.argsort(self._hashes[found], kind="stable")]
        rows, places = self._rows.take(found), np.searchsorted(wanted, self._hashes[found])
        named = keys_of(rows).filter(request.named[places])
        counts, scores, remainders = (
            np.bincount(places, minlength=len(wanted)),
            scores_of(rows),
            None,
        )
        if is_whole(scores.type) and self._scores[0] < MAX_WHOLE_SCORE:
            has_level = (found < request.sent) & (counts[places] == 1)
            exact, scores = self._scores[found[has_level]], scores.filter(~has_level)
            remainders = pack_remainders(exact.astype(np.int64), levels_of(exact))
        digest = digest_of(names_of(keys_of(rows)))
        return Matches(counts, scores, remainders, named if len(named) else None, digest)

    def _sketch_bytes(self, keys: int) -> int:
        """With the round that then resolves them."""
        return keys * (HASH_BYTES + SCORE_BYTES) + _ROUND_BYTES
