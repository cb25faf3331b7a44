import doctest
import json
import math
import random
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from narrows.algorithms.replication import learner as learner_module
from narrows.algorithms.replication.classifier import Classifier
from narrows.algorithms.replication.history import Read
from narrows.algorithms.replication.learner import LEARNING, Learner, Limits
from narrows.algorithms.replication.rules import Rule, rule_for
from narrows.algorithms.replication.training import fit, train
from narrows.model.replication import Lessons, ReplicationPolicy

THRESHOLDS = ["learned", "last-threshold", "reactive-threshold"]


def reads_of(stream, partition, results, cost=100):
    return [Read(at, stream, partition, cost, result) for at, result in enumerate(results)]


def busy_window(number, noise=0.0):
    """Partitions with results under 10 are read 40 times, and those with larger ones twice."""
    draw = random.Random(number)
    reads = []
    for partition in range(90):
        hot = partition % 3 == 0
        low = 5 if hot != (draw.random() < noise) else 20
        name = f"{number}-{partition}"
        for _ in range(40 if hot else 2):
            reads.append(Read(number + draw.random(), "Pumps", name, 100, low + 5 * draw.random()))
    return sorted(reads)


def through_json(value):
    return json.loads(json.dumps(value, allow_nan=False))


def rule(learner, strategy, stream="pumps"):
    return rule_for(
        ReplicationPolicy(strategy=strategy), learner.lessons().lesson(strategy, stream)
    )


def samples_of(reads):
    learner = Learner(carry=False)
    learner.observe(reads)
    return learner.end_window()


@pytest.fixture(scope="module")
def model():
    return through_json(train(samples_of(busy_window(0)), seed=0))


def test_the_example_in_the_docstring_runs():
    assert doctest.testmod(learner_module) == (0, 4)


def test_every_strategy_is_ski_rental_until_a_window_with_reads_has_ended():
    learner = Learner(carry=True)
    learner.observe(reads_of("pumps", "p", [0, 0]))
    learner.end_window()
    learner.observe(reads_of("pumps", "p", [90] * 9))
    assert [rule(learner, strategy) for strategy in LEARNING] == [Rule(threshold=1)] * 6


@pytest.mark.parametrize("strategy", THRESHOLDS)
def test_each_stream_gets_its_own_threshold_and_a_new_one_the_common_one(strategy):
    learner = Learner([strategy], carry=False)
    for partition in "abcde":
        learner.observe(reads_of("Hot", partition, [20] * 20))
        learner.observe(reads_of("cold", partition, [40, 40]))
    learner.end_window()
    assert rule(learner, strategy, "HOT").threshold < 0.4
    assert rule(learner, strategy, "cold").threshold == 1
    assert rule(learner, strategy, "new").threshold < 0.4


def replayed(windows, threshold, carry):
    """For each window, each stream's cost."""
    shipped, copied, costs = {}, set(), []
    for window in windows:
        if not carry:
            shipped, copied = {}, set()
        costs.append({})
        for _, stream, partition, cost, result in window:
            key = stream, partition
            shipped[key] = shipped.get(key, 0) + result
            paid = 0 if key in copied else result
            if key not in copied and shipped[key] > threshold * cost:
                copied.add(key)
                paid = cost
            costs[-1][stream] = costs[-1].get(stream, 0) + paid
    return costs


any_read = st.builds(
    Read,
    st.just(0),
    st.sampled_from("ab"),
    st.sampled_from("pq"),
    st.sampled_from([0, 8, 16, 64]),
    st.integers(1, 20),
)
any_windows = st.lists(st.lists(any_read, min_size=1, max_size=12), min_size=1, max_size=4)


def taught(windows, carry):
    learner = Learner(THRESHOLDS, carry=carry)
    for window in windows:
        learner.observe(window)
        learner.end_window()
    return learner


