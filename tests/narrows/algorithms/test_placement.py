import random
from itertools import product

import pytest
import yaml

from narrows.algorithms.placement.constraints import Ground, spots_of
from narrows.algorithms.placement.explanation import why
from narrows.algorithms.placement.instances import instances_of, lanes_of
from narrows.algorithms.placement.privacy import private_boxes
from narrows.algorithms.placement.problem import Problem, Spot
from narrows.algorithms.placement.solver import cheapest
from narrows.algorithms.placement.traffic import rates_of
from narrows.model.errors import BadInput
from narrows.model.pipelines import Pipeline
from narrows.model.retention import Privacy
from narrows.model.schema import Column, StreamSchema
from narrows.model.spread import Measures

PARENTS = {"plant": "cloud", "line-1": "plant", "line-2": "plant", "farm": "cloud"}
SITES = ["cloud", *PARENTS]
RULE = Privacy(stream="s", granularity=60)


def pipeline(boxes, ends=None):
    boxes = yaml.safe_load(boxes) if isinstance(boxes, str) else boxes
    outputs = {name: {"from": name, "keep": 1} for name in ends or [list(boxes)[-1]]}
    return Pipeline.model_validate({"boxes": boxes, "outputs": outputs})


def test_a_box_has_an_instance_for_each_site_unless_it_mixes_them():
    found = pipeline("""
    a: {source: s, at: all}
    b: {source: t, at: all}
    elsewhere: {source: u, at: farm}
    kept: {from: a, filter: v > 1}
    single: {from: a, filter: v > 1, replicable: false}
    learner: {from: a, python: m, stateful: true}
    keyed_learner: {from: a, python: m, stateful: true, by: _SITE}
    ordered: {from: a, sort: time, slack: 1}
    each: {from: a, aggregate: {n: count(*)}, by: [_site, m], window: 1m}
    whole: {from: a, aggregate: {n: count(*)}, by: m, window: 1m}
    after_whole: {map: {x: n}}
    paired: {join: [a, b], by: _site, within: 1s}
    crossed: {join: [a, b], by: m, within: 1s}
    both: {union: [a, b]}
    uneven: {union: [a, elsewhere]}
    """)
    lines = ("line-1", "line-2")
    lanes = lanes_of(found, {"a": lines, "b": lines, "elsewhere": ("farm",)})
    assert set(lanes) == {"a", "b", "elsewhere", "kept", "keyed_learner", "each", "paired", "both"}
    instances = instances_of(found, lanes)
    assert instances["paired@line-2"].inputs == (("a@line-2",), ("b@line-2",))
    assert instances["uneven"].inputs == (("a@line-1", "a@line-2"), ("elsewhere@farm",))


def up_from(site):
    return [site, *(up_from(PARENTS[site]) if site in PARENTS else [])]


def by_trying_all(instances, able, lendable, barred, sizes, loans):
    """The least bytes of any placement, from the rules as the manual states them."""
    choices = []
    for one in instances.values():
        if one.is_output or not one.inputs:
            choices.append([(one.lane or "cloud",) * 2])
            continue
        own = [(site, site) for site in SITES if site in able[one.box]]
        lent = [
            (PARENTS[site], site)
            for site in PARENTS
            if site in able[one.box] and one.box in lendable
        ]
        kept = {site for sender in one.senders for site in barred.get(sender, ())}
        choices.append(own + [(home, site) for home, site in lent if home not in kept])
    costs = []
    for choice in product(*choices):
        placed = dict(zip(instances, choice, strict=True))
        links = set()
        for name, one in instances.items():
            for sender in one.senders:
                way = up_from(placed[sender][0])
                if placed[name][0] not in way:
                    break
                links |= {(sender, site) for site in way[: way.index(placed[name][0])]}
            else:
                continue
            break
        else:
            if not any(site in barred.get(sender, ()) for sender, site in links):
                lent = sum(loans[name] for name, (home, site) in placed.items() if home != site)
                costs.append(lent + sum(sizes[sender] for sender, _ in links))
    return min(costs, default=None)


