"""Through a real site: however a file is imported again, each row is stored once."""

import gzip
from contextlib import closing

import pytest

from narrows.client import Client
from narrows.formats.rows import text
from narrows.importer import Import, ImportOptions
from narrows.importer.site import Site
from narrows.model.errors import Conflict, TooLarge, Unavailable

START = 1_710_288_000


def log(values, start=0):
    return "time,v\n" + "".join(f"{START + start + at},{v}\n" for at, v in enumerate(values))


class Flaky(Client):
    """Passes each write to `meddle`, with a function that makes it."""

    def __init__(self, url, meddle):
        super().__init__(url)
        self.meddle = meddle
        self.writes = 0

    def _request(self, method, path, **options):
        def send():
            return Client._request(self, method, path, **options)

        if method != "POST":
            return send()
        self.writes += 1
        return self.meddle(self.writes, send)


def load_through(meddle, stream, path, waits=None):
    with Flaky(stream.site.url, meddle) as client:
        site = Site(client, sleep=(waits if waits is not None else []).append)
        with closing(Import(path, ImportOptions(stream=stream.name), site)) as file:
            file.check()
            file.send()


def test_a_second_run_adds_nothing_and_repeated_rows_all_count(stream, save):
    path = save("time,v\n" + f"{START},1\n" * 3)
    stream.load(path)
    assert "Nothing new" in stream.load(path)
    assert "Imported 2 rows" in stream.load(save("time,v\n" + f"{START},1\n" * 5))
    assert stream.values() == [1] * 5


@pytest.mark.parametrize(
    ("name", "line"),
    [("a.csv", "{0},{1}\n"), ("a.ndjson", '{{"time":{0},"v":{1}}}\n'), ("a.lp", "m v={1} {0}\n")],
)
def test_a_grown_file_adds_its_new_rows_even_as_integers_become_floats(stream, save, name, line):
    content = "time,v\n" if name == "a.csv" else ""
    values = [1, 10**15, 3, 4.5, 5]
    for start, end in [(0, 1), (1, 3), (3, 5)]:
        content += "".join(line.format(START + at, values[at]) for at in range(start, end))
        assert f"Imported {end - start} row" in stream.load(save(content, name))
    assert stream.values() == sorted(values)


def test_a_file_is_recognised_after_moving_and_saving_again(stream, save):
    stream.load(save(log([1, 2, 3])))
    resaved = log([1, 2, 3, 4]).replace(",", ";").replace("\n", "\r\n")
    assert "another path" in stream.load(save(gzip.compress(resaved.encode()), "old/log.1.csv.gz"))
    assert "shorter copy" in stream.attempt(save(log([1, 2, 3]))).output
    assert stream.values() == [1, 2, 3, 4]


def test_files_that_share_a_name_and_first_rows_are_different_files(stream, save):
    files = {"a": [1, 2, 3, 4], "b": [1, 2, 5, 6], "c": [1, 2, 7]}
    for extra in ([], [], [9]):
        stream.load(
            *(save(log(values + extra), f"{name}/log.csv") for name, values in files.items())
        )
        assert stream.values() == sorted(v for values in files.values() for v in values + extra)


def test_equal_files_with_different_tags_both_count(stream, save):
    stream.load(save(log([1]), "a.csv"), save(log([1]), "b.csv"), "--tag-file", "pump")
    assert stream.select("pump, v") == [["a", 1], ["b", 1]]


def test_a_rotated_log_is_a_new_file(stream, save):
    stream.load(save(log([1, 2, 3])))
    stream.load(save(log([4, 5], start=2)))
    assert "Nothing new" in stream.load(save(log([1, 2, 3]), "log.1.csv"))
    assert stream.values() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("edited", [[9, 2, 3], [1, 9, 3], [1, 2, 9], [1, 2], [1, 9, 3, 4]], ids=str)
def test_an_edited_file_is_refused_until_the_user_decides(stream, save, edited):
    stream.load(save(log([1, 2, 3])))
    result = stream.attempt(save(log(edited)))
    assert result.exit_code == 1
    assert "has changed" in result.output
    assert stream.values() == [1, 2, 3]
    for flags in (["--as-new"], ["--as-new"], []):
        stream.load(save(log(edited)), *flags)
        assert stream.values() == sorted([1, 2, 3, *edited])


