"""How a run times its epochs, against a simulated row of tasks."""

import math
from collections import deque
from types import SimpleNamespace

import pytest

from narrows.model.shedding import Drops
from narrows_analytics.tempo import Tempo


@pytest.mark.parametrize("tasks", [2, 4, 6])
def test_one_large_batch_does_not_breed_larger_ones(tasks):
    """Each task is busy for 0.8 of the time. The first batch holds ten seconds of rows."""
    tempo, free_at, under_way = Tempo(tasks, math.inf, 0), [0.0] * tasks, deque()
    now, read_at = 10.0, 0.0
    while now < 3000:
        while under_way and under_way[0][2] <= now:
            size, sent_at, ended_at = under_way.popleft()
            busy = [SimpleNamespace(task=task, busy_s=0.8e-3 * size) for task in range(tasks)]
            tempo.note_commit(size, ended_at - sent_at, busy)
        sizes = [size for size, _, _ in under_way]
        if tempo.has_room(sizes) and (now >= tempo.next_at(sizes) or not under_way):
            size, read_at, ended_at = round(1000 * (now - read_at)), now, now
            for task, at in enumerate(free_at):
                ended_at = free_at[task] = max(ended_at, at) + 0.8e-3 * size
            under_way.append((size, now, ended_at))
            tempo.note_page(None, now, more=False)
        now += 0.05
    assert ended_at - read_at < 0.15 * tasks


def test_large_pages_have_few_slots():
    assert Tempo(8, 5, 0).has_room([1000] * 8)
    assert not Tempo(8, 5, 0).has_room([5 * 2**20] * 4)


def test_a_backlog_is_as_old_as_the_last_complete_read():
    tempo, found = Tempo(3, 5, 0), []
    for now, waited_until, more in [
        (1, 0.9, False),
        (2, None, True),
        (7, None, False),
        (7.5, None, False),
    ]:
        tempo.note_page(waited_until, now, more=more)
        found.append(tempo.pace(None)[1:3])
    assert found == [(0.9, 1), (1, 0), (1, 1.25), (7, 0.5)]


@pytest.mark.parametrize(("transit_s", "keep"), [(2.4, 0.8), (2.75, 0.4), (9, 0.2)])
def test_the_shares_for_catching_up_hold_as_far_as_rows_queue(transit_s, keep):
    tempo, drops = Tempo(3, 5, 0), Drops(run="", keep={"a/0": 0.8}, catching_up={"a/0": 0.2})
    busy = [SimpleNamespace(task=task, busy_s=s) for task, s in [("a", 1), ("a", 0.5), ("b", 1)]]
    tempo.note_commit(1, transit_s, busy)
    assert tempo.pace(drops).keep == {"a/0": pytest.approx(keep)}
