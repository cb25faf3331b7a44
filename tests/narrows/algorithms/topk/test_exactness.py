"""Every algorithm against counting centrally, with each message encoded and read back."""

import random
from collections import Counter
from decimal import Decimal

import pyarrow as pa
import pytest

from narrows.algorithms.topk.messages import ByHash, Everything
from narrows.algorithms.topk.node import RankedList
from narrows.algorithms.topk.run import Run
from narrows.model.topk import Opening
from narrows_loadgen.simulate.topk.network import simulate
from tests.support.counting import as_list, count_centrally, rows_of, same_rows

TEXT, WHOLE, REAL = pa.string(), pa.int64(), pa.float64()
HUGE = pa.decimal128(38, 0)
PROVING = ["certified", "tput", "naive"]
GUESSING = ["xput", "1pa", "2pa", "1pa/wc", "2pa/wc"]


def generated(seed):
    """Lists that differ in skew, overlap, ties, gaps and types. Floats add up without rounding."""
    draw = random.Random(seed)
    keys, nodes = draw.choice([5, 60, 300, 600]), draw.choice([1, 2, 3, 6])
    alpha, top = draw.choice([0, 0.5, 1, 1, 2]), draw.choice([3, 50, 10**4, 10**7])
    kind, two_columns = draw.choice([WHOLE, HUGE, REAL]), draw.random() < 0.3
    scale = {WHOLE: 1, HUGE: Decimal(draw.choice([1, 10**19])), REAL: 0.125}[kind]
    names = [f"{draw.getrandbits(96):x}" for _ in range(keys)]
    for special in (None, "", "é"):
        names[draw.randrange(keys)] = special
    full = [(name, *([n % 3 or None] * two_columns)) for n, name in enumerate(names)]
    lists = []
    for _ in range(nodes):
        share, spread = draw.choice([0, 0.1, 0.7, 1, 1]), draw.choice([0, 1, 3])
        scores = (top / rank**alpha * draw.lognormvariate(0, spread) for rank in range(1, keys + 1))
        rows = [(*key, round(s) * scale) for key, s in zip(full, scores, strict=True)]
        rows = [(*row[:-1], None) if draw.random() < 0.02 else row for row in rows]
        if rows and draw.random() < 0.1:
            rows[0] = (*rows[0][:-1], -top * scale)
        lists.append([row for row in rows if draw.random() < share])
    return lists, (TEXT, *([WHOLE] * two_columns), kind), draw.choice([1, 2, 5, 20, 700])


def ranked(lists, types, **opening):
    tables = {f"node-{n}": as_list(rows, *types) for n, rows in enumerate(lists)}
    return simulate(tables, Opening(**opening))


def assert_exact(outcome, lists, k):
    truth, got = count_centrally(lists), rows_of(outcome.ranking.rows)
    assert outcome.ranking.highs is None
    assert same_rows(got[:k], truth[:k])
    assert same_rows(got[k:], [row for row in truth[k:] if row[-1] == truth[k - 1][-1]])


@pytest.mark.parametrize("bits", [3, 6, 10, 32])
def test_certified_equals_counting_centrally_however_often_hashes_collide(bits):
    rounds = Counter()
    for seed in range(bits * 100, bits * 100 + 80):
        lists, types, k = generated(seed)
        outcome = ranked(lists, types, k=k, hash_bits=bits, salt=seed)
        assert_exact(outcome, lists, k)
        rounds[outcome.rounds] += 1
    assert rounds[1] > 5
    assert rounds[2] > 5 or bits < 10
    assert rounds[3] + rounds[4] > 5 or bits == 32


def test_tput_equals_counting_centrally():
    rounds = Counter()
    for seed in range(150):
        lists, types, k = generated(seed)
        assert_exact(outcome := ranked(lists, types, k=k, algorithm="tput"), lists, k)
        rounds[outcome.rounds] += 1
    assert sorted(rounds) == [1, 2, 3]


@pytest.mark.parametrize("algorithm", GUESSING)
def test_a_ranking_is_either_right_or_bounds_every_total(algorithm):
    proven = Counter()
    for seed in range(100):
        lists, types, k = generated(seed)
        outcome = ranked(lists, types, k=k, algorithm=algorithm)
        assert outcome.rounds <= (1 if algorithm.startswith("1pa") else 2)
        proven[outcome.ranking.highs is None] += 1
        if outcome.ranking.highs is None:
            assert_exact(outcome, lists, k)
            continue
        totals = {row[:-1]: row[-1] or 0 for row in count_centrally(lists)}
        for row, high in zip(rows_of(outcome.ranking.rows), outcome.ranking.highs, strict=True):
            low, total = row[-1] or 0, totals[row[:-1]]
            assert total == low if high != high else low <= total <= high
    assert proven[True] and proven[False]


