"""Hierarchical heavy hitters, over several dimensions.

A **cut** takes one level of each dimension, and so divides the weight among nodes. The tree has a
cut for every level of each dimension alone, and for every combination of their coarse levels. Each
cut is a Misra-Gries summary, which merges with no loss of its bound (Agarwal and others, 2012). So
nodes appear where there is weight and fold away where there is none, and depth adds no error.
"""

import struct
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from narrows.algorithms.summaries.aggregator import Aggregator
from narrows.algorithms.summaries.columns import (
    Floats,
    Integers,
    expect,
    restored,
    stored,
    texts,
    weights,
    within,
)
from narrows.algorithms.summaries.hierarchies import ANY, code_of, hierarchy
from narrows.model.errors import BadInput

MAX_CUTS = 512
MAX_ERROR = 0.25

_ADDED_AT_ONCE = 2**18
_TOTAL = struct.Struct("<d")

_Codes = tuple[str, ...]


class Tree(Aggregator):
    """Takes a column for each of the `dimensions`, and perhaps the rows' weights."""

    kind = "tree"
    finest: ClassVar[dict[str, Any]] = {"error": 0.004 / 256}

    def __init__(self, dimensions: Sequence[str] = ("address",), error: float = 0.004) -> None:
        if not isinstance(dimensions, list | tuple) or not 1 <= len(dimensions) <= 4:
            raise ValueError("dimensions must be a list of 1 to 4")
        self._names, self._error = list(dimensions), within("error", error, 1e-5, MAX_ERROR)
        self._dimensions = list(map(hierarchy, dimensions))
        self._cuts = self._all_cuts()
        self._columns = [f"code{place}" for place in range(len(dimensions))]
        self._total = 0.0
        self._slack: Floats = np.zeros(len(self._cuts))
        """By cut, the most that a node can weigh which is not kept."""
        codes = [pa.array([], pa.string())] * len(dimensions)
        self._nodes = self._table(0, codes, np.zeros(0), np.zeros(0))
        """`low` is the weight that a node is known to have. It has at most `count` + slack."""

    @property
    def settings(self) -> dict[str, Any]:
        return {"dimensions": self._names, "error": self._error}

    @property
    def error(self) -> float:
        """The widest that a node's bounds can be, as a share of the total weight."""
        return self._error

    def add(self, rows: pa.Table) -> None:
        count = len(self._dimensions)
        expect(rows, f"{count} dimensions and perhaps a weight", count, count + 1)
        for name, kind in zip(self._names, rows.schema.types, strict=False):
            if name == "address" and pa.types.is_primitive(kind) and kind != pa.null():
                raise BadInput(f"An address is text, such as 10.0.0.1, and not {kind}.")
        values, weight = list(map(texts, rows.columns[:count])), weights(rows, count)
        for start in range(0, len(rows), _ADDED_AT_ONCE):
            part = slice(start, start + _ADDED_AT_ONCE)
            total, slack = float(weight[part].sum()), np.zeros(len(self._cuts))
            nodes = list(self._counted([one[part] for one in values], weight[part], slack))
            self._take(pa.concat_tables(nodes), slack, total)

    def merge(self, other: Self) -> None:
        self._check_alike(other)
        self._error = max(self._error, other._error)
        self._take(other._nodes, other._slack, other._total)

    def coarsen(self) -> bool:
        if self._error >= MAX_ERROR:
            return False
        self._error = min(2 * self._error, MAX_ERROR)
        self._take(self._nodes[:0], np.zeros(len(self._cuts)), 0)
        return True

    def query(
        self, share: float = 0.01, below: Sequence[str] = (), *, condensed: bool = False
    ) -> pa.Table:
        """Every node with that share of the weight, and none with under `share` - `error`.

        `below` drills down: it names a node by its label in each dimension, or `*`. `condensed`
        leaves out a node that is under the share without its descendants in the answer.
        """
        least, start = self._least(share, self._total), self._start(below)
        found = [n for n in self._bounds().items() if n[1][1] >= least and _has(start, n[0])]
        return self._answer(_condensed(found, least) if condensed else found)

    def difference(self, other: Self, share: float = 0.01, below: Sequence[str] = ()) -> pa.Table:
        """This tree's weights less the other's, wherever that may be the share of the heavier."""
        self._check_alike(other)
        most = max(self._total, other._total)
        if share * most <= (self._slack + other._slack).max() > 0:
            raise BadInput(f"The share must be above {self._error + other._error:g}. Raise it.")
        ours, theirs, start, found = self._bounds(), other._bounds(), self._start(below), []
        for codes, (_, _, cut) in (ours | theirs).items():
            low, high, _ = ours.get(codes, (0, self._slack[cut], cut))
            their_low, their_high, _ = theirs.get(codes, (0, other._slack[cut], cut))
            low, high = low - their_high, high - their_low
            if max(high, -low) >= share * most and _has(start, codes):
                found.append((codes, (low, high, cut)))
        return self._answer(found)

    def estimate_bytes(self, rows: float) -> float:
        return 300 + 3 * len(self._cuts) * min(rows, 0.25 / self._error)

    def content(self) -> bytes:
        nodes = self._flipped(self._nodes)
        return _TOTAL.pack(self._total) + self._slack.tobytes() + stored(nodes)

    def restore(self, content: bytes) -> None:
        (self._total,) = _TOTAL.unpack_from(content)
        self._slack = np.frombuffer(content, np.float64, len(self._cuts), _TOTAL.size)
        nodes = restored(content[_TOTAL.size + self._slack.nbytes :], self._nodes.schema)
        self._nodes = self._flipped(nodes)

    def _flipped(self, nodes: pa.Table) -> pa.Table:
        """Between `count` and how far `low` is below the most, which is mostly 0 and compresses."""
        low, count = np.asarray(nodes["low"]), np.asarray(nodes["count"])
        other = low - count - self._slack[np.asarray(nodes["cut"])]
        return nodes.set_column(nodes.num_columns - 1, "count", [other])

    def _all_cuts(self) -> list[tuple[int, ...]]:
        cuts = set(product(*([0, *one.coarse] for one in self._dimensions)))
        for place, one in enumerate(self._dimensions):
            after = len(self._dimensions) - place - 1
            cuts.update((0,) * place + (n,) + (0,) * after for n in range(1, one.levels + 1))
        if len(cuts) > MAX_CUTS:
            raise ValueError(f"they combine in {len(cuts)} ways, and the limit is {MAX_CUTS}")
        return sorted(cuts)

    def _counted(self, values: list[pa.Array], weight: Floats, slack: Floats) -> Iterator[pa.Table]:
        """The heavy nodes of each cut of these rows. It fills in their `slack`."""
        encoded = [one.fill_null("").dictionary_encode() for one in values]
        codes = [d.codes(e.dictionary) for d, e in zip(self._dimensions, encoded, strict=True)]
        leaves, total = [np.asarray(one.indices, np.int64) for one in encoded], float(weight.sum())
        by_leaf = [np.bincount(one, weight).astype(np.float64) for one in leaves]

        @cache
        def level(place: int, number: int) -> tuple[pa.Array, Integers]:
            """Its codes, and for each distinct value its place among them or else -1."""
            found = self._dimensions[place].ancestors(codes[place], number).dictionary_encode()
            return found.dictionary, np.asarray(found.indices.fill_null(-1), np.int64)

        for cut, numbers in enumerate(self._cuts):
            levels = {place: level(place, n) for place, n in enumerate(numbers) if n}
            if len(levels) == 1:  # Its distinct values are enough.
                ((place, (_, ancestors)),) = levels.items()
                members, sums = _grouped([ancestors], by_leaf[place])
            else:
                members, sums = _grouped([a[leaves[p]] for p, (_, a) in levels.items()], weight)
            slack[cut] = _affordable(sums, total, 0, self._error)
            kept = np.flatnonzero(sums > slack[cut])
            found = [pa.repeat("", len(kept))] * len(numbers)
            for (place, (names, _)), member in zip(levels.items(), members, strict=True):
                found[place] = names.take(member[kept])
            yield self._table(cut, found, sums[kept], sums[kept] - slack[cut])

    def _table(self, cut: int, codes: list[pa.Array], low: Floats, count: Floats) -> pa.Table:
        cuts = np.full(len(low), cut, np.int16)
        return pa.table([cuts, *codes, low, count], ["cut", *self._columns, "low", "count"])

    def _take(self, nodes: pa.Table, slack: Floats, total: float) -> None:
        keys = ["cut", *self._columns]
        groups = pa.concat_tables([self._nodes, nodes]).group_by(keys, use_threads=False)
        nodes = groups.aggregate([("low", "sum"), ("count", "sum")])
        nodes = nodes.rename_columns(self._nodes.column_names)
        nodes = nodes.sort_by([(key, "ascending") for key in keys])
        self._total, slack = self._total + total, self._slack + slack
        cuts, counts = np.asarray(nodes["cut"]), np.asarray(nodes["count"])
        by_cut = np.split(counts, np.searchsorted(cuts, np.arange(1, len(slack))))
        each = zip(by_cut, slack, strict=True)
        more = np.array([_affordable(some, self._total, was, self._error) for some, was in each])
        self._slack, counts = slack + more, counts - more[cuts]
        self._nodes = nodes.set_column(len(keys) + 1, "count", [counts]).filter(counts > 0)

    def _bounds(self) -> dict[_Codes, tuple[float, float, int]]:
        """Each node's least and most weight, and its cut."""
        cuts, low = np.asarray(self._nodes["cut"]), np.asarray(self._nodes["low"])
        high = np.maximum(low, np.asarray(self._nodes["count"]) + self._slack[cuts])
        codes = zip(*(self._nodes[name].to_pylist() for name in self._columns), strict=True)
        bounds = zip(low.tolist(), high.tolist(), cuts.tolist(), strict=True)
        return dict(zip(codes, bounds, strict=True))

    def _least(self, share: float, total: float) -> float:
        if not share > self._error:
            raise BadInput(f"The share must be above the tree's error of {self._error:g}.")
        return share * total

    def _start(self, below: Sequence[str]) -> _Codes:
        if len(below) > len(self._dimensions):
            raise BadInput(f"The tree has only {len(self._dimensions)} dimensions.")
        return tuple(map(code_of, self._dimensions, below))

    def _check_alike(self, other: Self) -> None:
        if other._names != self._names:
            raise BadInput(f"A tree of {other._names} does not go with one of {self._names}.")

    def _answer(self, found: list[tuple[_Codes, tuple[float, float, int]]]) -> pa.Table:
        """`node` has a label for each dimension. Ancestors come before their descendants."""
        found.sort()
        labels = [
            [
                one.label(code) if code else ANY
                for one, code in zip(self._dimensions, codes, strict=True)
            ]
            for codes, _ in found
        ]
        low, high = (np.array([bounds[end] for _, bounds in found], float) for end in (0, 1))
        return pa.table({"node": pa.array(labels, pa.list_(pa.string())), "low": low, "high": high})


