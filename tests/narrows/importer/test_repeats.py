"""Rows that would be merged, skipped or doubled are pointed out."""

import random
import re

import pytest

from narrows.formats.rows import text
from narrows.importer import repeats
from narrows.importer.site import Site
from narrows.model.errors import Unavailable

START = 1_710_288_000
PUMPS = "time,pump,v\n2024-01-01,a,1\n2024-01-01,b,2\n"


def minutes(*numbers, pump=None):
    head, tail = (",pump", f",{pump}") if pump else ("", "")
    return f"time,v{head}\n" + "".join(f"{START + 60 * n},{n}{tail}\n" for n in numbers)


def repeated(output):
    return sum(int(n.replace(",", "")) for n in re.findall(r"([\d,]+) rows? repeat", output))


def test_rows_that_a_series_merges_are_counted(stream, save, preview):
    output = stream.load(save(PUMPS), "--identity", "series")
    for said in ["Warning: 1 row repeats", "first on line 3", "--tag-column"]:
        assert said in output
    assert stream.values() == [2]
    assert repeated(stream.load(save(PUMPS.replace("2024", "2025"), "next.csv"))) == 1
    assert "Warning" not in preview(save(PUMPS)).output
    apart = preview(save(PUMPS), "--identity", "series", "--tag-column", "pump")
    assert "Warning" not in apart.output


def test_the_count_is_what_the_site_merges(stream, save, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 300)
    monkeypatch.setattr(repeats, "RUN_ROWS", 50)
    tags = ["", ",a=x", ",b=x", ",a=xy", ",a=yx", ",a=x,b=é", ",b=é,a=x", ",a=é,b=x"]
    pick = random.Random(1).choice
    times = [START * 10**9 + n for n in (0, 1, 2, 999, *range(1000, 20_000, 1000))]
    lines = "".join(f"m{pick(tags)} v=1 {pick(times)}\n" for _ in range(300))
    output = stream.load(save(lines, "a.lp"))
    assert 0 < repeated(output) == 300 - len(stream.values())
    assert "--identity append" in output
    assert "further apart" not in output


def test_an_empty_tag_is_counted_as_the_site_treats_it(stream, save):
    rows = "".join(f'{{"time":{START},"v":1,"p":{p}}}\n' for p in ('""', "null", '"a"'))
    output = stream.load(save(rows, "a.ndjson"), "--identity", "series", "--tag-column", "p")
    assert repeated(output) == 3 - len(stream.values())


def test_measurements_do_not_repeat_each_other(save, preview):
    assert repeated(preview(save(f"a v=1 {START}\nb v=1 {START}\n", "a.lp")).output) == 0


def test_the_repeats_in_public_line_protocol(public_data, preview):
    assert repeated(preview(public_data / "line-protocol" / "metrics.lp").output) == 453


def test_a_file_beyond_the_window_is_said_to_be(save, preview, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 64)
    monkeypatch.setattr(repeats, "RUN_ROWS", 5)
    output = preview(save(minutes(*range(200), 0, 161)), "--identity", "series").output
    assert repeated(output) == 1
    assert "up to 40 apart" in output


@pytest.mark.parametrize("second", [range(5), range(3)], ids=str)
def test_files_named_together_are_not_taken_for_one(stream, save, second):
    files = save(minutes(0, 1, 2), "p1.csv"), save(minutes(*second), "p2.csv")
    for _ in range(2):
        result = stream.attempt(*files)
        assert result.exit_code == 1
        assert "p1.csv', which is named too" in result.output
        assert stream.values() == [0, 1, 2]
    for flags in (["--as-new"], []):
        stream.load(*files, *flags)
        assert stream.values() == sorted([0, 1, 2, *second])


def test_a_log_may_be_named_twice_and_with_its_rotated_self(stream, save):
    stream.load(save(minutes(0, 1)), save(minutes(0, 1)))
    output = stream.load(save(minutes(3, 4)), save(minutes(0, 1, 2), "log.1.csv"))
    assert "Warning" not in output
    assert stream.values() == [0, 1, 2, 3, 4]


def test_an_overlapping_export_is_warned_of(stream, save):
    assert "Warning" not in stream.load(save(minutes(0, 1, 2), "roll.csv"))
    output = stream.load(save(minutes(1, 2, 3), "roll (1).csv"))
    assert f"Warning: '{stream.name}' already has 2 rows" in output
    assert "--identity series" in output
    assert "already has 1 row with" in stream.load(save(minutes(0, 1, 2, 3), "roll.csv"))
    assert "Warning" not in stream.load(save(minutes(0, 1, 2, 3, 4), "roll.csv"))


def test_only_rows_with_the_same_tags_overlap(stream, save):
    def load(name, content, *flags):
        return stream.load(save(content, name), *flags)

    load("a.csv", minutes(0, 1, 2, pump="it's"), "--tag-column", "pump")
    for output in [
        load("b.csv", minutes(0, 1, 2, pump="b")),
        load("c.csv", minutes(0, 1, 2)),
        load("d.csv", minutes(0, 1, 2), "--tag", "hall=A"),
    ]:
        assert "already has" not in output
        assert "did not say" not in output
    assert "already has 2 rows" in load("e.csv", minutes(1, 2, pump="it's"))
    assert "already has 1 row " in load("f.csv", minutes(2, 3), "--tag", "hall=A")


def test_a_series_notes_what_another_file_overwrites(stream, save):
    files = save(minutes(0, 1, 2), "a.csv"), save(minutes(1, 2, 3), "b.csv")
    output = stream.load(*files, "--identity", "series")
    assert "already has 2 rows" in output
    assert "Warning" not in output
    assert stream.values() == [0, 1, 2, 3]


def test_a_failed_count_does_not_fail_the_import(stream, save, monkeypatch):
    def fail(*_):
        raise Unavailable("busy")

    stream.load(save(minutes(0, 1), "a.csv"))
    monkeypatch.setattr(Site, "count_own_rows", fail)
    assert "did not say" in stream.load(save(minutes(1, 2), "b.csv"))
    assert stream.values() == [0, 1, 1, 2]
