"""Histories that are right, and the same with one thing wrong."""

import math

import pytest

from narrows_loadgen.faults.checker import check
from narrows_loadgen.faults.history import Answer, History, Injection, Query, Refusal, Row, Write
from narrows_loadgen.faults.layout import SERIES, STREAMS, TIERS, subtree

# The line's writer is acknowledged at 2, 4 and 6 s. Its last write has a late row and an overwrite.
WRITES = [[Row(10, 1, 2), Row(20, 3, 4)], [Row(10_030, 5, 6)], [Row(15, 7, 8), Row(20, 9, None)]]
AFTER_ONE = [[10, 1, 2], [20, 3, 4]]
AFTER_TWO = [*AFTER_ONE, [10_030, 5, 6]]
AFTER_ALL = [[10, 1, 2], [15, 7, 8], [20, 9, 4], [10_030, 5, 6]]


@pytest.fixture
def history():
    """Every other writer has one row, long after those, and every site has given all at the end."""
    made = History(injections=[Injection("kill", "line", "all", 0, 200)])
    for number, rows in enumerate(WRITES):
        made.writes.append(Write("line", SERIES, "w", rows, 2 * number + 1, 2 * number + 2))
    for site in TIERS:
        for stream in STREAMS:
            made.writes.append(Write(site, stream, "other", [Row(50_000, 0, 0)], 50, 51))
            lines = [[below, "other", 50_000, 0, 0] for below in subtree(site)]
            lines += of_line(AFTER_ALL) if stream == SERIES else []
            made.answers.append(Answer(Query(site, stream, "rows"), 100, 101, lines))
    return made


def of_line(lines):
    return [["line", "w", *line] for line in lines]


def kinds(history):
    return [finding.kind for finding in check(history)]


def judged(history, lines, shape="rows", at=(7, 8), missing=None, **options):
    options.setdefault("allow_partial", bool(missing))
    query = Query("cloud", SERIES, shape, **options)
    history.answers.append(Answer(query, *at, of_line(lines), missing or {}))
    return kinds(history)


@pytest.mark.parametrize(
    ("shape", "lines", "found"),
    [
        ("rows", AFTER_ALL, []),
        ("rows", [], ["lost"]),
        ("rows", AFTER_ALL[1:], ["lost"]),
        ("rows", [*AFTER_ALL, AFTER_ALL[0]], ["doubled"]),
        ("rows", [*AFTER_ALL, [20, 3, 4]], ["doubled"]),
        ("rows", [*AFTER_ALL, [11, 1, 2]], ["invented"]),
        ("rows", [[10, 1, 3], *AFTER_ALL[1:]], ["wrong"]),
        ("rows", [[10, 1, 2], [15, 7, 8], [20, 3, 4], [10_030, 5, 6]], ["wrong"]),
        ("rows", [[10, 1, 2], [15, 7, 8], [20, 9, None], [10_030, 5, 6]], ["wrong"]),
        ("field", [line[:2] for line in AFTER_ALL], []),
        ("field", [[line[0], line[2]] for line in AFTER_ALL], ["wrong"]),
        ("totals", [[0, 3, 17, 14], [10_000, 1, 5, 6]], []),
        ("totals", [[0, 3, 17, 14]], ["lost"]),
        ("totals", [[0, 2, 10, 6], [10_000, 1, 5, 6]], ["lost"]),
        ("totals", [[0, 4, 18, 16], [10_000, 1, 5, 6]], ["doubled"]),
        ("totals", [[0, 3, 11, 14], [10_000, 1, 5, 6]], ["wrong"]),
        ("latest", [[0, 10_030, 5, 6]], []),
        ("latest", [[0, 20, 9, 4]], ["lost"]),
        ("latest", [[0, 10_030, 5, 7]], ["wrong"]),
    ],
)
def test_a_whole_answer_has_exactly_what_was_acknowledged(history, shape, lines, found):
    assert judged(history, lines, shape) == found


@pytest.mark.parametrize(
    ("at", "lines", "found"),
    [
        ((5.5, 7), AFTER_TWO, []),
        ((5.5, 7), AFTER_ALL, []),
        ((5.5, 7), [*AFTER_TWO, [15, 7, 8]], ["wrong"]),
        ((5.5, 7), AFTER_ONE, ["lost"]),
        ((2.2, 2.8), AFTER_TWO, ["invented"]),
    ],
)
def test_a_write_under_way_is_there_whole_or_not_at_all(history, at, lines, found):
    assert judged(history, lines, at=at) == found


@pytest.mark.parametrize(("rows", "found"), [(2, []), (1, ["lost"]), (3, ["invented"])])
def test_a_window_has_its_start_and_not_its_end(history, rows, found):
    assert judged(history, AFTER_ALL[:rows], window_ms=(10, 20)) == found


@pytest.mark.parametrize(
    ("missing", "lines", "found"),
    [
        ({"line": None}, [], []),
        ({"line": None}, AFTER_ONE, []),
        ({"plant": None}, AFTER_ONE, ["lost"]),
        ({"line": None}, AFTER_ONE * 2, ["doubled"]),
        ({"line": None}, [[10, 1, 3]], ["wrong"]),
        ({"line": None}, [[11, 1, 2]], ["invented"]),
        ({"line": 21}, AFTER_ONE, []),
        ({"line": 10_031}, AFTER_ONE, ["lost"]),
    ],
)
def test_a_partial_answer_names_what_it_lacks_and_is_right_otherwise(
    history, missing, lines, found
):
    assert judged(history, AFTER_TWO, at=(4.2, 4.8)) == []
    assert judged(history, lines, missing=missing) == found


def test_an_answer_is_partial_only_if_that_was_allowed(history):
    assert judged(history, [], missing={"line": None}, allow_partial=False) == ["partial"]


def test_a_site_has_no_rows_from_above_it(history):
    history.answers[-1].lines.append(["cloud", "other", 50_000, 0, 0])
    assert kinds(history) == ["invented"]


@pytest.mark.parametrize(
    ("status", "detail", "at_s", "found"),
    [
        (503, "Try again.", 9, []),
        (500, "The partition f1.parquet cannot be read.", 9, []),
        (500, "The partition f1.parquet cannot be read.", 7, ["unclear-error"]),
        (500, "Internal error.", 9, ["unclear-error"]),
        (400, "There is no such stream.", 9, ["unclear-error"]),
    ],
)
def test_an_error_is_an_outage_or_names_the_damage(history, status, detail, at_s, found):
    history.injections.append(Injection("damage-data", "line", "flipped", 8, 10, "f1.parquet"))
    history.refusals.append(Refusal("cloud", at_s, status, detail))
    assert kinds(history) == found


@pytest.mark.parametrize(
    ("spoil", "gap"),
    [
        (lambda made: made.injections.clear(), "No fault"),
        (lambda made: made.answers.pop(), "line did not give all of events"),
        (lambda made: made.injections.extend(made.injections * 30), "only 2 whole answers"),
        (lambda made: setattr(made.injections[0], "ended_s", 9), "Only 0 queries"),
        (lambda made: setattr(made.writes[-1], "acknowledged_s", math.inf), "never acknowledged"),
    ],
)
def test_too_little_evidence_is_no_pass(history, spoil, gap):
    assert check(history) == []
    spoil(history)
    assert any(one.kind == "unproved" and gap in one.detail for one in check(history))
