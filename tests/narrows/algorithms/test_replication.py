import doctest

import pytest
from hypothesis import given
from hypothesis import strategies as st

from narrows.algorithms.replication import rules
from narrows.algorithms.replication.rules import policy_for, should_replicate
from narrows.model import coverage
from narrows.model.replication import ReplicationPolicy
from narrows_datastore.storage import compaction


def total_bytes(results, cost, threshold=1):
    shipped = 0
    for result in results:
        if should_replicate(shipped=shipped, result=result, cost=cost, threshold=threshold):
            return shipped + cost
        shipped += result
    return shipped


@pytest.mark.parametrize(
    ("results", "cost", "total"), [([0.1, 1], 0.1, 0.2), ([1, 1], 1, 2), ([0.3] * 5, 1, 1.9)]
)
def test_the_threshold_is_checked_before_shipping(results, cost, total):
    assert total_bytes(results, cost) == pytest.approx(total)


@given(st.lists(st.integers(0, 300)), st.integers(1, 400), st.sampled_from([0.25, 0.5, 1, 2, 4]))
def test_the_total_is_within_its_bound_of_the_optimum(results, cost, threshold):
    optimum = min(sum(results), cost)
    assert total_bytes(results, cost, threshold) <= (1 + max(threshold, 1 / threshold)) * optimum


def test_the_most_specific_policy_wins():
    policies = [
        ReplicationPolicy(strategy="ship-only", site="A"),
        ReplicationPolicy(strategy="replicate-all", stream="Alarms"),
        ReplicationPolicy(strategy="ship-only", stream="alarms", site="b"),
    ]
    found = [
        policy_for(policies, s, t, "ski-rental").strategy for s in "abc" for t in ("alarms", "x")
    ]
    assert found == [
        *("replicate-all", "ship-only"),
        *("ship-only", "ski-rental"),
        *("replicate-all", "ski-rental"),
    ]


@pytest.mark.parametrize("module", [rules, coverage, compaction])
def test_the_examples_in_docstrings_run(module):
    outcome = doctest.testmod(module)
    assert outcome.attempted
    assert not outcome.failed
