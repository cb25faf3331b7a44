"""What becomes of a replica when its origin's history forks, against commits listed one by one."""

from hypothesis import given
from hypothesis import strategies as st

from narrows.model.coverage import History, Position, Ranges
from narrows_datastore.replication.replica import Replica, last_shared, reconciled
from narrows_datastore.replication.set_aside import REST_S, STRIKES, SetAside
from narrows_datastore.storage.partition import Contents

run_lengths = st.lists(st.integers(1, 4), max_size=6)


def commits(prefix, lengths):
    """The epoch of each commit."""
    return [f"{prefix}{run}" for run, length in enumerate(lengths) for _ in range(length)]


def history(epochs):
    firsts = (Position(epoch, epochs.index(epoch) + 1) for epoch in dict.fromkeys(epochs))
    return History(runs=tuple(firsts), seq=len(epochs))


@given(old=run_lengths.filter(bool), new=run_lengths, data=st.data())
def test_exactly_the_commits_past_the_fork_are_archived_and_a_return_undoes_it(old, new, data):
    before = commits("old", old)
    fork = data.draw(st.integers(0, len(before)))
    after = history(before[:fork] + commits("new", new))
    held = data.draw(st.sets(st.integers(1, len(before)), min_size=1))
    ranges, before = Ranges((seq, seq) for seq in held), history(before)
    replica = Replica.model_construct(
        contents=Contents.model_construct(),
        ranges=ranges,
        runs=before.runs_of(ranges),
        copied=before.position_of(max(held)),
        position=before.position,
    )

    outcome = reconciled(replica, after, "archived", last_shared([replica], after))
    if max(held) > fork:
        assert outcome.ranges == Ranges((seq, seq) for seq in held if seq > fork)
        assert (outcome.state, outcome.lost_after) == ("archived", fork)
        assert reconciled(outcome, after, "archived", 0) is outcome
        assert reconciled(outcome, before, "archived", 0).state == "live"

        back = data.draw(st.sets(st.integers(1, before.seq)))
        regained = before.by_epoch(Ranges((seq, seq) for seq in back)) | {"other": ranges}
        rest = reconciled(replica, after.model_copy(update={"regained": regained}), "archived", 0)
        left = Ranges((seq, seq) for seq in held - back if seq > fork)
        assert (rest.ranges if rest else ()) == left
    else:
        assert (outcome.state, outcome.ranges) == ("live", ranges)
        assert after.has_passed(outcome.position)


def test_a_transfer_rests_after_its_strikes_and_is_forgiven_once_it_arrives():
    told, now = [], [0]
    aside, origin, ranges = SetAside(told.append, lambda: now[0]), ("plant", "m"), Ranges([(1, 2)])
    for _ in range(STRIKES):
        assert not aside.declined(origin)
        aside.failed(origin, ranges, "Wrong checksum.")
    assert (aside.declined(origin), aside.declined(("plant", "other"))) == (ranges, ())
    assert told[-1].endswith("Wrong checksum.")
    now[0] += REST_S
    assert not aside.declined(origin)
    aside.failed(origin, ranges, "Again.")
    assert aside.declined(origin) == ranges
    aside.arrived(origin, Ranges([(2, 9)]))
    assert (aside.entries(), told[-1]) == ([], None)
