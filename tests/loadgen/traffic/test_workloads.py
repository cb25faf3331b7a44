import ipaddress
from collections import Counter
from itertools import pairwise

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from narrows.model.names import sql_name
from narrows_loadgen.plant import START_S, WALKS, Plant
from narrows_loadgen.traffic.workloads import WORKLOADS

each_workload = pytest.mark.parametrize("workload", WORKLOADS.values(), ids=WORKLOADS)


def rows(name, count, site="a", rate=100, start_s=START_S):
    return WORKLOADS[name].rows(0, site, rate).take(start_s * rate, count)


@pytest.fixture(scope="module")
def flows():
    return rows("flows", 20_000)


@each_workload
@settings(max_examples=20)
@given(
    rate=st.sampled_from([1, 7, 1000, 10_001, 10_000_000]),
    start_s=st.sampled_from([200_000, START_S - 1, 7_289_654_399]),
    cuts=st.sets(st.integers(1, 1999), max_size=4),
)
def test_rows_do_not_depend_on_how_they_are_batched(workload, rate, start_s, cuts):
    first, source = start_s * rate, workload.rows(3, "a", rate)
    spans = reversed(list(pairwise([0, *sorted(cuts), 2000])))
    pieces = [source.take(first + low, high - low) for low, high in spans]
    whole = workload.rows(3, "a", rate).take(first, 2000)
    assert pa.concat_tables(reversed(pieces)).equals(whole)
    micros = whole["time"].cast(pa.int64()).to_pylist()
    assert micros == [start_s * 10**6 + n * 10**6 // rate for n in range(2000)]


@each_workload
def test_another_seed_or_site_gives_other_rows(workload):
    one, *others = (workload.rows(*key, 10).take(0, 50) for key in [(1, "a"), (2, "a"), (1, "b")])
    assert not any(one.equals(other) for other in others)


def test_a_seed_gives_the_rows_that_it_always_has():
    assert rows("factory", 1).drop_columns("time").to_pylist() == [
        {
            "line": "line-00",
            "machine": "machine-0000",
            "model": "press",
            "temperature": 72.78,
            "pressure": 5.747,
            "vibration": 2.295,
            "current": 39.26,
            "speed": 1618.45,
            "flow": 121.79,
            "cycles": 1932941641,
            "status": 0,
        }
    ]
    assert rows("flows", 1).drop_columns("time").to_pylist() == [
        {
            "router": "router-0",
            "ip_version": 4,
            "src_addr": "75.88.168.27",
            "src_net": "75.88.168.0/24",
            "dst_addr": "30.85.235.173",
            "dst_net": "30.85.235.0/24",
            "protocol": "tcp",
            "src_port": 55938,
            "dst_port": 502,
            "packets": 1,
            "bytes": 95,
        }
    ]


@pytest.mark.parametrize("rate", [1, 10_001, 10_000_000])
def test_no_two_readings_merge_in_a_series_stream(rate):
    table = rows("factory", 25_000, rate=rate)
    assert table.group_by(["time", "machine"]).aggregate([]).num_rows == 25_000


@pytest.mark.parametrize("start_s", [START_S, START_S + 10**9])
def test_readings_drift_smoothly_near_the_plants_levels(start_s):
    table = rows("factory", 72_000, rate=20, start_s=start_s)
    assert table.schema == Plant(1).advance(1).schema
    one = table.filter(pc.field("machine") == "machine-0011")
    assert one.num_rows == 3600
    for name, (level, step, _) in WALKS.items():
        values = one[name].to_numpy()
        assert 0.75 * level < values.min() < values.max() < 1.25 * level
        assert abs(values[1:] - values[:-1]).max() < 3 * step
    assert set(pc.pairwise_diff(one["cycles"].combine_chunks()).to_pylist()[1:]) <= {0, 1, 2}
    statuses = Counter(table["status"].to_pylist())
    assert statuses.keys() == {0, 1, 2}
    assert statuses[0] > 0.8 * table.num_rows


def test_flows_are_well_formed(flows):
    for flow in flows.slice(0, 3000).to_pylist():
        for end in ("src", "dst"):
            address = ipaddress.ip_address(flow[f"{end}_addr"])
            network = ipaddress.ip_network((address, {4: 24, 6: 48}[address.version]), strict=False)
            assert (str(address), str(network)) == (flow[f"{end}_addr"], flow[f"{end}_net"])
            assert address.version == flow["ip_version"]
            assert 0 <= flow[f"{end}_port"] < 2**16
            assert (flow[f"{end}_port"] == 0) == (flow["protocol"] == "icmp")
        assert 64 <= 64 * flow["packets"] <= flow["bytes"] <= 1500 * flow["packets"]


@pytest.mark.parametrize(("version", "lengths"), [(4, [8, 16, 24, 32]), (6, [32, 48, 64, 128])])
def test_addresses_are_skewed_at_every_level_of_prefix(flows, version, lengths):
    texts = flows.filter(pc.field("ip_version") == version)["dst_addr"].to_pylist()
    assert len(set(texts)) > len(texts) / 4
    inside = [int(ipaddress.ip_address(text)) for text in texts]
    for length in lengths:
        shift = lengths[-1] - length
        ((heaviest, count),) = Counter(n >> shift for n in inside).most_common(1)
        assert 0.2 < count / len(inside) < 0.6
        inside = [n for n in inside if n >> shift == heaviest]


def test_a_few_flows_carry_most_bytes(flows):
    sizes = sorted(flows["bytes"].to_pylist(), reverse=True)
    assert sum(sizes[: len(sizes) // 100]) > sum(sizes) / 2


def test_sites_share_some_heavy_hitters_and_not_others():
    a, b = (
        {net for net, _ in Counter(rows("flows", 9000, site)["dst_net"].to_pylist()).most_common(8)}
        for site in "ab"
    )
    assert a & b
    assert a != b


@each_workload
def test_a_run_asks_every_query_and_a_streams_name_stays_text(workload):
    stream, now_s = "a\"; SELECT 1 --'{rows}", START_S + 300
    table = workload.rows(0, "a", 100).take(START_S * 100, 30_000)
    asked = [workload.query(stream, now_s, number) for number in range(12)]
    panels, questions = workload.dashboard(stream, now_s), workload.analysis(stream, now_s, 0)
    assert Counter(asked) == Counter([*panels.items()] * 3 + [*questions.items()])
    assert workload.query(stream, now_s, 23) != asked[11]
    with duckdb.connect() as database:
        database.register("written", table)
        database.execute(f"CREATE VIEW {sql_name(stream)} AS SELECT *, 'a' AS _site FROM written")
        for name, sql in dict(asked).items():
            assert database.sql(sql).to_arrow_table().num_rows, name