@given(any_windows, st.booleans())
def test_learned_picks_what_replaying_each_threshold_picks(windows, carry):
    weights = [0.8**age for age in reversed(range(len(windows)))]
    partitions = np.dot(weights, [len({read[1:3] for read in window}) for window in windows])
    learner = taught(windows, carry)
    for stream in "abc":
        sums = {}
        for step in range(-4, 5):
            costs = replayed(windows, 2 ** (step / 2), carry)
            own = np.dot(weights, [cost.get(stream, 0) for cost in costs])
            sums[step] = own + np.dot(weights, [sum(cost.values()) for cost in costs]) / partitions
        best = [step for step in sums if math.isclose(sums[step], min(sums.values()))]
        expected = 2 ** (min(best, key=abs) / 2)
        assert rule(learner, "learned", stream).threshold == pytest.approx(expected)


@given(any_windows, st.booleans())
def test_no_threshold_would_have_beaten_the_ones_from_hindsight(windows, carry):
    stream, learner = windows[-1][0].stream, taught(windows, carry)

    def costs(threshold):
        return [cost.get(stream, 0) for cost in replayed(windows, threshold, carry)]

    last = costs(rule(learner, "last-threshold", stream).threshold)[-1]
    assert last <= min(costs(step / 64)[-1] for step in [*range(200), 10**6])
    ever = sum(costs(rule(learner, "reactive-threshold", stream).threshold))
    assert ever <= min(sum(costs(threshold)) for threshold in (0, 0.125, 0.5, 1, 2, 8, 256))


@pytest.mark.parametrize(("carry", "marked"), [(False, ("big",)), (True, ("slow", "big"))])
def test_last_partition_marks_what_passed_its_cost(carry, marked):
    learner = Learner(["last-partition"], carry=carry)
    learner.observe(reads_of("pumps", "slow", [60]) + reads_of("pumps", "old", [200]))
    learner.end_window()
    learner.observe(reads_of("pumps", "slow", [60]) + reads_of("pumps", "big", [60, 60]))
    learner.end_window()
    assert rule(learner, "last-partition") == Rule(threshold=None, marked=marked)
    assert rule(learner, "last-partition", "other") == Rule(threshold=None)


def test_scoring_equals_scikit_learn():
    samples = samples_of(busy_window(0, noise=0.3))
    unseen = samples_of(busy_window(1, noise=0.3)).features
    features = np.vstack([samples.features, *[unseen] * 8])
    expected = fit(samples, seed=3).predict_proba(features)[:, 1]
    loaded = Classifier.model_validate(through_json(train(samples, seed=3)))
    assert len(np.unique(expected.round(3))) > 10
    np.testing.assert_allclose(loaded.score(features), expected, atol=1e-9)


def test_the_classifier_marks_hot_partitions_early_however_reads_are_batched(model):
    window = busy_window(1)
    whole, singly = Learner(carry=False), Learner(carry=False)
    whole.adopt(model)
    singly.adopt(model)
    marks = whole.observe(window)["classifier"]
    assert marks == {
        key: at for at, read in enumerate(window) for key in singly.observe([read])["classifier"]
    }
    assert set(rule(whole, "classifier").marked) == {f"1-{n}" for n in range(0, 90, 3)}
    for (_, partition), at in marks.items():
        assert sum(read.partition == partition for read in window[:at]) < 3
    assert (rule(whole, "classifier").threshold, rule(whole, "hybrid").threshold) == (None, 1)


@pytest.mark.parametrize(("probability", "marking"), [(0.5, 0), (0.6, 1), (0.8, 1), (0.9, 2)])
def test_hybrid_needs_more_confidence_than_the_classifier(model, probability, marking):
    learner = Learner(carry=False)
    flat = {**model["forests"][0], "votes": [0], "probabilities": [probability]}
    learner.adopt({**model, "forests": [flat]})
    learner.observe(reads_of("pumps", "p", [1]))
    marked = [name for name in ("classifier", "hybrid") if rule(learner, name).marked]
    assert marked == ["classifier", "hybrid"][:marking]


