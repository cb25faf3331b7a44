import gzip
import os
import pty
import subprocess
import sys

import pytest


def test_the_preview_says_what_was_decided_and_what_looks_wrong(save, preview):
    content = "Hall A\nDate;Time;v\n;;kW\n13/01/2024;10:00;1,5\n12/01/2024;10:00;-200\n"
    result = preview(save(gzip.compress(content.encode()), "pump.csv.gz"))
    assert result.exit_code == 0
    for said in [
        "semicolons",
        "line 1 above the header",
        "line 3 as units",
        "'Date' and 'Time'",
        "day first",
        "UTC",
        "decimal comma",
        "--null -200",
        "steps back once",
        "2 rows into 'pump'",
        "2024-01-13T10:00:00Z",
        "1.5, -200.0",
    ]:
        assert said in result.output


def test_ordinary_values_and_a_new_series_raise_no_warning(save, preview):
    path = save("time,id,v\n2024-01-02,a,-200\n2024-01-03,a,-205\n2024-01-01,b,3\n")
    assert "Warning" not in preview(path, "--tag-column", "id").output


def test_numbers_written_as_json_strings_are_pointed_out(save, preview):
    assert "--number 'v'" in preview(save('{"time":"2024-01-01","v":"1.5"}', "a.json")).output


def test_a_point_that_nothing_proves_decimal_is_pointed_out(save, preview):
    assert "--decimal" in preview(save("time\tv\n2024-01-01\t1.234\n")).output
    assert "--decimal" not in preview(save("time\tv\tw\n2024-01-01\t1.234\t0.5\n")).output


def test_a_mark_borrowed_from_another_column_and_units_in_values_are_pointed_out(save, preview):
    output = preview(save("time;a;b;c\n2024-01-01;1,510;2,6;4,7 kWh\n")).output
    assert "'1,510' on line 2, in 'a', are read with a decimal comma" in output
    assert "the unit in '4,7 kWh'" in output


def test_users_text_stays_text(save, preview):
    path = save("time,[bold]s\n2024-01-01,\x1b[2J[red]x\n", "[b]\x1b[2J.csv")
    output = preview(path, "--stream", "s").output
    assert "\x1b" not in output
    assert "[bold]s" in output
    assert r"'\x1b[2J[red]x'" in output


def test_a_refused_file_does_not_stop_the_others(save, preview, tmp_path):
    result = preview(tmp_path / "absent.csv", tmp_path, save("time,v\n2024-01-01,1\n"))
    assert result.exit_code == 1
    for said in ["No such file", "not a regular file", "Would import 1 row", "2 of 3 files"]:
        assert said in result.output


@pytest.mark.parametrize(
    "flags",
    [("--tag", "hall"), ("--encoding", "zlib"), ("--separator", ";;"), ("--skip-line", "0")],
)
def test_a_bad_flag_is_a_usage_error(save, preview, flags):
    assert preview(save("time\n2024-01-01\n"), *flags).exit_code == 2


def test_a_terminal_shows_a_progress_bar(save):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "narrows", "import", "--dry-run", save("time\n2024-01-01\n")]
    try:
        done = subprocess.run(
            command,
            stdout=subprocess.PIPE,
            stderr=theirs,
            env=os.environ | {"TERM": "xterm"},
            check=True,
        )
        assert b"Reading" in os.read(ours, 1 << 16)
    finally:
        os.close(ours)
        os.close(theirs)
    assert b"Would import 1 row" in done.stdout
    assert b"\x1b" not in done.stdout


def test_the_sample_includes_a_last_line_without_a_line_end(save, preview):
    assert "  11, 22\n" in preview(save("time,v\n2024-01-01,11\n2024-01-02,22")).output


@pytest.mark.parametrize("times", [(1700000000000, 1700000001), (1700000000, 1700000001000)])
def test_the_row_that_changes_the_unit_is_blamed(save, preview, times):
    output = preview(save("time,v\n{},1\n{},2\n".format(*times))).output
    assert "Line 3" in output
    assert f"another unit than '{times[0]}' on line 2" in output
