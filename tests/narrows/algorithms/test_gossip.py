"""Gossip's state machines, against counting centrally."""

import doctest
import itertools
import statistics
from collections import Counter
from dataclasses import astuple
from random import Random

import pytest

from narrows.algorithms import gossip
from narrows.algorithms.gossip import (
    Aggregate,
    Dialling,
    Dias,
    Entry,
    Pace,
    Reading,
    Shape,
    Versioned,
    roster,
    versioned,
)
from narrows.algorithms.gossip.filters import Filter
from narrows.algorithms.gossip.memberships import Aggregator, Disseminator, Offer
from narrows.algorithms.gossip.pool import Pool
from narrows.algorithms.gossip.sampling import View


def test_the_example():
    assert doctest.testmod(gossip) == (0, 5)


@pytest.mark.parametrize("seed", range(5))
def test_aggregates_are_the_textbooks_in_any_order(seed):
    random = Random(seed)
    values = [1e9 + random.random() * 10 ** random.randrange(3) for _ in range(50)]
    found = Aggregate.of(values)
    mean, spread = statistics.mean(values), statistics.pstdev(values)
    assert astuple(found) == pytest.approx(
        (50, sum(values), mean, min(values), max(values), spread)
    )
    assert found == Aggregate.of(random.sample(values, 50))
    assert Aggregate.of([0.1] * 3) == Aggregate(3, pytest.approx(0.3), 0.1, 0.1, 0.1, 0)
    assert Aggregate.of([1e100, -1e100]).stddev == 1e100


class Network:
    """Of versioned nodes. Messages are lost, repeated and held for a while."""

    def __init__(self, seed, loss=0.0, **options):
        self.random, self.loss, self.options = Random(seed), loss, options
        self.nodes, self.links, self.values, self.travelling = {}, set(), {}, []
        self.entries_sent = 0

    def start(self, site):
        self.nodes[site] = Versioned(site, self.random, **self.options)
        self.set(site)

    def set(self, site):
        self.values[site] = self.random.random()
        self.nodes[site].values = {"v": Reading(self.values[site], 0)}

    def chain(self, sites):
        for site in sites:
            self.start(site)
        self.links |= set(itertools.pairwise(sites))

    def linked(self, site):
        return {a if b == site else b for a, b in self.links if site in (a, b)}

    def run(self, epochs):
        draw = self.random.random
        for _ in range(epochs):
            for site, node in self.nodes.items():
                self.travelling += [(site, *sent) for sent in node.tick(self.linked(site))]
            due, self.travelling = self.random.sample(self.travelling, len(self.travelling)), []
            for sender, to, news in due:
                self.entries_sent += len(news.entries)
                if draw() < self.loss:
                    self.travelling.append((sender, to, news))
                arrives = draw() >= self.loss and to in self.nodes and to in self.linked(sender)
                if arrives and (answer := self.nodes[to].receive(sender, news)):
                    due.append((to, sender, answer))

    def assert_exact(self):
        for site, node in self.nodes.items():
            part = {site}
            for _ in self.nodes:
                part |= {other for one in part for other in self.linked(one) if other in self.nodes}
            found = {entry.site: entry.values["v"].value for entry in node.roster.present()}
            assert found == {one: self.values[one] for one in part}


@pytest.mark.parametrize("seed", range(24))
def test_versions_heal_whatever_happens(seed, monkeypatch):
    monkeypatch.setattr(versioned, "SWEEP_EPOCHS", (9, 40, 1800)[seed % 3])
    monkeypatch.setattr(roster, "BATCH_BYTES", (100, 2**18)[seed % 2])
    strategy = ("exploitation", "update", "random", "update")[seed % 4]
    network, sites = Network(seed, 0.2, strategy=strategy, sessions=2), list("abcdefgh")
    network.chain(sites)
    random = network.random
    for _ in range(3):
        network.loss = 0.2
        for _ in range(10):
            site, other = sorted(random.sample(sites, 2))
            match random.randrange(5):
                case 0:
                    network.start(site)
                case 1:
                    network.nodes.pop(site, None)
                case 2 if site in network.nodes:
                    network.set(site)
                case 3 if network.links:
                    network.links.remove(random.choice(sorted(network.links)))
                case _:
                    network.links.add((site, other))
            network.run(random.choice([0, 1, 3, 30]))
        network.loss = 0
        network.run(50)
        network.assert_exact()


def test_versions_fall_silent_and_a_silent_site_is_dropped_in_time_and_then_forgotten(monkeypatch):
    monkeypatch.setattr(versioned, "SWEEP_EPOCHS", 50)
    (network := Network(0)).chain("abcd")
    network.run(10)
    network.entries_sent = 0
    network.run(30)
    assert network.entries_sent == 0
    del network.nodes["d"]
    network.run(versioned.PATIENCE_EPOCHS + 3)
    network.assert_exact()
    network.run(150)
    assert all(node.roster.sites == set("abc") for node in network.nodes.values())


def test_a_site_that_restarts_with_a_lower_version_outbids_one_that_is_no_longer_passed_on(
    monkeypatch,
):
    monkeypatch.setattr(versioned, "SWEEP_EPOCHS", 50)
    (network := Network(0)).chain("abc")
    for _ in range(10):
        network.set("c")
        network.run(1)
    del network.nodes["c"]
    network.run(45)
    network.start("c")
    network.run(10)
    network.assert_exact()
    assert not network.nodes["c"].has_rival


def test_twins_find_out():
    random = Random(0)
    nodes = [Versioned(site, random) for site in "abca"]
    for _ in range(30):
        for number, node in enumerate(nodes):
            beside = {
                nodes[n].roster.site: nodes[n] for n in (number - 1, number + 1) if 0 <= n < 4
            }
            for to, news in node.tick(beside.keys()):
                node.receive(to, beside[to].receive(node.roster.site, news))
    assert [node.has_rival for node in nodes] == [True, False, False, True]


def test_a_roster_has_a_limit(monkeypatch):
    monkeypatch.setattr(roster, "MAX_GOSSIPING_SITES", 3)
    (network := Network(0)).chain("abcd")
    network.run(10)
    assert {len(one.roster.sites) for one in network.nodes.values()} == {3}
    assert network.nodes["b"].roster.is_full


def test_dials_go_only_where_allowed_and_move_on_from_a_site_that_does_not_answer():
    known = Versioned("me", Random(0)).roster
    known.take(
        Entry(site, (1, 0), url)
        for site, url in {"a": "ok", "b": "ok", "c": "no", "d": None}.items()
    )
    dialling, tried = Dialling(1, Random(0), lambda url: url == "ok"), Counter()
    for _ in range(200):
        tried.update(dialling.tick(known, set()))
    assert tried.keys() == {"a", "b"}


def test_views_mix_evenly_and_lose_the_dead():
    random, sites = Random(0), [str(number) for number in range(120)]
    views = {site: View(site, 12, random) for site in sites}
    for number, site in enumerate(sites):
        views[site].meet([sites[number - 1], sites[number - 2]])
    for epoch in range(200):
        if epoch == 40:
            views = {site: views[site] for site in sites[:100]}
        for view in views.values():
            for to, shuffle in view.shuffle():
                if to in views:
                    view.receive(views[to].receive(shuffle))
    held = Counter(site for view in views.values() for site in view.sites)
    assert held.keys() == views.keys()
    assert max(held.values()) < 30
    gaps = [abs(int(site) - int(one)) for site, view in views.items() for one in view.sites]
    assert statistics.mean(gaps) == pytest.approx(100 / 3, rel=0.1)


def test_each_strategy_prefers_its_class():
    def taken(strategy):
        pool = Pool(2)
        for kind, peers in {"unexploited": "abc", "outdated": "xy", "exploited": "z"}.items():
            pool.add(kind, peers)
        return "".join(pool.take(strategy, 3) + pool.take(strategy, 3))

    assert (taken("exploitation"), taken("update")) == ("abxy", "xyab")


def test_a_filter_errs_as_the_formula_says_and_forgets_only_what_is_removed():
    one, names = Filter(Shape(14, 6), b""), [f"site-{number}" for number in range(1500)]
    for name in names:
        one.add(name)
    false = one.has_each([f"other-{number}" for number in range(15_000)]).mean()
    assert false == pytest.approx((1 - (1 - 2**-14) ** (6 * 1500)) ** 6, rel=0.35)
    for name in names[1:]:
        one.remove(name)
    assert [name for name in names if name in one] == names[:1]


def test_the_two_checks():
    shape, states = Shape(), (1.0, 2.0, 3.0)
    ours, theirs = Disseminator(shape, states), Aggregator(shape)

    def session(selected):
        offer = ours.offer("a", 0, selected)
        ours.hear("a", offer, verdict := theirs.judge("d", offer))
        return verdict.outcome, list(theirs.values.elements())

    assert ours.classified(["a"], 0)["unexploited"] == ["a"]
    assert session(0) == ("exploitation", [1])
    assert session(0) == ("duplicate", [1])
    assert ours.classified(["a"], 0)["exploited"] == ours.classified(["a"], 1)["outdated"] == ["a"]
    assert session(1) == ("update", [2])
    # False positives at the disseminator: at the first level, and then at the second.
    assert theirs.judge("e", Offer(0, states, 0, [0])).outcome == "exploitation"
    assert theirs.judge("d", Offer(0, states, 2, [0, 1])).earlier == 1
    # And at both ends at once.
    theirs.judge("d", Offer(0, states, 0, []))
    before = theirs.values.copy()
    assert theirs.judge("d", Offer(0, states, 1, [0, 2])).outcome == "inconsistency"
    assert theirs.values == before


@pytest.mark.parametrize("strategy", ["exploitation", "update", "random"])
def test_filters_count_each_site_once_though_messages_are_lost_repeated_and_late(strategy):
    random, sites, late = Random(1), list("abcdefghijkl"), []
    states = {site: [random.random() for _ in range(3)] for site in sites}
    pace = Pace(strategy, view=8, shuffles=1, sessions=3)
    nodes, selected = {s: Dias(s, states[s], Shape(), pace, random) for s in sites}, {}
    for node in nodes.values():
        node.view.meet(sites)
    for epoch in range(140):
        for site in sites if not epoch else random.sample(sites, 3 * (epoch < 60)):
            selected[site] = random.randrange(3)
            nodes[site].select(selected[site])
        due, late = [(s, *sent) for s, node in nodes.items() for sent in node.tick()] + late, []
        for sender, to, message in due:
            late += [(sender, to, message)] * (random.random() < 0.3)
            if random.random() > 0.2 and (answer := nodes[to].receive(sender, message)):
                due.append((to, sender, answer))
        assert all(node.aggregate[0].count <= len(sites) for node in nodes.values())
    truth = Aggregate.of([states[site][selected[site]] for site in sites])
    assert {node.aggregate[0] for node in nodes.values()} == {truth}
