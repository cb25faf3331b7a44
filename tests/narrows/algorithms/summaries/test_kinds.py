"""What is particular to each aggregator."""

import io
import tomllib
from collections import Counter
from itertools import permutations

import datasketches
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from narrows.algorithms.keys import hashes_of, names_of
from narrows.algorithms.summaries.aggregator import covers, create, deserialise, kinds
from narrows.model.errors import BadInput
from narrows_loadgen.traffic.workloads.flows import Flows
from tests.manual.blocks import block
from tests.support.counting import rows_of
from tests.support.summaries import check_heavy, check_statistics, exact_prefixes


def fed(kind, *columns, **settings):
    summary = create(kind, **settings)
    summary.add(pa.table(list(columns), [str(n) for n in range(len(columns))]))
    return summary


def test_another_package_can_add_a_kind(tmp_path, monkeypatch):
    with pytest.raises(BadInput, match=r"no aggregator 'rows'\. Choose from distinct"):
        create("rows")
    (tmp_path / "row_counter.py").write_text(block("aggregators.md", "class Rows").text)
    (about := tmp_path / "row_counter-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: row-counter\nVersion: 1\n")
    declared = tomllib.loads(block("aggregators.md", "entry-points").text)["project"]
    ((group, points),) = declared["entry-points"].items()
    (about / "entry_points.txt").write_text(
        f"[{group}]\nrows = {points['rows']}\nbroken = absent:Rows\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    summary = deserialise(fed("rows", [1, 2, 3]).serialise())
    summary.merge(fed("rows", [4]))
    assert ("rows" in kinds(), rows_of(summary.query())) == (True, [(4,)])
    with pytest.raises(BadInput, match="does not load"):
        create("broken")


def test_leaving_out_items_gives_the_registers_that_the_library_would_have():
    values = pa.array(map(str, range(50_000)))
    every, union = datasketches.hll_sketch(10), datasketches.hll_union(10)
    for item in hashes_of(names_of(pa.table({"": values}))).tolist():
        every.update(item)
    union.update(every), union.update(every)
    assert fed("distinct", values, bits=10).count() == round(union.get_estimate())


@pytest.mark.parametrize("count", [0, 1, 100, 1500, 16_385, 40_000, 300_000])
def test_distinct_counts_of_every_size(count):
    summary = fed("distinct", np.arange(count))
    assert summary.count() == pytest.approx(count, rel=summary.error if count > 100 else 0)
    assert len(summary.serialise()) < min(8500, 100 + 4 * count)
    summary.merge(fed("distinct", np.arange(count // 2).astype(str)))
    assert summary.count() == fed("distinct", np.arange(count)).count()


def test_a_distinct_count_is_within_its_error_nearly_always():
    summaries = [fed("distinct", np.arange(3000) + 3000 * n, bits=8) for n in range(300)]
    errors = np.array([summary.count() / 3000 - 1 for summary in summaries])
    assert (np.abs(errors) > summaries[0].error).mean() <= 0.02
    assert abs(errors.mean()) < 0.01


def test_the_defaults_cost_under_19_kb_for_a_million_rows():
    values = np.random.default_rng(1).normal(size=10**6)
    for kind, some in (("quantiles", values), ("distinct", np.arange(10**6))):
        assert len(pa.compress(fed(kind, some).serialise(), "zstd")) < 19_000


@pytest.mark.parametrize("count", [300, 20_000])
def test_a_distinct_count_survives_coarsening_and_merging_across_precisions(count):
    summary = fed("distinct", np.arange(count))
    while summary.coarsen():
        assert summary.count() == pytest.approx(count, rel=summary.error)
    for ours, theirs in ((14, 11), (11, 14)):
        summary = fed("distinct", np.arange(count), bits=ours)
        summary.merge(fed("distinct", np.arange(count, 2 * count), bits=theirs))
        assert summary.count() == pytest.approx(2 * count, rel=summary.error)


@pytest.mark.parametrize(
    ("form", "fine", "coarse", "expected"),
    [
        ("distinct", {}, {"bits": 14}, True),
        ("distinct", {}, {"bits": 9}, True),
        ("distinct", {"bits": 9}, {}, False),
        ("quantiles", {"k": 60}, {"k": 25}, True),
        ("quantiles", {"k": 60}, {"k": 40}, False),
        ("histogram", {"width": 0.25}, {"width": 2}, True),
        ("histogram", {"width": 0.25}, {"width": 0.75}, False),
        ("sample", {}, {"size": 256, "seed": 1}, False),
        ("statistics", {"width_s": 5}, {"width_s": 3600}, True),
        ("tree", {}, {"dimensions": ("address",), "error": 0.016}, True),
        ("tree", {}, {"dimensions": ["port"]}, False),
    ],
)
def test_which_settings_cover_which(form, fine, coarse, expected):
    assert covers(form, fine, coarse) == expected


def test_weight_is_not_forgotten_when_every_item_is_dropped_at_once():
    summary, exact = create("heavy-hitters", bits=6), Counter()
    for items, weight in (([str(n) for n in range(49)], 5), (["0"], 1000)):
        summary.merge(
            deserialise(fed("heavy-hitters", items, [weight] * len(items), bits=6).serialise())
        )
        exact.update(dict.fromkeys(items, weight))
    ((item, low, high),) = rows_of(summary.query(0.5))
    assert low <= exact[item] <= high


def test_an_item_that_is_never_first_in_a_batch_is_still_a_heavy_hitter():
    summary, exact = create("heavy-hitters", bits=6), Counter()
    for batch in range(30):
        items = [f"{batch}-{n}" for n in range(200)] + ["steady"] * 19
        summary.add(
            pa.table({"item": items, "weight": [2] * 200 + [1] * 19 if batch else [30] * 219})
        )
        exact.update(
            dict.fromkeys(items[:200], 2 if batch else 30) | {"steady": 19 if batch else 570}
        )
    found = {item: bounds for item, *bounds in rows_of(summary.query(0.055))}
    check_heavy(found, exact, exact.total(), 0.055, summary.error)
    assert "steady" in found


@pytest.mark.parametrize("weight", [-1, float("nan"), float("inf")])
@pytest.mark.parametrize("kind", ["heavy-hitters", "tree"])
def test_a_weight_is_never_negative(kind, weight):
    with pytest.raises(BadInput, match="negative or not finite"):
        fed(kind, ["10.0.0.1"], [weight])


def readings(seconds, values):
    times = pa.array(np.array(seconds) * 10**6, pa.timestamp("us", "UTC"))
    return pa.table({"time": times, "value": values, "series": ["m"] * len(values)})


def test_statistics_by_hand():
    summary = create("statistics", width_s=60)
    summary.add(readings([0, 30, 90, 100], [10, 40, 100, 5]))
    names = ["count", "sum", "first", "last", "integral", "increase"]
    # At 60 s the line is at 70. The fall to 5 is a reset.
    assert rows_of(summary.query().select(names)) == [
        (2, 50, 10, 40, 30 * 25 + 30 * 55, 30 + 30),
        (2, 105, 100, 5, 30 * 85 + 10 * 52.5, 30 + 5),
    ]
    assert rows_of(summary.query(120).select(names)) == [(4, 155, 10, 5, 5475, 95)]


def test_late_readings_fall_between_the_others_until_those_are_fused():
    rows = readings(range(0, 3000, 50), np.random.default_rng(1).integers(0, 99, 60))
    for order in permutations(range(3)):
        summary = create("statistics", width_s=3600)
        for part in order:
            summary.add(rows[20 * part :][:20])
        check_statistics(summary, rows, all_known=True)
    summary = create("statistics", width_s=3600)
    summary.add(pa.concat_tables([rows[:20], rows[40:]]))
    summary.add(rows[20:40])
    check_statistics(summary, rows)
    assert rows_of(summary.query().select(["integral", "increase"])) == [(None, None)]


def test_bins_that_do_not_nest_do_not_merge():
    for kind, name in (("statistics", "width_s"), ("histogram", "width")):
        with pytest.raises(BadInput, match="do not merge"):
            create(kind, **{name: 60}).merge(create(kind, **{name: 90}))


@pytest.fixture(scope="module")
def flows():
    return Flows(1, "site", 1000).take(0, 200_000)


def test_a_tree_is_small_and_has_every_prefix_with_a_hundredth_of_the_traffic(flows):
    tree = create("tree", dimensions=["address", "address", "port"])
    for start in range(0, len(flows), 50_000):
        tree.add(flows[start:][:50_000].select(["src_addr", "dst_addr", "dst_port", "bytes"]))
    pq.write_table(flows, raw := io.BytesIO(), compression="zstd")
    assert len(tree.serialise()) <= 0.05 * raw.tell()
    answer = rows_of(tree.query(0.01))
    for place, end in enumerate(["src_addr", "dst_addr"]):
        exact = exact_prefixes(flows[end], flows["bytes"], 0.001)
        alone = (row for row in answer if row[0][:place] + row[0][place + 1 :] == ["*", "*"])
        found = {(node[place],): bounds for node, *bounds in alone}
        check_heavy(found, exact, exact["*",], 0.01, 0.005)
        assert len(found) > 100


def traffic(**bytes_by_address):
    noise = [f"{20 + n % 200}.{n // 200}.0.1" for n in range(1000)]
    addresses = [address.strip("_").replace("_", ".") for address in bytes_by_address]
    weights = [*bytes_by_address.values(), *[0.1] * 1000]
    ports = [443] * len(addresses) + list(range(1000))
    return fed("tree", addresses + noise, ports, weights, dimensions=["address", "port"])


def test_drilling_down_and_condensing():
    tree = traffic(_10_1_0_1=300, _10_2_0_1=100, _10_2_0_2=100, _10_2_0_3=100, _11_0_0_1=300)
    inside = {
        tuple(node): low for node, low, _ in rows_of(tree.query(0.25, ["10.2.0.0/16", "443"]))
    }
    assert inside == {("10.2.0.0/16", "443"): 300, ("10.2.0.0/24", "443"): 300}
    assert [node for node, *_ in rows_of(tree.query(0.25, condensed=True))] == [
        ["10.1.0.1/32", "443"],
        ["10.2.0.0/24", "443"],
        ["10.2.0.0/30", "*"],  # Neither of the two is within the other.
        ["11.0.0.1/32", "443"],
    ]
    assert len(tree.query(0.25, ["*", "256-511"])) > 10
    for below in (["10.2.0"], ["*", "3-4"], ["*", "70000"], ["*", "*", "*"]):
        with pytest.raises(BadInput, match="tree"):
            tree.query(0.25, below)
    with pytest.raises(BadInput, match="above the tree's error"):
        tree.query(0.001)


def test_the_difference_of_two_trees():
    today, yesterday = traffic(_10_1_0_1=500, _10_2_0_1=400), traffic(_10_1_0_1=500, _9_0_0_1=200)
    changes = {tuple(node): bounds for node, *bounds in rows_of(today.difference(yesterday, 0.1))}
    for node, change in [
        (("10.2.0.1/32", "443"), 400),
        (("9.0.0.0/8", "*"), -200),
        (("*", "*"), 200),
    ]:
        assert changes[node][0] - 1e-9 <= change <= changes[node][1] + 1e-9
        assert changes[node][1] - changes[node][0] <= 8
    assert ("10.1.0.1/32", "443") not in changes
    with pytest.raises(BadInput, match="does not go with"):
        today.difference(create("tree"))


def test_a_tree_stays_bounded_however_flat_its_parts_are():
    tree = create("tree", dimensions=["path:1"], error=0.05)
    for part in range(100):
        tree.merge(
            fed("tree", [f"{part}-{n}" for n in range(15)], dimensions=["path:1"], error=0.05)
        )
    assert len(tree._nodes) <= 1 + 20
