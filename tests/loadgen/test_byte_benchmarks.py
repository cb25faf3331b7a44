"""The figures that narrows is chosen for, on real processes. Bytes do not depend on the machine."""

import json

import numpy as np
import pyarrow as pa
from click.testing import CliRunner

from narrows.cli import main
from narrows_loadgen.bench import encoding, savings
from narrows_loadgen.demo.oracle import difference


def bench_encoding(*options):
    return CliRunner().invoke(main, ["bench", "encoding", "--machines", "5", *map(str, options)])


def bytes_a_value(*options):
    run = bench_encoding("--json", *options)
    assert run.exit_code == 0, run.output
    results = json.loads(run.stdout)["results"]
    return {one["values"]: one["socket_bytes"] / one["values"] for one in results}


def test_a_partition_of_the_plant_takes_under_three_quarters_of_a_byte_a_value():
    sizes = bytes_a_value()
    assert sizes.keys() == {5 * 3600 * 8, 10 * 300 * 8}
    assert max(sizes.values()) <= 0.75


def test_skab_takes_under_1_65_bytes_a_value(public_data, tmp_path):
    (result,) = encoding.measure(tmp_path, [encoding.files_sample(public_data / "sensors/skab")])
    assert (result.rows, result.values) == (46_806, 449_250)
    assert result.socket_bytes <= 1.65 * result.values


def test_one_wrong_bit_is_a_difference():
    sent = pa.table({"v": [0.0, 1.0]})
    for wrong in [-0.0, 1.0], [0.0, np.nextafter(1, 2)]:
        assert difference(encoding._bits(sent), encoding._bits(pa.table({"v": wrong})))


def test_files_that_cannot_be_measured_are_refused(tmp_path):
    assert "has no rows" in bench_encoding("--files", tmp_path).stderr
    (tmp_path / "a.csv").write_text("time,v\n2024-05-01 08:00:00,1\n")
    (tmp_path / "b.csv").write_text("time,v\n2024-05-01 08:00:01,open\n")
    assert "do not form one stream" in bench_encoding("--files", tmp_path).stderr


def test_ten_streams_take_fifty_times_fewer_bytes_than_forwarding(tmp_path):
    result = savings.ten_streams(tmp_path, machines=10)
    assert 50 * result.socket_bytes <= result.forwarding_bytes
    assert list(result.replicated_rows) == [savings.ANALYSED]


def test_a_refresh_costs_at_most_a_tenth_of_the_first_run(tmp_path):
    result = savings.dashboard(tmp_path, machines=30)
    assert 10 * max(result.unsealed_bytes, result.sealed_bytes) <= result.first_bytes
