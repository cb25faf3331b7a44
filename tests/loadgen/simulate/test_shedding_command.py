import json

import pytest
from click.testing import CliRunner

from narrows.cli import main

GRAPH = """{"tasks": {"a": {"capacity": 20, "input": 100, "selectivity": 1}, "b": {"input": 100},
"c": {"capacity": 120}}, "edges": [["a", "c", 1], ["b", "c", 1]]}"""


@pytest.fixture
def run(tmp_path):
    def run(content, *flags):
        (path := tmp_path / "graph.json").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        arguments = ["simulate", "shedding", "--graph", str(path), *flags]
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    return run


@pytest.mark.parametrize(
    ("policy", "drops", "output"),
    [
        ("none", [0, 0, 0], 120),
        ("source", [80, 40, 0], 80),
        ("local", [80, 0, 0], 120),
        ("MERA", [80, 40, 0], 80),
        ("two-pass", [80, 0, 0], 120),
    ],
)
def test_each_policy(run, policy, drops, output):
    found = json.loads(run(GRAPH, "--policy", policy, "--json").stdout)
    assert found == {"drops": dict(zip("abc", drops, strict=True)), "output": output}


@pytest.mark.parametrize(
    "content",
    [
        GRAPH.encode("utf-8-sig"),
        GRAPH.encode("utf-16"),
        GRAPH.replace("100", '"100"'),
        "tasks:\n  a: {capacity: 20, input: 100}\n  b: {input: 1e2}\n  c: {capacity: 120}\n"
        "edges: [[a, c, 1], [b, c, 1.0]]",
    ],
    ids=["bom", "utf-16", "quoted", "yaml"],
)
def test_a_graph_may_be_saved_in_other_ways(run, content):
    assert run(content).output == run(GRAPH).output
    assert "two-pass makes an output of 120." in run(GRAPH).output


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (GRAPH, "", "A graph is a JSON or YAML object"),
        (GRAPH, '{"tasks": {}}', "tasks"),
        (GRAPH, " " * 2**20 + GRAPH, "past the limit"),
        ('"b", "c"', '"b", "d"', "edges.1: No task is named 'd'"),
        ('"b", "c"', '"a", "c"', "joins the same tasks"),
        ('"b", "c"', '"c", "a"', "is a cycle"),
        ('"c", 1]]', '"c", 50]]', "edges.1.2"),
        ('"c", 1]]', '"c"]]', "edges.1.2"),
        ("20,", "-20,", "tasks.a.capacity"),
        ("20,", "NaN,", "tasks.a.capacity"),
        ("selectivity", "selectvity", "tasks.a.selectvity"),
    ],
    ids=range(11),
)
def test_a_wrong_graph_is_refused_by_name(run, old, new, message):
    result = run(GRAPH.replace(old, new))
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr
