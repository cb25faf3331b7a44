"""What every aggregator owes, on generated and on public data."""

import random
from functools import cache
from itertools import pairwise

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from narrows.algorithms.summaries.aggregator import DamagedSummary, create, deserialise, kinds
from narrows.model.errors import BadInput
from narrows_loadgen.traffic.workloads.flows import Flows
from tests.support.summaries import CASES

every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)

PUBLIC = {
    "netflow": """
        SELECT to_timestamp(NETFLOW_DATETIME) AS time, IN_BYTES::DOUBLE AS value,
            SOURCE_PORT % 3 AS series, SOURCE_ADDRESS || ':' || SOURCE_PORT AS item,
            IN_BYTES AS weight, SOURCE_ADDRESS AS address, SOURCE_PORT AS port,
            replace(SOURCE_ADDRESS, '.', '/') AS path
        FROM '{0}/flows/netflow.csv.gz'""",
    "skab": """
        SELECT datetime AT TIME ZONE 'UTC' AS time, Temperature AS value,
            parse_filename(filename) AS series, Voltage::VARCHAR AS item,
            round(Current * 100)::BIGINT AS weight, NULL::VARCHAR AS address, NULL::INT AS port,
            concat_ws('/', 'valve1', parse_filename(filename), anomaly) AS path
        FROM read_csv('{0}/sensors/skab/valve1/*.csv', filename = true) ORDER BY time""",
}


@cache
def generated():
    """Flows with real prefixes, readings with a long tail, and every kind of gap."""
    count, draw = 20_000, np.random.default_rng(1)
    flows, ranks = Flows(1, "site", 100).take(0, count), draw.zipf(1.3, count)

    def with_gaps(values, odd=None):
        values = [
            odd if gap < 0.01 else v for v, gap in zip(values, draw.random(count), strict=True)
        ]
        return pa.array(values, mask=draw.random(count) < 0.01)

    columns = {
        "time": pa.array(draw.integers(0, 20, count).cumsum() * 10**6, pa.timestamp("us", "UTC")),
        "value": with_gaps((draw.lognormal(2, 1.5, count) - 10).round(2), float("inf")),
        "series": with_gaps(draw.choice(["a", "b", "é"], count).tolist()),
        "item": with_gaps([f"item-{rank}" for rank in ranks], ""),
        "weight": with_gaps(flows["bytes"].to_pylist(), 0),
        "address": with_gaps(flows["src_addr"].to_pylist(), "not an address"),
        "port": with_gaps(flows["dst_port"].to_pylist()),
        "path": with_gaps([f"plant-{r % 3}/line-{r % 7}//m{r}/x/y" for r in ranks], "/plant-1"),
    }
    return pa.table(columns)


@pytest.fixture(scope="module", params=["generated", *PUBLIC])
def data(request):
    if request.param == "generated":
        return generated()
    sql = PUBLIC[request.param].format(request.getfixturevalue("public_data"))
    return duckdb.connect().execute("SET TimeZone = 'UTC'").sql(sql).to_arrow_table()


@pytest.fixture(scope="module")
def few():
    return generated()[:3000]


def summary_of(case, rows):
    summary = create(case.kind, **case.settings)
    summary.add(rows.select(case.columns))
    return summary


def test_every_kind_has_a_case():
    assert {case.kind for case in CASES.values()} == set(kinds())


@every_case
def test_one_pass_keeps_to_the_error(case, data):
    case.check(summary_of(case, data), data.select(case.columns))


@every_case
@pytest.mark.parametrize("seed", range(3))
def test_parts_merged_in_any_order_and_coarsened_keep_to_the_error(case, data, seed):
    draw = random.Random(seed)
    if seed == 1:  # Each part then has rows from everywhere.
        shuffled = data.take(draw.sample(range(len(data)), len(data)))
    edges = [0, *sorted(draw.choices(range(len(data)), k=7)), len(data), len(data)]
    parts = [summary_of(case, (shuffled if seed == 1 else data)[a:b]) for a, b in pairwise(edges)]
    while len(parts) > 1:
        draw.shuffle(parts)
        other = deserialise(parts.pop().serialise())
        if seed == 2 and draw.random() < 0.3:
            other.coarsen()
        parts[0].merge(other)
    case.check(parts[0], data.select(case.columns))
    parts[0].coarsen()
    case.check(deserialise(parts[0].serialise()), data.select(case.columns))


@every_case
def test_coarsening_shrinks_it_until_it_can_no_more(case):
    rows = generated()
    summary = summary_of(case, rows)
    size, errors = len(summary.serialise()), [summary.error]
    while summary.coarsen():
        errors.append(summary.error)
    assert errors == sorted(errors)
    assert len(summary.serialise()) < size / 2
    case.check(summary, rows.select(case.columns))


@every_case
def test_merging_takes_the_coarser_precision_and_leaves_the_other_alone(case, few):
    fine, coarse = summary_of(case, few[:100]), summary_of(case, few[100:200])
    assert coarse.coarsen()
    before = coarse.query(), coarse.settings
    fine.merge(coarse)
    assert (fine.settings, (coarse.query(), coarse.settings)) == (before[1], before)


@every_case
def test_it_answers_the_same_after_a_round_trip_even_when_empty(case, few):
    for summary in (
        create(case.kind, **case.settings),
        *(summary_of(case, few[:n]) for n in (0, 1, 3000)),
    ):
        again = deserialise(summary.serialise())
        assert (again.settings, again.error) == (summary.settings, summary.error)
        assert repr(again.query().to_pylist()) == repr(summary.query().to_pylist())


@every_case
def test_damage_is_noticed(case, few):
    whole, draw = summary_of(case, few).serialise(), random.Random(1)
    for place in [*range(8), *draw.sample(range(len(whole)), 20)]:
        flipped = whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]
        for damaged in (flipped, whole[:place]):
            with pytest.raises(DamagedSummary):
                deserialise(damaged)


@every_case
def test_rows_that_do_not_fit_add_nothing(case, few):
    summary = summary_of(case, few)
    before = repr(summary.query().to_pylist())
    lists = pa.table({name: [[1], [2]] for name in case.columns})
    for rows in (lists, few.select([])):
        with pytest.raises(BadInput):
            summary.add(rows)
    assert repr(summary.query().to_pylist()) == before


@every_case
def test_settings_are_checked(case):
    for name in create(case.kind, **case.settings).settings:
        for value in (-1, "many", None, float("nan")):
            with pytest.raises(BadInput, match=name):
                create(case.kind, **{name: value})
    with pytest.raises(BadInput, match="colour"):
        create(case.kind, colour="red")