@pytest.mark.parametrize("carry", [False, True])
def test_a_learner_restored_at_any_point_goes_on_as_one_that_never_stopped(model, carry):
    steady, restarted = Learner(carry=carry), Learner(carry=carry)
    steady.adopt(model)
    restarted.adopt(model)
    for number in (1, 1, 2):
        window = [*busy_window(number, noise=0.2), Read(number + 1, "free", "p", 0, 5)]
        for part in window[:500], window[500:], None:
            restarted = Learner(carry=carry, state=through_json(restarted.state()))
            if part:
                assert restarted.observe(part) == steady.observe(part)
            else:
                assert (restarted.end_window().features == steady.end_window().features).all()
            assert restarted.lessons() == steady.lessons() != Lessons()


def test_state_and_lessons_stay_within_their_limits(model):
    learner = Learner(carry=True, limits=Limits(reads=300, partitions=40, streams=5, marked=3))
    learner.adopt(model)
    sizes = []
    for number in range(10, 22):
        window = [r._replace(stream=f"{number}-{r.partition[-1]}") for r in busy_window(number)]
        learner.observe(window)
        assert (learner.room, len(learner.state()["history"]["reads"])) == (0, 300)
        learner.end_window()
        sizes.append(len(json.dumps({**learner.state(), "model": None})))
    assert max(sizes[2:]) < 1.1 * sizes[1]
    streams = learner.lessons().streams.values()
    assert sum("learned" in lessons for lessons in streams) == 5
    assert max(len(lesson.marked) for lessons in streams for lesson in lessons.values()) == 3


def assert_falls_back(learner, why):
    for strategy in "classifier", "hybrid":
        assert why in learner.lessons().lesson(strategy, "pumps").fault
        assert rule(learner, strategy) == Rule(threshold=1)


@pytest.mark.parametrize(
    ("reads", "why"),
    [
        (reads_of("pumps", "p", [5] * 4), "3 repeated reads"),
        (reads_of("pumps", "p", [1] * 50), "no read was worth a copy"),
        (reads_of("pumps", "p", [500] * 50), "every read was worth a copy"),
        (reads_of("pumps", "p", [5] * 50), "too few partitions"),
    ],
)
def test_a_model_that_cannot_be_trained_gives_ski_rental_and_the_reason(model, reads, why):
    learner = Learner(carry=True)
    learner.adopt(model)
    learner.observe(busy_window(1))
    learner.adopt(train(samples_of(reads), seed=0))
    assert_falls_back(learner, why)
    assert_falls_back(Learner(carry=True, state=through_json(learner.state())), why)
    learner.adopt(model)
    assert rule(learner, "classifier").marked


@pytest.mark.parametrize(
    "damage",
    [
        lambda model: model["features"].reverse(),
        lambda model: model["forests"].clear(),
        lambda model: model["forests"][0]["left"].pop(),
        lambda model: model["forests"][0]["roots"].append(10**6),
        lambda model: model["forests"][0]["feature"].__setitem__(0, 99),
    ],
)
def test_a_damaged_model_gives_ski_rental_and_spares_the_other_strategies(model, damage):
    learner = taught([busy_window(0)], carry=True)
    learner.adopt(model)
    state = through_json(learner.state())
    damage(state["model"])
    restored = Learner(carry=True, state=state)
    restored.observe(busy_window(1))
    assert_falls_back(restored, "could not be loaded")
    assert rule(restored, "learned") == rule(learner, "learned") != Rule(threshold=1)


def test_damaged_totals_are_refused_when_loaded():
    state = taught([busy_window(0)], carry=True).state()
    state["thresholds"]["learned"]["streams"]["pumps"].pop()
    with pytest.raises(ValueError, match="other thresholds"):
        Learner(carry=True, state=state)


def test_without_scikit_learn_a_model_still_scores_and_training_says_what_to_install(model):
    script = """
import json, sys
sys.modules["sklearn"] = None
from narrows.algorithms.replication.history import Read
from narrows.algorithms.replication.learner import Learner
from narrows.algorithms.replication.training import train
model, reads = json.load(sys.stdin)
learner = Learner(carry=False)
learner.adopt(model)
print(len(learner.observe(map(Read._make, reads))["classifier"]), train(learner.end_window(), 0))
"""
    given = json.dumps([model, busy_window(1)])
    said = subprocess.check_output([sys.executable, "-c", script], input=given, text=True)
    assert said.startswith("30 ")
    assert "narrows[classifier]" in said
