"""For each aggregator: what it is fed, and a check of its answer against the exact one.

A data set has the columns `time`, `value`, `series`, `item`, `weight`, `address`, `port`, `path`.
"""

import ipaddress
import math
import socket
from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate, pairwise, product

import numpy as np
import pyarrow as pa
import pytest

from tests.support import counting


@dataclass(frozen=True)
class Case:
    kind: str
    columns: tuple[str, ...]
    check: object
    settings: dict = field(default_factory=dict)


def rows_of(table):
    """Times are in seconds, since datetimes are slow to make."""
    columns = [
        np.asarray(one.cast(pa.timestamp("us", "UTC")).cast("int64")) / 10**6
        if pa.types.is_timestamp(one.type)
        else one
        for one in table.columns
    ]
    return counting.rows_of(pa.table(columns, table.column_names))


def finite(rows, place=0):
    return [row for row in rows_of(rows) if row[place] is not None and math.isfinite(row[place])]


def rank_distance(ordered, value, quantile):
    """How far the quantile is from the ranks that the value has among the sorted ones."""
    low, high = (np.searchsorted(ordered, value, side) / len(ordered) for side in ("left", "right"))
    return max(0, low - quantile, quantile - high)


def check_quantiles(summary, rows):
    ordered, wanted = np.sort([value for (value,) in finite(rows)]), np.linspace(0, 1, 101)
    found = summary.query(wanted.tolist())["value"].to_pylist()
    assert (found[0], found[-1], set(found) <= set(ordered)) == (ordered[0], ordered[-1], True)
    misses = [
        rank_distance(ordered, *pair) > summary.error for pair in zip(found, wanted, strict=True)
    ]
    # The error holds with 99% confidence, and the library's randomness cannot be seeded.
    assert sum(misses) <= 10


def check_distinct(summary, rows):
    exact = len(set(rows[0].to_pylist()) - {None})
    # One set in a hundred is past the error, as the public flows are at 10 bits. A test of its
    # own holds the kind to that rate.
    assert summary.query()["count"][0].as_py() == pytest.approx(exact, rel=1.25 * summary.error)


def check_histogram(summary, rows):
    width = summary.error
    exact = Counter(math.floor(value / width) for (value,) in finite(rows))
    assert {round(low / width): n for low, _, n in rows_of(summary.query())} == exact
    assert len(exact) <= summary.settings["max_bins"]


