"""Which rows to drop. A sampler gives the rows that stay, and the share that they stand among."""

from typing import NamedTuple

import numpy as np
import numpy.typing as npt

Floats = npt.NDArray[np.float64]
Integers = npt.NDArray[np.int64]
Hashes = npt.NDArray[np.uint64]
Mask = npt.NDArray[np.bool_]

MAX_SERIES = 100_000

_MEMORY_S = 10
_UTILITY_LEVELS = 256
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_STRATUM = np.dtype(
    [("key", "u8"), ("rows", "f8"), ("peak", "f8"), ("credit", "f8"), ("bar", "f8")]
)


class Sample(NamedTuple):
    stays: Mask
    share: Floats | float


class _Strata:
    """Of each kind of row: how many have come of late, that figure as one last came, and credit.

    A row adds its share to the credit, and is kept if that reaches a bar, which is then drawn anew.
    With a fixed bar, sensors that report in turn could be silenced for ever.
    """

    def __init__(self, random: np.random.Generator) -> None:
        self.known = np.zeros(0, _STRATUM)
        self._random, self._seen_at = random, -np.inf

    def count(self, keys: Hashes, now_s: float) -> Integers:
        """Returns each row's place in `known`."""
        known = self.known
        known["rows"] *= np.exp(-max(0, now_s - self._seen_at) / _MEMORY_S)
        self._seen_at = now_s
        if len(known) > MAX_SERIES:
            known = known[np.sort(np.argsort(known["rows"])[-MAX_SERIES // 2 :])]
        distinct, codes, counts = np.unique(keys, return_inverse=True, return_counts=True)
        if len(new := np.setdiff1d(distinct, known["key"], assume_unique=True)):
            added = np.zeros(len(new), _STRATUM)
            added["key"], added["bar"] = new, self._random.random(len(new))
            known = np.insert(known, np.searchsorted(known["key"], new), added)
        places = np.searchsorted(known["key"], distinct)
        known["rows"][places] += counts
        known["peak"][places] = known["rows"][places]
        self.known = known
        return np.asarray(places[codes])

    def draw(self, places: Integers, shares: Floats) -> Mask:
        """`shares` has one for each stratum. Within a batch, any row is as likely as another."""
        counts = np.bincount(places, minlength=len(shares))
        quotas = self.quotas(counts, shares)
        order = self._random.permutation(len(places))
        order = order[np.argsort(places[order], kind="stable")]
        ranks = np.arange(len(places)) - (np.cumsum(counts) - counts)[places[order]]
        stays = np.zeros(len(places), bool)
        stays[order] = ranks < quotas[places[order]]
        return stays

    def quotas(self, counts: Integers, shares: Floats) -> Integers:
        credit, bars = self.known["credit"] + counts * shares, self.known["bar"]
        second, third = self._random.random((2, len(counts)))
        whole = np.maximum(1, np.floor(credit))
        is_reached, is_passed = (credit >= bars) & (counts > 0), credit - whole >= second
        quotas = np.minimum(counts, is_reached * (whole + is_passed))
        quotas = np.where(shares >= 1, counts, quotas * (shares > 0))
        self.known["bar"] = np.where(is_reached, np.where(is_passed, third, second), bars)
        self.known["credit"] = credit - quotas
        return np.asarray(quotas, np.int64)


class AtRandom:
    def __init__(self, random: np.random.Generator) -> None:
        self._random, self._all = random, _Strata(random)
        self._all.count(np.zeros(1, np.uint64), 0)

    def sample(self, rows: int, keep: float) -> Sample:
        stays, (quota,) = np.zeros(rows, bool), self._all.quotas(np.array([rows]), np.array([keep]))
        stays[self._random.choice(rows, quota, replace=False, shuffle=False)] = True
        return Sample(stays, keep)


class BySeries:
    """Each series gets the same number of rows, or all of its own if it has fewer."""

    def __init__(self, random: np.random.Generator) -> None:
        self._strata = _Strata(random)

    def sample(self, keys: Hashes, keep: float, now_s: float) -> Sample:
        places = self._strata.count(keys, now_s)
        known = self._strata.known
        rising = known[np.argsort(known["peak"])]
        below = np.cumsum(rising["rows"]) - rising["rows"]
        others = np.cumsum((rising["rows"] / rising["peak"])[::-1])[::-1]
        # What each of the others could have, if those below it kept all.
        room = keep * known["rows"].sum() - below
        level = (room[room > 0] / others[room > 0]).max()
        shares = level / np.maximum(known["peak"], level)
        return Sample(self._strata.draw(places, shares), shares[places])


class ByUtility:
    """The least valuable go first. Those that stay are no fair sample, so all have one share."""

    def __init__(self, random: np.random.Generator) -> None:
        self._random, self._strata, self._excess = random, _Strata(random), 0.0

    def sample(self, utilities: Floats, keep: float, now_s: float) -> Sample:
        ranks = np.round((1 - np.nan_to_num(utilities)) * _UTILITY_LEVELS).astype(np.uint64)
        places = self._strata.count(ranks, now_s)
        rows = self._strata.known["rows"]
        room = keep * rows.sum() - (np.cumsum(rows) - rows)
        shares = np.divide(np.clip(room, 0, rows), rows, out=np.ones(len(rows)), where=rows > 0)
        stays = self._strata.draw(places, shares)
        # Where values drift, the past is no guide. So what stays may stray by a second's worth.
        due, slack = keep * len(ranks) - self._excess, max(1, keep * rows.sum() / _MEMORY_S)
        quota = max(0, round(np.clip(stays.sum(), due - slack, due + slack)))
        if quota != stays.sum():
            stays = np.zeros(len(ranks), bool)
            stays[np.lexsort((self._random.random(len(ranks)), ranks))[:quota]] = True
        self._excess = stays.sum() - due
        return Sample(stays, keep)


def window_draws(keys: Hashes, numbers: Integers) -> Floats:
    """A key's window stays if this is under the share kept. Its windows take turns evenly.

    >>> (window_draws(np.zeros(8, np.uint64), np.arange(8)) < 0.5).tolist()
    [True, False, True, False, True, True, False, True]
    """
    return np.asarray((keys + numbers.view(np.uint64) * _GOLDEN) / 2.0**64)
