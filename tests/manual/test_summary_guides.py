"""The pages on top-k, summaries, retention, privacy and replication."""

import json
import re
import time

import numpy as np
import pyarrow as pa
import pytest

from tests.manual.blocks import block
from tests.manual.samples import assert_like
from tests.support.live import ask, call, eventually, put, replicas, set_policy, write_table

TOP_K = block("topk.md", "narrows topk")
LEADERS = block("topk.md", '"items"')
TOP_K_SQL = block("topk.md", "SELECT")
SIMULATE_TOP_K = block("topk.md", "narrows simulate")
SKETCHES = block("summaries.md", "approx_quantile")
SOURCES = block("summaries.md", '"sources"')
TREES = block("summaries.md", "narrows summary")
LINEAGE = block("summaries.md", "narrows lineage")
ITS_STEPS = block("summaries.md", "coarsened at")
REQUIRE = block("requirements.md", "narrows require")
PUT_REQUIREMENT = block("requirements.md", "curl")
REFUSAL = block("requirements.md", '"offer"')
QUANTILES = block("aggregators.md", "north, south")
TREE = block("aggregators.md", "drill down")
COARSEN = block("retention.md", "curl")
DELETE = block("retention.md", "narrows delete")
PRIVACY = block("privacy.md", "curl")
WHOLE_HOURS = block("privacy.md", "SELECT")
PIN = block("replication.md", "curl")
EXPLAIN = block("replication.md", "narrows replication explain")
EXPLAINED = block("replication.md", "It had shipped")
SIMULATE_TRACE = block("strategies.md", "narrows simulate")
TRACE = block("strategies.md", "partition_bytes")

ELSEWHERE = dict.fromkeys(
    [block("aggregators.md", "entry-points"), block("aggregators.md", "class Rows")],
    "tests/narrows/algorithms/summaries/test_kinds.py::test_another_package_can_add_a_kind",
)

MARCH_S = 1_740_787_200


@pytest.fixture(scope="module")
def sites(shared_fleet):
    cloud = shared_fleet.start("cloud")
    plant = shared_fleet.start("plant-a", parent=cloud, parent_may="resources,retention")
    now = int(time.time())
    flows = [("10.2.0.1", "tcp", 900, 60), ("10.9.0.1", "tcp", 100, 60), ("10.9.0.1", "udp", 5, 61)]
    plant.client.write(
        "flows",
        [
            {"time": now - ago, "src_addr": address, "dst_port": 443, "protocol": p, "bytes": n}
            for address, p, n, ago in [*flows, ("10.2.0.1", "tcp", 300, 30 * 3600)]
        ],
    )
    plant.client.write("requests", [{"latency": n, "ms": n, "client": n % 5} for n in range(101)])
    return cloud, plant


@pytest.fixture
def cloud(sites, user):
    return user.at(sites[0])


@pytest.fixture
def plant(sites, user):
    return user.at(sites[1], 8421)


def readings(site, stream, seconds, **fields):
    """From the first of March 2025."""
    times = pa.array((MARCH_S + np.asarray(seconds)) * 10**6, pa.timestamp("us", "UTC"))
    write_table(site, stream, pa.table({"time": times, **fields}))
    site.client.flush()


def words(printed):
    return [line.split() for line in printed.splitlines()]


def shapes(printed):
    """Its lines without their figures, times and spacing."""
    figures = r"(?<![\w-])\d[\d,.:TZ-]*(?<![,:])( ?(bytes|kB|[mhd])\b)?"
    return {" ".join(re.sub(figures, "#", line).split()) for line in printed.splitlines()}


def test_top_k(user, cloud, plant):
    codes = ["E12"] * 912 + ["E07"] * 340 + [f"F{n}" for n in range(1000)]
    write_table(plant, "faults", pa.table({"code": codes}))
    *table, answer = user.sh(TOP_K).splitlines()
    assert [line.split() for line in table[2:]] == [["10.2.0.1", "900"], ["10.9.0.1", "100"]]
    assert_like(json.loads(answer), LEADERS.value(), ["stats"])
    assert user.sql(TOP_K_SQL) == [["10.2.0.1", 1200], ["10.9.0.1", 105]]


def test_the_top_k_simulator(user):
    pytest.importorskip("matplotlib")
    user.words["topk.png"] = "topk.png --keys 500 --nodes 4 -k 10"  # The defaults take long.
    for node in "ab":
        user.save(f"counts/{node}.csv", "name,count\nx,5\ny,3\n")
    certified = [line for line in words(user.sh(SIMULATE_TOP_K)) if line[:1] == ["certified"]]
    assert [line[5:7] for line in certified] == [["0.000", "100%"]] * 5
    assert (user.folder / "topk.png").read_bytes().startswith(b"\x89PNG")


def test_sketches_and_trees(user, cloud):
    assert user.sql(SKETCHES) == [[[50, 99], 5]]
    _, drilled, changed = re.split(r"^node .*\n.*\n", user.sh(TREES), flags=re.M)
    assert {line[-1] for line in words(drilled)} == {"900.0"}
    assert ['["10.2.0.1/32"]', "600.0", "600.0"] in words(changed)


