"""Totals that follow a power law, split over nodes as in chapter 6 of Semmler's thesis."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from narrows.algorithms.topk.rows import Floats

KTH_TOTAL = 100_000
"""What the k-th key has. Random splits give whole numbers, as counts are."""

_MAX_WHOLE_TOTAL = 2**62
# Fillers are this much above the score that they hide, so that they sort before it.
_EDGE = 1 + 1e-6
_AREAS = ("north", "south", "annex", "depot", "forge", "wharf", "works", "tower")
_DEVICES = ("mixer", "press", "robot", "lathe", "drill", "motor", "valve", "crane")
_SIGNALS = ("current", "voltage", "torques", "faulted", "stalled", "running", "warning", "tripped")

_DRAWS: dict[str, Callable[[np.random.Generator, tuple[int, int]], Floats]] = {
    "uniform": lambda random, shape: random.random(shape),
    "exponential": lambda random, shape: random.exponential(1, shape),
    "pareto": lambda random, shape: random.pareto(1, shape),
}


@dataclass(frozen=True)
class PowerLaw:
    """The key of rank i has a total in proportion to i to the power of -alpha."""

    split: str = "uniform"
    alpha: float = 1
    keys: int = 10_000
    nodes: int = 25
    k: int = 100
    key_form: str = "path"
    fractions: bool = False
    """Scores of a random split are not rounded."""

    def lists(self, seed: int) -> dict[str, pa.Table]:
        """Each node's keys and scores, in order of key, and named as a site names them."""
        random, k = np.random.default_rng(seed), min(self.k, self.keys)
        totals = KTH_TOTAL * (k / np.arange(1, self.keys + 1)) ** self.alpha
        if self.split in _DRAWS:
            shares = _DRAWS[self.split](random, (self.keys, self.nodes))
            scores = totals[:, None] * shares / shares.sum(axis=1, keepdims=True)
            if not self.fractions and totals[0] < _MAX_WHOLE_TOTAL:
                scores = np.ceil(scores).astype(np.int64)
        else:
            hide = _hide_object if self.split == "hide-object" else _hide_difference
            scores = hide(totals, self.nodes, k)
        keys, width = _keys(self.key_form, self.keys, random), len(str(self.nodes))
        tables = (pa.table({"k0": keys, "s0": one}).filter(one > 0) for one in scores.T)
        return {f"node-{n:0{width}}": table.sort_by("k0") for n, table in enumerate(tables, 1)}


def _hide_object(totals: Floats, nodes: int, k: int) -> Floats:
    """The k-th key is spread evenly, beneath as many pieces of lesser keys as there can be."""
    scores = np.repeat(totals[:, None] / nodes, nodes, axis=1)
    scores[k:] = _as_fillers(totals[k:], scores[k - 1, 0] * _EDGE, nodes)
    return scores


def _hide_difference(totals: Floats, nodes: int, k: int) -> Floats:
    """The first node has the k-th key just behind the next. Its lead is hidden at the others."""
    scores = np.repeat(totals[:, None] / nodes, nodes, axis=1)
    if nodes == 1 or k == len(totals):
        return scores
    shown = totals[k] / _EDGE
    piece = (totals[k - 1] - shown) / (nodes - 1)
    scores[k - 1 : k + 1] = [[shown, *[piece] * (nodes - 1)], [totals[k], *[0] * (nodes - 1)]]
    hiding = np.minimum(totals[k + 1 :], piece * _EDGE * (nodes - 1))
    scores[k + 1 :, 1:] = _as_fillers(hiding, piece * _EDGE, nodes - 1)
    scores[k + 1 :, 0] = totals[k + 1 :] - hiding
    return scores


def _as_fillers(totals: Floats, size: float, nodes: int) -> Floats:
    """Each total in pieces of this size and a remainder, dealt to the nodes in turn."""
    pieces = np.floor(totals / size).astype(np.int64)
    turns = (np.arange(nodes) - (np.cumsum(pieces) - pieces)[:, None]) % nodes
    return np.asarray(np.clip(totals[:, None] - turns * size, 0, size))


def _keys(form: str, count: int, random: np.random.Generator) -> pa.Array:
    if form == "uuid":
        return pa.array([str(uuid.UUID(bytes=random.bytes(16), version=4)) for _ in range(count)])
    serials = random.choice(10**7, count, replace=False)
    if form == "integer":
        return pa.array(serials)
    words = (random.choice(some, count) for some in (_AREAS, _DEVICES, _SIGNALS))
    rows = zip(*words, serials, strict=True)
    return pa.array([f"/{area}/{device}/sn{n:07}/{signal}" for area, device, signal, n in rows])
