"""Choosing aggregators for requirements, against trying every set of them."""

import doctest
import math
from itertools import combinations, product

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from narrows.algorithms.summaries import aggregator, granularity, planning, precision
from narrows.algorithms.summaries.admission import Admission, Asked, Conditions, coarsest
from narrows.algorithms.summaries.aggregator import covers, create
from narrows.algorithms.summaries.planning import fewest
from narrows.algorithms.summaries.precision import coarser, completed
from narrows.model.errors import BadInput
from narrows.model.requirements import Capacity, Requirement, Traffic
from narrows.model.retention import Privacy
from narrows.model.schema import Column, StreamSchema
from narrows.model.summaries import Installed

# Written out, so that the library is not its own oracle: what each k can be coarsened to.
REACHES = {400: {400, 200, 25}, 200: {200, 25}, 300: {300, 75, 25}, 75: {75, 25}, 25: {25}}
SKETCHES = [None, *product("ab", REACHES)]


def spec(sketch, resolution):
    form = sketch and {"form": "quantiles", "columns": sketch[0], "settings": {"k": sketch[1]}}
    return Installed(stream="s", resolution=resolution, **form or {})


def all_met(installed, wanted):
    bucket = math.gcd(*(resolution for _, resolution in installed))
    reached = {None} | {(s[0], k) for s, _ in installed if s for k in REACHES[s[1]]}
    return all(bucket and r % bucket == 0 and sketch in reached for sketch, r in wanted)


pairs = st.tuples(st.sampled_from(SKETCHES), st.sampled_from([10, 15, 60, 90, 3600]))


@settings(max_examples=150, deadline=None)
@given(wanted=st.lists(pairs, max_size=7), present=st.lists(pairs, max_size=2))
def test_no_smaller_set_meets_every_requirement(wanted, present):
    least = next(
        count
        for count in range(len(SKETCHES))
        for some in combinations(SKETCHES, count)
        if all_met([*present, *((sketch, 1) for sketch in some)], wanted)
    )
    asked = {str(n): Asked(Requirement(**dict(spec(*w))), False) for n, w in enumerate(wanted)}
    own = [spec(*each) for each in present]
    for found in (
        fewest([spec(*each) for each in wanted], own),
        Admission(asked, Conditions("here", Capacity(), own=own)).aggregators,
    ):
        plan = [
            ((e.columns and (e.columns[0], e.settings["k"])) or None, e.resolution) for e in found
        ]
        assert (all_met([*present, *plan], wanted), len(plan)) == (True, least)
        assert all(r % math.gcd(*(r for _, r in wanted)) == 0 for _, r in plan)
        assert {sketch for sketch, _ in plan} <= {None, *(sketch for sketch, _ in wanted)}


@pytest.mark.parametrize("module", [aggregator, granularity, planning, precision])
def test_the_examples(module):
    failed, tried = doctest.testmod(module)
    assert tried > failed == 0


def need(form="rollup", columns=(), resolution="1h", **more):
    return Requirement(stream="S", form=form, columns=columns, resolution=resolution, **more)


@pytest.mark.parametrize(
    "form", ["quantiles", "distinct", "heavy-hitters", "sample", "tree", "histogram"]
)
def test_an_error_gets_the_coarsest_settings_that_keep_to_it_and_they_all_share(form):
    found = [completed(need(form, "v", error=error)).settings for error in (0.003, 0.02, 0.06)]
    for error, chosen in zip((0.003, 0.02, 0.06), found, strict=True):
        assert create(form, **chosen).bound <= error
        assert create(form, **create(form, **chosen).steps()[1]).bound > error
    assert all(covers(form, *pair) for pair in combinations(found, 2))
    assert covers(form, completed(need(form, "v", error=0.002)).settings, {})
    steps = [completed(each).settings for each in coarser(need(form, "v"))]
    assert steps[:4] == create(form).steps()[1:5]


@pytest.mark.parametrize("rows", [100, 100_000])
@pytest.mark.parametrize(
    "form", ["quantiles", "distinct", "heavy-hitters", "sample", "tree", "histogram"]
)
def test_an_estimate_is_near_the_size_with_rows_that_all_differ(form, rows):
    draw, summary = np.random.default_rng(1), create(form)
    values = draw.random(rows) * 10**4
    if form in ("tree", "heavy-hitters"):
        ranks = draw.zipf(1.1, rows) * 2654435761 % 2**32
        values = [f"{n >> 24}.{n >> 16 & 255}.{n >> 8 & 255}.{n & 255}" for n in ranks.tolist()]
    summary.add(pa.table({"v": values}))
    assert 1 / 4 < summary.estimate_bytes(rows) / len(pa.compress(summary.serialise(), "zstd")) < 4