def skewed(keys=400, nodes=3, top=10**6):
    return [
        [(f"/plant/line/machine-{n * 7919:024x}", top // n + node) for n in range(1, keys + 1)]
        for node in range(nodes)
    ]


@pytest.mark.parametrize("algorithm", PROVING)
@pytest.mark.parametrize("odd", [-5e6, float("nan"), float("inf"), float("-inf"), 1.7e308, 5e-324])
def test_scores_without_bounds_give_the_right_answer(algorithm, odd):
    lists = [[(key, float(score)) for key, score in rows] for rows in skewed()]
    lists[1][0] = lists[1][0][0], odd
    lists[2][300] = lists[2][300][0], odd
    outcome = ranked(lists, (TEXT, REAL), k=5, algorithm=algorithm)
    assert_exact(outcome, lists, 5)


@pytest.mark.parametrize("algorithm", PROVING)
def test_whole_scores_keep_digits_that_floats_lose(algorithm):
    lists = skewed(top=10**25)
    lists[0][:40] = [(key, 10**26 + n) for n, (key, _) in enumerate(lists[0][:40])]
    lists[1][:40] = lists[2][:40] = [(key, 10**26) for key, _ in lists[0][:40]]
    outcome = ranked(lists, (TEXT, HUGE), k=3, algorithm=algorithm)
    assert [row[1] - 3 * 10**26 for row in rows_of(outcome.ranking.rows)] == [39, 38, 37]


@pytest.mark.parametrize("algorithm", PROVING)
def test_a_key_that_leads_no_list_can_lead_the_fleet(algorithm):
    lists = [
        [("everywhere", 30), *((f"only-at-{node}-{n:030}", 100 - n // 9) for n in range(800))]
        for node in range(5)
    ]
    outcome = ranked(lists, (TEXT, WHOLE), k=1, algorithm=algorithm)
    assert rows_of(outcome.ranking.rows) == [("everywhere", 150)]


def test_a_collision_costs_one_round_of_names():
    lists = skewed()
    clean, colliding = (ranked(lists, (TEXT, WHOLE), k=10, hash_bits=bits) for bits in (32, 9))
    assert rows_of(colliding.ranking.rows) == rows_of(clean.ranking.rows)
    assert (clean.rounds, colliding.rounds) == (2, 3)


def test_a_small_list_goes_whole_in_one_round():
    lists = skewed(keys=12)
    certified, naive = (ranked(lists, (TEXT, WHOLE), k=10, algorithm=a) for a in PROVING[::2])
    assert (certified.rounds, certified.bytes_up) == (1, naive.bytes_up)


def test_flat_scores_with_short_keys_cost_little_more_than_sending_everything():
    draw = random.Random(1)
    lists = [[(key, draw.randint(100, 110)) for key in range(5000)] for _ in range(5)]
    certified, naive = (ranked(lists, (WHOLE, WHOLE), k=10, algorithm=a) for a in PROVING[::2])
    assert_exact(certified, lists, 10)
    assert certified.bytes < 1.3 * naive.bytes


def live_run(lists, algorithm, own=(), hash_bits=32):
    opening = Opening(k=5, algorithm=algorithm, hash_bits=hash_bits)
    nodes = {n: RankedList(as_list(rows, TEXT, WHOLE), opening, 10**6) for n, rows in lists.items()}
    firsts = {name: node.first() for name, node in nodes.items()}
    return nodes, Run(opening, as_list(own, TEXT, WHOLE), firsts)


@pytest.mark.parametrize("algorithm", ["certified", "tput"])
@pytest.mark.parametrize("lost_in", [2, 3])
def test_without_a_lost_node_the_ranking_is_that_of_the_others(algorithm, lost_in):
    draw = random.Random(2)
    lists = {
        name: [(key, draw.randint(1, score)) for key, score in rows if draw.random() < 0.3]
        for name, rows in zip("abcde", skewed(nodes=5, top=10**4), strict=True)
    }
    lists["a"] += [(f"flat-{n}", 900) for n in range(40)]
    own = [("mine", 2000), (lists["b"][0][0], -(10**4))]
    nodes, run = live_run(lists, algorithm, own, hash_bits=8)
    while run.ranking is None:
        if run.rounds + 1 == lost_in:
            del lists[next(iter(run.requests))]
        run.take({n: nodes[n].answer(some) for n, some in run.requests.items() if n in lists})
    assert len(lists) == 4
    assert rows_of(run.ranking.rows)[:5] == count_centrally([own, *lists.values()], 5)


def test_the_coordinators_own_list_supplies_the_names_that_it_has():
    first, *others = skewed()
    _, run = live_run(dict(zip("ab", others, strict=True)), "certified", first)
    lookups = [request for some in run.requests.values() for request in some]
    assert [type(one) for one in lookups] == [ByHash, ByHash]
    assert not any(one.named.any() for one in lookups)


@pytest.mark.parametrize("algorithm", ["certified", "tput"])
def test_a_reply_to_another_request_is_refused(algorithm):
    lists = dict(zip("abc", skewed(), strict=True))
    nodes, run = live_run(lists, algorithm)
    other, _ = live_run(lists, "tput" if algorithm == "certified" else "certified")
    assert run.requests and Everything() not in [r for some in run.requests.values() for r in some]
    with pytest.raises(ValueError, match="another"):
        run.take({name: [other[name].first()] for name in nodes})
