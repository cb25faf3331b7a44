import pyarrow as pa
from prometheus_client import Counter

from narrows.algorithms.topk.node import RankedList
from narrows.model.topk import Opening
from narrows_datastore.ranking.held import HeldLists

RANKED = RankedList(pa.table({"k0": range(100), "s0": range(100)}), Opening(k=1, hold_s=60), 10**4)


class Lists(HeldLists):
    def __init__(self, room):
        self.now = 0
        outcomes = Counter("lists", "", ["outcome"], registry=None)
        super().__init__(room * RANKED.size, outcomes, lambda: self.now)

    def at(self, now):
        self.now = now
        self.release_expired()
        return self


def test_a_list_is_released_once_nobody_has_asked_for_its_time():
    lists = Lists(2)
    asked, forgotten = lists.hold(RANKED), lists.hold(RANKED)
    assert lists.at(59).get(asked) is RANKED
    assert (lists.at(60).get(forgotten), lists.size) == (None, RANKED.size)
    assert (lists.at(119).get(asked), lists.size) == (None, 0)


def test_only_a_list_that_has_had_its_rounds_gives_way():
    lists = Lists(3)
    waiting, older, newer = (lists.hold(RANKED) for _ in range(3))
    assert not lists.at(10).make_room(RANKED.size)
    lists.get(older), lists.get(newer)
    assert not lists.at(11).make_room(RANKED.size)
    assert not lists.at(20).make_room(3 * RANKED.size)
    assert lists.make_room(RANKED.size)
    assert [lists.get(token) for token in (waiting, older, newer)] == [RANKED, None, RANKED]
