"""Windows of reads, and the lessons that are published from them."""

from dataclasses import replace

import orjson
from hypothesis import given, settings
from hypothesis import strategies as st

from narrows.model.accesses import Accesses
from narrows.model.replication import Lesson, Lessons
from narrows_manager.replication import study as study_module
from narrows_manager.replication.lessons import MAX_LESSON_BYTES, MAX_MARKS, to_publish
from narrows_manager.replication.study import Study
from tests.manager.reads import hot_and_cold, read


def studied(records, study=None):
    study = study or Study(window_s=60)
    study.add(Accesses(journal="j", after=study.place.after, records=records))
    return study


def test_totals_carry_over_since_replicas_persist():
    # In no one window does the partition ship as much as its copy.
    study = studied([read(60 * window, "p", 400) for window in range(4)])
    assert study.windows == 3
    assert study.lessons().lesson("last-partition", "pumps").marked == ("p",)
    assert study.lessons().lesson("learned", "pumps").threshold < 0.4


def test_a_full_window_ends_early_and_loses_no_read(monkeypatch):
    monkeypatch.setattr(study_module, "LIMITS", replace(study_module.LIMITS, reads=10))
    study = studied([read(0, "p", 40) for _ in range(26)])
    assert study.windows == 2
    study.end_window()
    assert study.lessons().lesson("last-partition", "pumps").marked == ("p",)


def test_a_clock_that_is_set_back_holds_no_window_open():
    assert studied([read(10**6, "p", 1), read(0, "p", 1)]).windows == 1


def test_an_absurd_size_from_a_child_stops_nothing():
    study = studied([read(0, "p", 10**400, strategy="hybrid"), read(60, "p", 1)])
    assert Study.unpacked(60, study.packed()).lessons().lesson("learned", "pumps")


def test_only_streams_that_use_the_classifier_train_it():
    assert studied([*hot_and_cold(0, "learned"), read(60, "p", 1)]).samples is None
    mixed = [*hot_and_cold(0, "learned"), *hot_and_cold(0, "hybrid", "fans"), read(60, "p", 1)]
    assert len(set(studied(mixed).samples.partitions)) == 24


def test_the_latest_marks_come_first():
    study = studied([*(read(0, number, 2000) for number in range(100)), read(60, "p", 1)])
    marked = study.lessons().lesson("last-partition", "pumps").marked
    assert marked == tuple(str(99 - number) for number in range(MAX_MARKS))


reads = st.builds(
    read, st.integers(0, 300), st.integers(0, 3), st.integers(0, 1500), st.sampled_from("ab")
)


@settings(deadline=None, max_examples=40)
@given(st.lists(reads, max_size=30), st.integers(0, 30))
def test_a_restart_at_any_read_changes_nothing(records, at):
    records.sort(key=lambda record: record.time)
    restarted = Study.unpacked(60, studied(records[:at]).packed())
    assert studied(records[at:], restarted).packed() == studied(records).packed()


def test_lessons_fit_the_bus_and_those_in_force_go_first():
    marks = Lesson(marked=tuple(f"{number:040}" for number in range(MAX_MARKS)))
    streams = {f"{n:ü>120}": {"last-partition": marks, "hybrid": marks} for n in range(1000)}
    first, *_, last = streams
    in_force = dict.fromkeys(streams, "learned") | {first: "hybrid"}
    lessons = to_publish([Lessons(streams=streams)], in_force)
    assert len(orjson.dumps(lessons.model_dump())) <= MAX_LESSON_BYTES
    assert list(lessons.streams[first]) == ["hybrid"]
    assert len(lessons.streams[last]) == 2
