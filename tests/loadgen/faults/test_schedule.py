from itertools import combinations

import pytest

from narrows_loadgen.faults.schedule import KINDS, plan


def faults_of(episodes):
    return [fault for episode in episodes for fault in episode]


def overlap(one, other):
    return one.begin_s < other.end_s and other.begin_s < one.end_s


def test_the_seed_alone_fixes_the_schedule():
    assert plan(1, 50, list(KINDS)) == plan(1, 50, list(KINDS)[::-1]) != plan(2, 50, KINDS)


@pytest.mark.parametrize("seed", range(5))
def test_the_shortest_schedule_that_can_has_every_kind(seed):
    assert sorted(fault.kind for fault in faults_of(plan(seed, len(KINDS), KINDS))) == sorted(KINDS)


@pytest.mark.parametrize("kind", KINDS)
def test_one_kind_alone_fills_a_schedule(kind):
    assert [fault.kind for fault in faults_of(plan(0, 25, [kind]))] == [kind] * 25


def test_faults_overlap_unless_they_need_the_same_part_of_a_site():
    pairs = [pair for episode in plan(0, 500, KINDS) for pair in combinations(episode, 2)]
    together = [(a, b) for a, b in pairs if a.site == b.site and overlap(a, b)]
    assert {"kill", "full-disk"} in [{a.kind, b.kind} for a, b in together]
    assert not any(set(KINDS[a.kind].takes) & set(KINDS[b.kind].takes) for a, b in together)