def test_aggregators_as_a_library(user):
    (found,) = re.findall(r"'value': (\S+)}] (\S+)", user.python(QUANTILES))
    value, error = map(float, found)
    assert value == pytest.approx(990, abs=10) and round(error, 4) == 0.0035
    user.python(TREE)
    nodes = user.python("print(tree.query(0.01, condensed=True)['node'].to_pylist())")
    assert nodes == "[['10.2.0.1/32', '443'], ['10.9.0.1/32', '53']]\n"


def test_requirements(user, cloud, plant):
    printed = user.sh(REQUIRE)
    assert len(re.findall(r"plant-a +(ready|back-filling)", printed)) == 2
    assert printed.endswith("Removed 'latency'.\n")
    assert json.loads(user.sh(PUT_REQUIREMENT))["spec"]["select"]["labels"] == {"role": "router"}

    put(plant, "privacy", "requests", stream="requests", granularity="15m")
    spec = {"stream": "requests", "form": "quantiles", "columns": ["ms"], "resolution": "1h"}
    refused = cloud.http.put(f"{cloud.url}/v1/resources/requirement/latency", json=spec)
    call(plant, "DELETE", "/v1/resources/privacy/requests")
    assert_like(refused.json(), REFUSAL.value(), ["reason"])
    eventually(lambda: ask(cloud, "FROM requests").is_success)


def test_privacy(user, cloud, plant):
    rows = [{"time": MARCH_S + 1800 * n, "meter": "m", "watts": n} for n in range(3)]
    plant.client.write("power", rows, tags="meter")
    user.sh(PRIVACY)
    refused = eventually(lambda: (one := ask(cloud, "FROM power")).is_error and one)
    assert (refused.status_code, refused.json()["site"]) == (403, "plant-a")
    assert sorted(user.sql(WHOLE_HOURS)) == [
        ["2025-03-01T00:00:00Z", "m", 0.5, 1],
        ["2025-03-01T01:00:00Z", "m", 2, 2],
    ]
    assert len(user.sql("FROM power", 8421)) == 3


def test_copying_pinning_and_deleting(user, cloud, plant):
    speed, vibration = np.random.default_rng(0).random((2, 3000))
    readings(plant, "pumps", 60 * np.arange(3000), speed=speed, vibration=vibration)

    def is_explained_as_shown():
        user.sql("SELECT time, speed FROM pumps")
        copies = user.send("GET", "/v1/replication/decisions?stream=pumps")["copies"]
        return copies and all(one["reads"] > 1 for one in copies)

    eventually(is_explained_as_shown)
    assert shapes(user.sh(EXPLAIN)) >= shapes(EXPLAINED.text)

    eventually(lambda: ",pumps," in cloud.http.get(f"{cloud.url}/v1/replication/trace").text)
    assert re.search(r"^ski-rental +[\d,]+ +\d\.\d\d", user.sh(SIMULATE_TRACE), re.M)
    header = (user.folder / "trace.csv").read_text().splitlines()[0]
    assert header == TRACE.text.splitlines()[0]

    user.sh(PIN)
    eventually(lambda: all("vibration" in str(one["columns"]) for one in replicas(cloud, "pumps")))

    a_day, the_stream = DELETE.text.splitlines()
    assert "[y/N]" in user.sh(f"{a_day} <<< y 2>&1")
    assert user.sql("SELECT count(*) FROM pumps") == [[3000 - 1440]]
    user.sh(f"exec <<< y\n{the_stream}")
    eventually(lambda: not replicas(cloud, "pumps"))
    assert ask(plant, "FROM pumps").status_code == 400


def test_a_trace_by_hand(user):
    header, first, _ = user.save("trace.csv", TRACE).read_text().splitlines()
    costs = json.loads(user.sh("narrows simulate replication --trace trace.csv --json"))["bytes"]
    assert (costs["optimal"], costs["ship-only"], costs["ski-rental"]) == (1000, 1200, 1300)
    user.save("trace.csv", f"{header}\n{first}\n")
    assert user.sh("narrows simulate replication --trace trace.csv").startswith("1 read in 1 ")


def test_coarsened_rows_and_their_lineage(user, fleet):
    cloud = user.at(fleet.start("cloud", replication="ship-only"))
    plant = fleet.start("plant-a", parent=cloud, replication="ship-only")
    line = user.at(fleet.start("line-1", parent=plant), 8421)
    user.words["2GB"] = "64KiB"
    readings(line, "pumps", 60 * np.arange(20_000), speed=np.random.default_rng(0).random(20_000))
    user.sh(COARSEN)
    answer = eventually(lambda: "sources" in (one := ask(cloud, "FROM pumps").json()) and one)
    told = {"exact": answer["exact"], "sources": answer["sources"][:1]}
    assert_like(told, SOURCES.value(), ["sites", "resolution_s", "first", "last"])
    assert user.sql("SELECT count(*) FROM pumps") == [[20_000]]

    for site in plant, cloud:
        set_policy(site, "replicate-all")
    eventually(lambda: any(one.get("resolution_s") for one in replicas(cloud, "pumps")))
    cloud.client.write("pumps", [{"speed": 1.5}])
    printed = user.sh(LINEAGE)
    assert "cloud: raw; 1 row (1 unsealed)" in printed
    assert shapes(printed) >= shapes(ITS_STEPS.text.replace("learned", "replicate-all"))