@pytest.mark.parametrize(
    ("wrong", "complaint"),
    [
        (need("median", "v"), "no aggregator 'median'"),
        (need("quantiles", ["a", "b"]), "one column of numbers, and not 2"),
        (need("tree", ["a", "A"]), "named twice"),
        (need("tree", "a", settings={"dimensions": ["address", "port"]}), "not 1 column\\."),
        (need("quantiles", "v", settings={"k": 2}), "k must be"),
        (need("quantiles", "v", settings={"k": 100}, error=0.1), "either `error` or .* 'k'"),
        (need("distinct", "v", error=1e-6), "least error of 'distinct' is 0.0019"),
        (need("quantiles", "v", error=5), "would allow 500%. Give less than 1, such as 0.05 or 5%"),
        (need("distinct", "v", error=1), "would allow 100%"),
        (need(error=0.1), "is exact"),
        (need("statistics", ["time", "v"], error=0.1), "is exact"),
    ],
)
def test_what_no_site_could_meet(wrong, complaint):
    with pytest.raises(BadInput, match=complaint):
        completed(wrong)


def test_a_histograms_error_is_a_width_and_may_pass_1():
    assert completed(need("histogram", "v", error=5)).settings["width"] == 4


COLUMNS = Column(name="V", type="DOUBLE"), Column(name="host", type="VARCHAR", role="tag")


def site(rows_per_s=10, **more):
    traffic = Traffic(rows_per_s=rows_per_s, series=10, bytes_per_row=4)
    schema = StreamSchema(name="S", identity="series", columns=COLUMNS)
    return Conditions("plant", Capacity(stream_schema=schema, traffic=traffic), **more)


def outcome(requirement, conditions, *others, from_above=True):
    asked = {str(n): Asked(each, from_above) for n, each in enumerate((requirement, *others))}
    admission = Admission(asked, conditions)
    assert admission.refusals.keys() <= {"0"}
    return (admission.refusals["0"].cause, admission.offer("0")) if admission.refusals else None


def test_a_privacy_rule_binds_only_what_comes_from_above():
    private = site(privacy=Privacy(stream="s", granularity="15m"))
    assert outcome(need(resolution="30m"), private) is None
    assert outcome(need(resolution="20m"), private) == ("privacy", need(resolution="30m"))
    assert outcome(need("quantiles", "v", error=0.1), private) == ("privacy", need())
    assert outcome(need("quantiles", "v", "1s"), private, from_above=False) is None


def test_a_budget_offers_the_finest_that_fits():
    # A series has 4 bytes of rows a second, and a rollup's row takes 29.
    assert outcome(need(resolution="1s"), site()) is None
    budget = site(has_budget=True)
    assert outcome(need(resolution="1s"), budget) == ("budget", need(resolution="8s"))
    assert outcome(need(resolution="8s"), budget) is None
    assert outcome(need("quantiles", "v", "1m"), budget) == (
        "budget",
        need("quantiles", "v", "90m"),
    )
    slow = site(0.1, has_budget=True)
    assert outcome(need("quantiles", "v", "1d"), slow) == (
        "budget",
        need("quantiles", "v", "1d", error=0.027),
    )
    assert outcome(need("quantiles", "v"), site(0.01, has_budget=True))[1] == need(
        resolution="144m"
    )
    assert outcome(need(), site(0.0001, has_budget=True)) == ("budget", None)


def test_what_is_installed_stays_while_the_rate_hovers_and_a_newcomer_does_not_displace_it():
    held = need("quantiles", "v", "90m")
    for rate, refused in ((6, False), (2, True)):
        conditions = site(rate, has_budget=True, installed=[completed(held)])
        assert bool(outcome(held, conditions)) == refused
    assert outcome(held, site(6, has_budget=True))
    conditions = site(has_budget=True, installed=[completed(held)])
    assert outcome(need(resolution="1m"), conditions, held) == ("budget", need(resolution="90m"))


@pytest.mark.parametrize(
    ("form", "columns", "fits"),
    [
        ("quantiles", "v", True),
        ("quantiles", "host", False),
        ("distinct", "w", False),
        ("tree", "v", False),
        ("tree", ["HOST", "v"], True),
        ("statistics", ["time", "v", "host"], True),
        ("statistics", ["v", "time"], False),
    ],
)
def test_columns_must_exist_and_fit_where_the_stream_does(form, columns, fits):
    assert outcome(need(form, columns), site()) == (None if fits else ("columns", None))
    assert outcome(need(form, columns), Conditions("plant", Capacity())) is None


def test_the_offer_that_gives_way_most():
    offers = [need("distinct", "v", "1d"), need("distinct", "v", error=0.1), need()]
    assert [coarsest(offers[:n]) for n in (1, 2, 3)] == offers