def check_sample(summary, rows):
    found, every = rows_of(summary.query()), rows_of(rows)
    assert len(found) == min(len(every), summary.settings["size"])
    assert sum(row[-1] for row in found) == pytest.approx(len(every))
    assert not Counter(repr(row[:-1]) for row in found) - Counter(map(repr, every))
    for cut in sorted(row[0] for row in every)[:: len(every) // 4]:
        ours, exact = (np.mean([row[0] < cut for row in some]) for some in (found, every))
        assert abs(ours - exact) <= summary.error + 1e-12


def check_heavy(found, exact, total, share, error):
    """`found` has the bounds of each node or item."""
    for node, (low, high) in found.items():
        assert low - 1e-6 <= exact[node] <= high + 1e-6, node
        assert high - low <= error * total + 1e-6, node
    assert {node for node, weight in exact.items() if weight >= share * total} <= found.keys()
    assert all(exact[node] >= (share - error) * total - 1e-6 for node in found)


def check_heavy_hitters(summary, rows):
    exact = Counter()
    for item, weight in rows_of(rows):
        exact[item] += weight or 0
    total, share = exact.total(), 1.5 * summary.error
    exact.pop(None, None)
    found = {item: bounds for item, *bounds in rows_of(summary.query(share))}
    check_heavy(found, exact, total, share, summary.error)


@cache
def ancestors(dimension, value):
    """Its labels at every level of the tree, and at those that combine with other dimensions."""
    if value is None:
        return [], []
    if dimension == "port":
        ranges = [(value >> n << n, value | 2**n - 1) for n in range(1, 16)]
        return [str(value), *(f"{a}-{b}" for a, b in ranges)], [str(value)]
    if dimension.startswith("path"):
        parts = [part for part in value.split("/") if part][:4]
        return (every := ["/".join(parts[: n + 1]) for n in range(len(parts))]), every
    try:
        address = ipaddress.ip_address(value)
    except ValueError:
        return [], []
    lengths = (range(1, 33), (8, 16, 24, 32))
    if address.version == 6:
        lengths = ([*range(1, 65), *range(72, 129, 8)], (32, 48, 64, 128))
    bits, number = address.max_prefixlen, int(address)
    family = socket.AF_INET if bits == 32 else socket.AF_INET6

    def prefix(length):
        start = number >> bits - length << bits - length
        return f"{socket.inet_ntop(family, start.to_bytes(bits // 8))}/{length}"

    return tuple([prefix(length) for length in some] for some in lengths)


def exact_tree(dimensions, rows):
    """The weight of every node, for one or two dimensions."""
    alone, exact = Counter(), defaultdict(int)
    for *values, weight in rows_of(rows.set_column(len(dimensions), "", rows[-1].fill_null(0))):
        exact[("*",) * len(values)] += weight
        for place_and_value in enumerate(values):
            alone[place_and_value] += weight
        if len(values) == 2:
            for node in product(*(coarse for _, coarse in map(ancestors, dimensions, values))):
                exact[node] += weight
    for (place, value), weight in alone.items():
        before, after = ("*",) * place, ("*",) * (len(dimensions) - place - 1)
        for label in ancestors(dimensions[place], value)[0]:
            exact[*before, label, *after] += weight
    return exact


def exact_prefixes(addresses, weights, share):
    """The weight of the root, and of each of a tree's prefixes that has that share or more."""
    by_family = {32: Counter(), 128: Counter()}
    for address, weight in zip(addresses.to_pylist(), weights.to_pylist(), strict=True):
        packed = socket.inet_pton(socket.AF_INET6 if ":" in address else socket.AF_INET, address)
        by_family[8 * len(packed)][int.from_bytes(packed)] += weight
    exact = Counter({("*",): sum(family.total() for family in by_family.values())})
    for bits, family in by_family.items():
        ordered = sorted(family)
        before, waiting = [0, *accumulate(map(family.get, ordered))], [(0, 0)]
        for start, length in waiting:
            size = 2 ** (bits - length)
            weight = (
                before[bisect_left(ordered, start + size)] - before[bisect_left(ordered, start)]
            )
            if weight < share * exact["*",]:
                continue
            if 0 < length <= 64 or (length and length % 8 == 0):
                exact[f"{ipaddress.ip_address(start.to_bytes(bits // 8))}/{length}",] = weight
            if length < bits:
                waiting += [(start, length + 1), (start + size // 2, length + 1)]
    return exact


_TREES = {}


def check_tree(summary, rows):
    dimensions = summary.settings["dimensions"]
    if (key := (*dimensions, len(rows), str(rows_of(rows[:3])))) not in _TREES:
        _TREES[key] = exact_tree(dimensions, rows)
    exact, share = _TREES[key], 1.5 * summary.error
    found = {tuple(node): bounds for node, *bounds in rows_of(summary.query(share))}
    check_heavy(found, exact, exact[("*",) * len(dimensions)], share, summary.error)


def exact_statistics(rows, width_s):
    """By series and the second at which the bin starts."""
    by_series, exact = defaultdict(list), {}
    for time, value, series in finite(rows, 1):
        by_series[series].append((time, value))
    for series, readings in by_series.items():
        bins = defaultdict(list)
        for time, value in (readings := sorted(readings)):
            bins[time // width_s * width_s].append(value)
        for start, values in bins.items():
            exact[series, start] = {
                **{"count": len(values), "sum": sum(values), "min": min(values)},
                **{"max": max(values), "first": values[0], "last": values[-1]},
                **{"integral": 0, "increase": 0},
            }
        for (t0, v0), (t1, v1) in pairwise(readings):
            for start in {time // width_s * width_s for time in (t0, t1)}:
                a, b = max(t0, start), min(t1, start + width_s)
                share = (b - a) / (t1 - t0) if t1 > t0 else 1
                middle = v0 + (v1 - v0) * ((a + b) / 2 - t0) / ((t1 - t0) or 1)
                exact[series, start]["integral"] += middle * (b - a)
                exact[series, start]["increase"] += share * (v1 - v0 if v1 >= v0 else v1)
    return exact


def check_statistics(summary, rows, *, all_known=False):
    exact = exact_statistics(rows, summary.settings["width_s"])
    answer = summary.query()
    rows = (dict(zip(answer.column_names, row, strict=True)) for row in rows_of(answer))
    found = {(row["series"], row["bin"]): row for row in rows}
    assert found.keys() == exact.keys()
    for key, expected in exact.items():
        if found[key]["integral"] is None and not all_known:
            expected = expected | {"integral": None, "increase": None}
        for name, value in expected.items():
            ours = found[key][name]
            assert ours == value or math.isclose(ours, value, rel_tol=1e-5, abs_tol=1e-3), (
                key,
                name,
            )


CASES = {
    "statistics": Case("statistics", ("time", "value", "series"), check_statistics),
    "sample": Case("sample", ("time", "item", "value"), check_sample),
    "histogram": Case("histogram", ("value",), check_histogram, {"width": 0.25, "max_bins": 200}),
    "quantiles": Case("quantiles", ("value",), check_quantiles),
    "distinct": Case("distinct", ("item",), check_distinct, {"bits": 11}),
    "heavy-hitters": Case("heavy-hitters", ("item", "weight"), check_heavy_hitters, {"bits": 9}),
    "tree-of-paths": Case("tree", ("path", "weight"), check_tree, {"dimensions": ["path"]}),
    "tree-of-flows": Case(
        "tree", ("address", "port", "weight"), check_tree, {"dimensions": ["address", "port"]}
    ),
}
