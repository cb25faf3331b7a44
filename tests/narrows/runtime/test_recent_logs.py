import orjson

from narrows.model.logs import MAX_ANSWER_BYTES, MAX_LINES
from narrows.runtime.recent_logs import MAX_LINE_CHARS, remember
from tests.serving import Node, starter


async def test_the_newest_lines_are_given_within_the_limit_on_bytes(tmp_path):
    for number in range(MAX_LINES + 5):
        event = {"time": f"9{number:05}", "level": "error", "event": "\ud800"}
        remember(None, "", event | {"exception": "é" * 5000 + "the cause"})
    async with starter() as start:
        node = await start(Node(tmp_path, "cloud", ["manager"]))
        answer = await node.get("/v1/fleet/logs", site="cloud", lines=MAX_LINES)
    newest = answer["lines"][-1]
    assert (answer["cut"], newest["time"]) == (True, f"9{MAX_LINES + 4:05}")
    assert len(orjson.dumps(answer["lines"])) <= MAX_ANSWER_BYTES + 1
    assert newest["exception"].endswith("the cause")
    assert len(newest["exception"]) < MAX_LINE_CHARS
