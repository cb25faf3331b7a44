"""What a coordinator knows from hashes and levels, and how it turns hashes into exact totals.

A hash's upper bound holds for each key that has it, so a collision can never hide a key. Its lower
bound may add up different keys, so it only guides: a proof rests on resolved totals alone.
"""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from narrows.algorithms.keys import Hashes, digest_of, names_of
from narrows.algorithms.topk.levels import bounds_of, with_remainders
from narrows.algorithms.topk.messages import (
    ByHash,
    ByThreshold,
    Everything,
    Matches,
    Replies,
    Reply,
    Request,
    Requests,
    Sketch,
    Whole,
)
from narrows.algorithms.topk.node import HASH_BYTES, SCORE_BYTES
from narrows.algorithms.topk.rows import (
    SLACK,
    Floats,
    Indices,
    floats_of,
    hashed_keys,
    keys_of,
    kth_largest,
    summed,
    with_scores,
)
from narrows.model.topk import Opening


class Bounds(NamedTuple):
    totals: pa.Table
    """Of every key whose hash is resolved."""
    bottom: float
    unseen: float
    """The most that a key can have whose hash no node has sent."""
    candidates: Hashes
    """Those that are not resolved and may reach `bottom`, the likeliest first."""


@dataclass
class _Node:
    sketches: list[Sketch]
    resolved: list[pa.Table] = field(default_factory=list)

    @property
    def sent(self) -> int:
        return sum(len(sketch.hashes) for sketch in self.sketches)

    def levels(self, sent: int | None = None) -> tuple[Hashes, Indices]:
        """Each distinct hash and its highest level; with `sent`, as they were at that point."""
        hashes = np.concatenate([sketch.hashes for sketch in self.sketches])[:sent]
        levels = np.concatenate([sketch.levels for sketch in self.sketches])[:sent]
        highest = _highest_of_each(hashes, levels)
        return hashes[highest], levels[highest]

    def scores(self, wanted: Hashes, lookup: ByHash, matches: Matches) -> pa.Array:
        """Of all the rows that match."""
        if matches.remainders is None:
            return matches.scores
        hashes, levels = self.levels(lookup.sent)
        is_single = np.isin(hashes, wanted[matches.counts == 1])
        whole = pa.array(with_remainders(levels[is_single], matches.remainders))
        has_level = np.isin(np.repeat(wanted, matches.counts), hashes[is_single])
        given = pa.concat_arrays([matches.scores, whole.cast(matches.scores.type)])
        return given.take(np.argsort(np.argsort(has_level, kind="stable")))


class Sketches:
    def __init__(
        self, opening: Opening, wholes: Sequence[pa.Table], firsts: Mapping[str, Reply]
    ) -> None:
        self._opening = opening
        self._nodes = {node: _Node([_sketch(first)]) for node, first in firsts.items()}
        self._resolved: Hashes = np.zeros(0, np.int64)
        self._know(wholes)

    @property
    def highs(self) -> dict[str, float]:
        """For each node whose list is not known whole, its largest unsent score."""
        return {name: node.sketches[-1].high for name, node in self._nodes.items()}

    def bounds(self) -> Bounds:
        scores = floats_of(self.whole)
        highest = _highest_of_each(self._hashes, scores)
        parts = [(self._hashes[highest], scores[highest], np.maximum(scores[highest], 0))]
        for node in self._nodes.values():
            hashes, levels = node.levels()
            low, high = bounds_of(levels)
            parts.append((hashes, low, high - node.sketches[-1].high))
        every, lows, gains = (np.concatenate(some) for some in zip(*parts, strict=True))
        hashes, places = np.unique(every, return_inverse=True)
        unsent, unresolved = sum(self.highs.values()), ~np.isin(hashes, self._resolved)
        lower = np.bincount(places, lows)[unresolved]
        upper = (unsent + np.bincount(places, gains)[unresolved]) * (1 + SLACK)

        found = (rows for node in self._nodes.values() for rows in node.resolved)
        totals, _ = summed([self.whole.filter(np.isin(self._hashes, self._resolved)), *found])
        bottom = kth_largest(np.append(floats_of(totals), lower), self._opening.k)
        reach = np.flatnonzero(upper >= bottom)
        candidates = hashes[unresolved][reach[np.argsort(-lower[reach], kind="stable")]]
        return Bounds(totals, bottom, unsent * (1 + SLACK), candidates)

    def learn(
        self, wanted: Hashes, thresholds: Mapping[str, float]
    ) -> Generator[Requests, Replies, None]:
        """Resolve the hashes, and get each node's sketch down to its threshold, in one round.

        A collision takes one more, in which the nodes that it concerns send their names.
        """
        wanted = np.sort(wanted)
        lookups = self._lookups(wanted) if len(wanted) else {}
        requests = {
            name: self._requests(node, lookups.get(name), thresholds.get(name))
            for name, node in self._nodes.items()
        }
        replies = yield {name: some for name, some in requests.items() if some}
        if doubted := self._take(wanted, lookups, replies):
            everyone = np.ones(len(wanted), bool)
            lookups = {name: replace(lookups[name], named=everyone) for name in doubted}
            if self._take(wanted, lookups, (yield {name: [one] for name, one in lookups.items()})):
                raise ValueError("a node's names do not fit its digest")
        self._resolved = np.union1d(self._resolved, wanted)

    def _know(self, wholes: Sequence[pa.Table]) -> None:
        self.whole = wholes[0] if len(wholes) == 1 else summed(wholes)[0]
        """The totals over the lists that are known whole."""
        self._hashes = hashed_keys(self.whole, self._opening)

    def _lookups(self, wanted: Hashes) -> dict[str, ByHash]:
        """The first node that has sent a hash names it. Names compress best together."""
        lookups, nameless = {}, ~np.isin(wanted, self._hashes)
        for name, node in self._nodes.items():
            sent, _ = node.levels()
            is_sent = np.isin(wanted, sent)
            picked = np.isin(sent, wanted)
            lookups[name] = ByHash(node.sent, picked, wanted[~is_sent], nameless & is_sent)
            nameless = nameless & ~is_sent
        return lookups

    def _requests(
        self, node: _Node, lookup: ByHash | None, threshold: float | None
    ) -> list[Request]:
        deeper = [] if threshold is None else [ByThreshold(node.sent, threshold)]
        if lookup is None:
            return [*deeper]
        cost = HASH_BYTES * len(lookup.others) + SCORE_BYTES * len(lookup.named)
        return [Everything()] if cost >= node.sketches[0].whole_bytes else [*deeper, lookup]

    def _take(self, wanted: Hashes, lookups: Mapping[str, ByHash], replies: Replies) -> list[str]:
        """Returns the nodes whose keys are not the ones that others have named."""
        wholes, matches = [], {}
        for name, some in replies.items():
            for reply in some:
                if isinstance(reply, Whole):
                    wholes.append(reply.rows)
                    del self._nodes[name]
                elif isinstance(reply, Matches):
                    matches[name] = reply
                else:
                    self._nodes[name].sketches.append(_sketch(reply))
        if wholes:
            self._know([self.whole, *wholes])

        # Every name at hand, and for each wanted hash the place of one that has it.
        at_hand = np.flatnonzero(np.isin(self._hashes, wanted))
        keys, places = [keys_of(self.whole).take(at_hand)], np.zeros(len(wanted), np.int64)
        places[np.searchsorted(wanted, self._hashes[at_hand])] = np.arange(len(at_hand))
        own, count = {}, len(at_hand)
        for name in (name for name in lookups if name in self._nodes):
            asked = np.repeat(np.arange(len(wanted)), matches[name].counts)
            is_named = lookups[name].named[asked]
            own[name] = asked, is_named, count + np.arange(np.count_nonzero(is_named))
            places[asked[is_named]] = own[name][2]
            if (named := matches[name].keys) is not None:
                keys.append(named)
                count += len(named)

        doubted, named_keys = [], pa.concat_tables(keys).combine_chunks()
        for name, (asked, is_named, given) in own.items():
            theirs = places[asked]
            theirs[is_named] = given
            supposed = named_keys.take(theirs)
            if digest_of(names_of(supposed)) == matches[name].digest:
                scores = self._nodes[name].scores(wanted, lookups[name], matches[name])
                self._nodes[name].resolved.append(with_scores(supposed, scores, self.whole.schema))
            else:
                doubted.append(name)
        return doubted


def _sketch(reply: Reply) -> Sketch:
    if not isinstance(reply, Sketch):
        raise ValueError("a reply is of another algorithm")
    return reply


def _highest_of_each(hashes: Hashes, values: Floats | Indices) -> Indices:
    """For each distinct hash, in rising order, the place of its highest value."""
    order = np.lexsort((values, hashes))
    return order[np.flatnonzero(np.diff(hashes[order], append=-1))]