def test_the_solver_finds_the_least_bytes_and_refuses_only_what_is_impossible():
    outcomes = []
    for seed in range(150):
        chance, boxes = random.Random(seed), {"s": {"source": "s", "at": "all"}}
        for name in "xyz":
            box = {"from": chance.choice(list(boxes)), "filter": "true"}
            box |= (
                {"at": chance.sample(SITES, chance.randint(1, 4))} if chance.random() < 0.6 else {}
            )
            boxes[name] = box | (
                {"replicable": False} if name == "z" or chance.random() < 0.3 else {}
            )
        found = pipeline(boxes, list("xyz"))
        lanes = lanes_of(
            found, {"s": chance.sample(["line-1", "line-2", "farm"], chance.randint(1, 2))}
        )
        instances = instances_of(found, lanes)
        private = {chance.choice(list(PARENTS)): {"s": RULE}} if seed % 3 == 0 else {}
        barred = {n: frozenset(private) for n, one in instances.items() if one.box == "s"}
        sizes = {name: chance.choice([1, 10, 100]) * chance.random() for name in instances}
        loans = {n: sizes[n] + sum(sizes[s] for s in one.senders) for n, one in instances.items()}
        able = {name: box.get("at", SITES) for name, box in boxes.items()}
        lendable = {name for name, box in boxes.items() if "at" in box}
        least = by_trying_all(instances, able, lendable, barred, sizes, loans)
        outcomes.append(least is None)
        ground = Ground("cloud", PARENTS, {}, {}, private)
        if least is None:
            with pytest.raises(BadInput, match=r"^(boxes|outputs)\.[xyz]: "):
                spots_of(found, instances, ground)
            continue
        problem = Problem(
            PARENTS, instances, spots_of(found, instances, ground), sizes, loans, barred
        )
        placed = cheapest(problem, {})
        assert problem.cost(placed) == pytest.approx(least, abs=1e-3), seed
        assert all(
            why(n, placed, problem, found, ground)
            for n, one in instances.items()
            if not one.is_output
        )
    assert 20 < sum(outcomes) < 100


def test_among_equals_nothing_moves_and_otherwise_work_is_done_early():
    found = pipeline("s: {source: s, at: all}\nm: {map: {w: v}}")
    instances = instances_of(found, lanes_of(found, {"s": ["line-1"]}))
    ground = Ground("cloud", PARENTS, {}, {}, {})
    problem = Problem(
        PARENTS, instances, spots_of(found, instances, ground), dict.fromkeys(instances, 5)
    )
    assert cheapest(problem, {})["m@line-1"].site == "line-1"
    assert cheapest(problem, {"m@line-1": Spot("plant", "plant")})["m@line-1"].site == "plant"


def test_a_new_site_is_expected_to_be_like_those_that_were_measured():
    found = pipeline("s: {source: s, at: all}\nf: {filter: v > 1}\ng: {filter: v > 2}")
    instances = instances_of(found, lanes_of(found, {"s": ["a", "b", "new"]}))
    measures = Measures(rates={"s@a": 100, "s@b": 300}, selectivities={"f@a": 0.1})
    rates = rates_of(found, instances, measures)
    assert (rates["f@b"], rates["f@new"], rates["g@new"]) == pytest.approx((30, 20, 10))


@pytest.mark.parametrize(
    ("members", "may_leave"),
    [
        ({}, True),
        ({"window": "1h", "every": "2m", "by": ["_site"]}, True),
        ({"aggregate": {"x": 'STDDEV( "Watts" )', "n": "count(*)"}}, True),
        ({"window": "90s"}, False),
        ({"window": "2m", "every": "30s"}, False),
        ({"offset": "1s"}, False),
        ({"timeout": "0s"}, False),
        ({"window": None, "rows": 600}, False),
        ({"by": ["_site", "note"]}, False),
        ({"aggregate": {"x": "max(note)"}}, False),
        ({"aggregate": {"x": "max(time)"}}, False),
        ({"aggregate": {"x": "list(watts)"}}, False),
        ({"aggregate": {"x": "sum(watts * (second(time) = 7)::INT)"}}, False),
        ({"aggregate": {"x": "sum(watts) FILTER (second(time) = 7)"}}, False),
        ({"from": "picked"}, False),
    ],
    ids=str,
)
def test_only_aggregates_over_whole_buckets_may_leave(members, may_leave):
    usual = {
        "from": "s",
        "aggregate": {"x": "avg(watts)"},
        "by": ["_site", "meter"],
        "window": "1m",
    }
    boxes = {"s": {"source": "S", "at": "all"}, "picked": {"filter": "second(time) = 7"}}
    found = pipeline(boxes | {"summed": usual | members, "later": {"map": {"y": "x"}}})
    columns = (
        ("meter", "VARCHAR", "tag"),
        ("watts", "DOUBLE", "field"),
        ("note", "VARCHAR", "field"),
    )
    stream = StreamSchema(
        name="s", identity="series", columns=[Column(name=n, type=t, role=r) for n, t, r in columns]
    )
    private = private_boxes(found, [RULE], {"s": stream})
    assert set(private) == {"s", "picked"} | (set() if may_leave else {"summed", "later"})
