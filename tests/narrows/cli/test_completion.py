import re
from dataclasses import replace
from pathlib import Path

import duckdb
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document

from narrows.cli.completion import SqlCompleter, Table
from narrows.cli.site_names import dialect
from narrows.cli.statements import split

PUMPS = Table("Pumps", "stream", dict.fromkeys(["flow", 'Flow "in"', "from", "f\x9b2J"], "DOUBLE"))
HALLS = Table("hall plan", "table", {"floor": "BIGINT"})


@pytest.fixture(scope="module")
def names():
    return replace(dialect(), tables={"pumps": PUMPS, "hall plan": HALLS})


def offers(names, typed):
    """`|` is the cursor."""
    document = Document(typed.replace("|", ""), typed.index("|"))
    event = CompleteEvent(completion_requested=True)
    return [one.text for one in SqlCompleter(lambda: names).get_completions(document, event)]


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("sel|", ["select"]),
        ("SELECT 1; SEL|", ["SELECT"]),
        ("SELECT * FROM |", ["Pumps", '"hall plan"']),
        ('FROM pumps JOIN "hall p|', ['"hall plan"']),
        ("SELECT flo| FROM pumps", ["flow", '"Flow ""in"""', "floor("]),
        ("SELECT floo|", ["floor", "floor("]),
        ("SELECT p.| FROM pumps AS p", ["flow", '"Flow ""in"""', '"from"']),
        ('SELECT h.f| FROM pumps p, "hall plan" h', ["floor"]),
        ("SELECT time_w|", ["time_weight("]),
        ("SELECT 'flo|", []),
        ("SELECT 1 -- flo|", []),
    ],
)
def test_offers(names, typed, expected):
    assert offers(names, typed) == expected


def test_every_function_of_the_page_on_sensors_is_offered(names):
    page = (Path(__file__).parents[3] / "docs" / "sensors.md").read_text()
    called = set(re.findall(r"\b([a-z_]+)\(", page))
    assert "time_weight" in called
    assert called <= set(names.functions)


def test_a_column_named_as_any_keyword_can_be_selected_as_offered(names):
    db = duckdb.connect()
    words = [
        word for (word,) in db.execute("SELECT keyword_name FROM duckdb_keywords()").fetchall()
    ]
    for word in words:
        table = Table("t", "table", {word: "BIGINT"})
        text = offers(replace(names, tables={"t": table}), "SELECT t.| FROM t")[0]
        assert db.execute(f'SELECT {text} FROM (SELECT 7 AS "{word}")').fetchall() == [(7,)]


VALUES = ["1", "';'", "'a'';'", r"E'\';'", "$$;'$$", "$a$;$$;$a$", '1 AS ";"""', "1 AS a$$"]
GAPS = [" ", "\n", "-- ';\n", "/* ; /* ' */ ; */"]


@given(st.lists(st.tuples(*map(st.sampled_from, (GAPS, VALUES, GAPS, [";", "; ;"]))), max_size=4))
def test_statements_end_where_duckdb_says(parts):
    script = "".join(f"SELECT{gap}{value}{other}{end}" for gap, value, other, end in parts)
    assert [duckdb.sql(one.sql).fetchall() for one in split(script)] == [
        duckdb.sql(one.query).fetchall() for one in duckdb.extract_statements(script)
    ]


@pytest.mark.parametrize("typed", ["SELECT ';", 'SELECT ";', "SELECT /* ;", "SELECT $$;", "1 -- ;"])
def test_a_semicolon_in_quotes_or_a_comment_ends_nothing(typed):
    assert [one.is_ended for one in split(typed)] == [False]
