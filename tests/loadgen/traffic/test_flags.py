import pytest

from narrows_loadgen.traffic import run
from narrows_loadgen.traffic.plan import Target
from tests.loadgen.traffic.driving import loadgen

A, B, CLOUD = (f"http://127.0.0.1:{port}" for port in (1, 2, 3))


@pytest.fixture(autouse=True)
def plans(monkeypatch):
    """What would have been run. No test here calls a site."""
    seen = []

    def record(plan, say):
        seen.append(plan)
        return {"failure": None}

    monkeypatch.setattr(run, "run", record)
    return seen


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Give --url"),
        (["--query-url", A, "--rows", 5], "need a --url"),
        (["--url", A, "--duration", 0], "does nothing"),
        (["--url", A, "--duration", "1.5h"], "not a span"),
        (["--url", A, "--start", "noon"], "not a time"),
        (["--url", A, "--start", "1969-01-01"], "The year"),
        (["--url", A, "--query-rate", "nan"], "query-rate"),
        (["--url", A, "--token", "a", "--token", "b"], "2 tokens for 1"),
        (["--url", A, "--token", "a\r\nx: y"], "one line"),
        (["--url", A, "--token", "@"], "Cannot read"),
        (["--url", A, "--stream", " "], "is empty"),
        (["--url", A, "--stream", "__narrows_0"], "reserved"),
        (["--url", "http://me:secret@127.0.0.1"], "--token"),
        *(
            (["--url", url], "not a base URL")
            for url in ["", "ftp://127.0.0.1", f"{A}x", f"{A}99999", f"{A}/?a=b", "http://a b"]
        ),
    ],
)
def test_a_wrong_flag_is_named(plans, flags, message):
    result = loadgen("factory", *flags)
    assert (result.exit_code, plans) == (2, [])
    assert message in result.stderr
    assert "me:secret" not in result.stderr


@pytest.mark.parametrize(
    ("flags", "env", "tokens"),
    [
        (["--token", "t", "--query-url", CLOUD], {}, ["t", "t", "t"]),
        (["--token", "a", "--token", "b", "--query-url", B], {}, ["a", "b", "b"]),
        (["--query-url", CLOUD], {"NARROWS_TOKEN": "a b"}, ["a", "b", None]),
        (["--query-url", A, "--query-token", "@file"], {}, [None, None, "kept"]),
        (["--query-url", CLOUD], {"NARROWS_TOKEN_FILE": "file"}, ["kept"] * 3),
    ],
)
def test_each_site_gets_only_its_own_token(plans, tmp_path, monkeypatch, flags, env, tokens):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").write_text("kept\n")
    assert loadgen("flows", "--url", A, "--url", f"{B}/", "--json", *flags, env=env).exit_code == 0
    (plan,) = plans
    assert plan.writes == [Target(A, tokens[0]), Target(B, tokens[1])]
    assert plan.reads.token == tokens[2]


def test_print_sql_calls_no_site(plans):
    result = loadgen("flows", "--print-sql", "--url", A, "--start", "2025-01-01T01:00+01:00")
    assert plans == []
    assert result.stdout.count("AND '2025-01-01T00:00:00+00:00'") == result.stdout.count(";") == 6