def _grouped(columns: list[Integers], weight: Floats) -> tuple[list[Integers], Floats]:
    """Each distinct row that has no -1, and its weight."""
    whole = np.flatnonzero(np.all([np.ones(len(weight), bool), *(c >= 0 for c in columns)], axis=0))
    groups = np.zeros(len(whole), np.int64)
    for column in columns:
        pairs = pa.array(groups * (column.max(initial=0) + 1) + column[whole])
        groups = np.asarray(pairs.dictionary_encode().indices, np.int64)
    sums = np.bincount(groups, weight[whole]).astype(np.float64)
    members = np.zeros(len(sums), np.int64)
    members[groups] = whole
    return [column[members] for column in columns], sums


def _affordable(counts: Floats, total: float, slack: float, error: float) -> float:
    """The largest count that can be taken off them all, which drops the nodes up to it.

    The slack stays within `error` times the weight that no count stands for. Merging keeps that
    true, and it always allows a drop that leaves at most 1 / `error` nodes.
    """
    falling = -np.sort(-counts)
    left = np.cumsum(falling) - falling * np.arange(1, len(falling) + 1)
    fits = slack + falling <= error * (total - left)
    fits[int(np.ceil(1 / error)) :] = True  # So it is, but for rounding.
    return float(falling[fits.argmax()]) if fits.any() else 0


def _has(ancestor: _Codes, node: _Codes) -> bool:
    return all(map(str.startswith, node, ancestor))


def _condensed(
    found: list[tuple[_Codes, tuple[float, float, int]]], least: float
) -> list[tuple[_Codes, tuple[float, float, int]]]:
    """Descendants that overlap are not both taken off, so no node is left out wrongly."""
    kept: list[tuple[_Codes, tuple[float, float, int]]] = []
    for node in sorted(found, key=lambda one: -sum(map(len, one[0]))):
        apart: dict[_Codes, float] = {}
        inside = (one for one in kept if _has(node[0], one[0]))
        for codes, (low, _, _) in sorted(inside, key=lambda one: -one[1][0]):
            if not any(_overlap(codes, other) for other in apart):
                apart[codes] = low
        if node[1][1] - sum(apart.values()) >= least:
            kept.append(node)
    return kept


def _overlap(one: _Codes, other: _Codes) -> bool:
    return all(a.startswith(b) or b.startswith(a) for a, b in zip(one, other, strict=True))