def test_under_the_series_identity_an_edit_overwrites(stream, save):
    stream.load(save(log([1, 2, 3])), "--identity", "series")
    for values in ([1, 9, 3], [1, 2, 3], [8, 2, 3], [1, 2, 3]):
        assert "written again" in stream.load(save(log(values)))
        assert stream.values() == sorted(values)


def test_other_flags_for_rows_already_stored_are_pointed_out(stream, save):
    path = save("time,v\n2024-01-01,1\n")
    stream.load(path)
    assert "other times" in stream.load(path, "--timezone", "+02:00")
    assert stream.values() == [1]


@pytest.mark.parametrize(
    ("name", "header", "line"),
    [
        ("a.csv", "time,s,v\n", '{0},"é",{1:.2f}\n'),
        ("a.ndjson", "", '{{"time":{0},"v":{1}}}\n'),
        ("a.lp", "", "m v={1} {0}\n"),
    ],
)
def test_a_last_line_cut_anywhere_waits_until_it_is_whole(stream, save, name, header, line):
    values = [at + 10.25 for at in range(12)]
    *lines, last = (line.format(START + at, v).encode() for at, v in enumerate(values))
    for size in range(len(last) + 1):
        stream.load(save(b"".join([header.encode(), *lines, last[:size]]), name))
    assert stream.values() == values


def test_a_cut_that_cannot_be_seen_is_reported_once_it_shows(stream, save):
    assert "taken as whole" in stream.load(save(log([1, 2]).rstrip()))
    assert "half written" in stream.load(save(log([1, 25, 3])))
    assert "Nothing new" in stream.load(save(log([1, 25, 3])))
    assert stream.values() == [1, 2, 3, 25]


def test_the_last_line_can_always_be_held(stream, save):
    stream.load(save(log([1, 2]).rstrip()), "--last-line", "hold")
    stream.load(save(log([1, 25])), "--last-line", "hold")
    assert stream.values() == [1, 25]


def test_a_fault_on_the_last_line_writes_nothing(stream, save, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 64)
    result = stream.attempt(save(log([1.5] * 50 + ["1e999"])))
    assert "Line 52" in result.output
    assert not stream.exists()


def test_the_types_that_the_stream_has_decide(stream, save):
    stream.load(save("time,v\n2024-01-01,A1\n"))
    stream.load(save("time,v\n2024-01-02,1.50\n"))
    assert stream.values() == ["1.50", "A1"]


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("fatal_write", [1, 2, 4])
def test_an_import_killed_at_any_write_is_continued(stream, save, monkeypatch, fatal_write, stored):
    def die(write, send):
        if write != fatal_write:
            return send()
        if stored:
            send()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(text, "BLOCK_BYTES", 100)
        load_through(die, stream, save(log(range(40))))
    stream.load(save(log(range(50))))
    assert stream.values() == list(range(50))


def test_overload_lost_answers_and_a_small_body_limit_are_ridden_out(stream, save):
    def meddle(write, send):
        if write == 1:
            raise Unavailable("busy", retry_after_s=7)
        if write == 3:
            raise TooLarge("too large")
        answer = send()
        if write == 4:
            raise Unavailable("the answer was lost")
        return answer

    waits = []
    load_through(meddle, stream, save(log(range(9))), waits)
    assert stream.values() == list(range(9))
    assert waits[0] == 7


@pytest.mark.parametrize("at_write", [1, 2])
def test_two_imports_at_once_store_each_row_once(stream, save, at_write):
    path = save(log(range(5)))

    def overtake(write, send):
        if write == at_write:
            with path.open("a") as file:
                file.write(f"{START + 5},5\n")
            stream.load(path)
        return send()

    with pytest.raises(Conflict, match="Another import"):
        load_through(overtake, stream, path)
    assert stream.values() == list(range(6))


@pytest.mark.parametrize("flag", [("--null", "2"), ("--drop", "w"), ("--rename", "w=x")])
def test_a_new_flag_is_said_to_leave_stored_rows_alone(stream, save, flag):
    path = save("time,v,w\n2024-01-01,1,1\n2024-01-02,2,2\n")
    stream.load(path, "--null", "7")
    assert "Warning" not in stream.load(path, "--null", "7")
    assert f"Warning: The new {flag[0]} has no effect" in stream.load(path, "--null", "7", *flag)
    assert stream.select("v, w") == [[1, 1], [2, 2]]
