"""The pages whose blocks take minutes, or are run by the tests of their subject."""

from tests.manual.blocks import block, blocks_of
from tests.manual.samples import lines_of

PROVISIONING = block("provisioning.md", "narrows simulate")

DEMO = "tests/loadgen/test_demo.py::"
CLIENTS = "tests/senders/test_influx_clients.py::"
PROMETHEUS = "tests/senders/test_prometheus.py::test_a_real_prometheus_loses_nothing_across_kills"
LETTERS = "tests/senders/test_dead_letters.py::"
ELSEWHERE = {
    block("benchmarks.md", "narrows demo"): DEMO + "test_the_default_carries_the_fewest_bytes",
    block("benchmarks.md", "--replay"): DEMO + "test_keep_leaves_sites_to_try_until_interrupted",
    block("console.md", "--keep"): DEMO + "test_keep_leaves_sites_to_try_until_interrupted",
    block("senders.md", "outputs.influxdb"): CLIENTS + "test_telegrafs_requests",
    block("senders.md", "from influxdb import"): CLIENTS + "test_the_manuals_examples",
    block("senders.md", "from influxdb_client import"): CLIENTS + "test_the_manuals_examples",
    block("senders.md", "influxdb_client_3"): CLIENTS + "test_the_manuals_examples",
    block("senders.md", "api/v1/write\n"): PROMETHEUS,
    block("senders.md", "stream=metrics"): PROMETHEUS,
    block("senders.md", "FROM up"): PROMETHEUS,
    block("senders.md", "FROM metrics"): PROMETHEUS,
    block("senders.md", "reason, rows"): LETTERS
    + "test_refused_lines_are_kept_whole_by_measurement",
    block("senders.md", "narrows.client"): LETTERS + "test_the_manuals_example_sends_them_again",
}

NOT_RUN = {
    block("architecture.md", "one WebSocket"): "A diagram.",
    block("faults.md", "narrows faults"): "Takes minutes. tests/loadgen/faults has shorter runs.",
    block("loadgen.md", "loadgen flows"): "Never ends. tests/loadgen/traffic has TLS and tokens.",
    block("broker.md", "Remote("): "Part of a service's code, as in tests/broker/test_calls.py.",
} | {
    one: "Minutes of measuring."
    for one in blocks_of("benchmarks.md")
    if "narrows bench" in one.text or "narrows simulate" in one.text
}


def test_the_provisioning_simulator(user):
    printed = lines_of(user.sh(PROVISIONING))
    assert printed[0] == "stepwise: 120 min, mean of 1"
    costs = {row[2]: int(row[3]) for row in map(str.split, printed) if row[:2] == ["60", "min"]}
    assert 0.71 * costs["threshold"] <= costs["billing-unit"] < costs["threshold"]
