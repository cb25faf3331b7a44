"""Whole nodes in memory, whose bundles pass through their JSON."""

import json
from random import Random

import pytest

from narrows.algorithms.gossip import Reading
from narrows.model.errors import BadInput
from narrows.model.gossip import Figure
from narrows.model.outside import is_allowed_url
from narrows.runtime.http import read_json
from narrows_gossip.figures import MAX_FLEET_NAMES, Figures
from narrows_gossip.node import Node
from narrows_gossip.wire import Bundle

STARS = {"stars": Figure(states=(1, 2, 3, 4, 5))}


class Chain:
    def __init__(self, sites, seed=0, loss=0):
        self.sites, self.random, self.loss, self.nodes = sites, Random(seed), loss, {}
        for site in sites:
            self.start(site)

    def start(self, site):
        self.nodes[site] = Node(site, self.random, bool, 0)

    def give(self, site, counted=STARS, **values):
        self.nodes[site].give({n: Reading(float(v), 0) for n, v in values.items()}, counted)

    def run(self, epochs, deaf_to_letters=None):
        for _ in range(epochs):
            due = []
            for site, node in self.nodes.items():
                place = self.sites.index(site)
                beside = set(self.sites[max(0, place - 1) : place + 2]) & self.nodes.keys()
                due += node.tick(beside - {site}).items()
            for to, bundle in due:
                bundle.letters = [] if to == deaf_to_letters else bundle.letters
                if to in self.nodes and self.random.random() >= self.loss:
                    due += self.nodes[to].receive(read_json(Bundle, bundle.written())).items()

    def sums(self, name="stars"):
        shown = (Figures(node, 1).shown(0).get(name) for node in self.nodes.values())
        return {one and (one.count, one.sum) for one in shown}


@pytest.mark.parametrize("seed", range(4))
def test_filters_heal_after_changes_restarts_withdrawals_and_departures(seed):
    chain = Chain("abcde", seed, loss=0.1 * (seed > 0))
    chain.give("c")
    for site, stars in zip("abde", (1, 2, 4, 5), strict=True):
        chain.give(site, stars=stars)
    steps = [
        (lambda: None, (4, 12)),
        (lambda: chain.give("a", stars=3), (4, 14)),
        (lambda: (chain.start("b"), chain.give("b", stars=1)), (4, 13)),
        (lambda: (chain.start("c"), chain.give("c")), (4, 13)),
        (lambda: chain.give("d"), (3, 9)),
        (lambda: chain.nodes.pop("e"), (2, 4)),
        (lambda: (chain.give("a"), chain.give("b")), None),
        (lambda: chain.give("d", stars=2), (1, 2)),
    ]
    for step, expected in steps:
        step()
        chain.run(35)
        assert chain.sums() == {expected}


def test_filters_count_no_site_twice_when_answers_stall_for_long():
    chain = Chain("abc")
    for site in "abc":
        chain.give(site, stars=1)
    chain.run(10)
    chain.give("a", stars=2)
    chain.run(40, deaf_to_letters="a")
    chain.run(15)
    assert chain.sums() == {(3, 4)}


def test_a_name_that_grows_as_it_is_folded_travels():
    chain, name = Chain(["a", ("İ" * 127).lower()]), ("İ" * 126).lower()
    chain.give("a", {}, **{name: 1})
    chain.run(4)
    assert chain.sums(name) == {(1, 1)}


def test_states_at_only_some_sites_and_too_many_names_are_reported():
    chain = Chain("abcde")
    chain.give("a", stars=1)
    chain.give("b", {}, stars=2)
    chain.run(8)
    assert "states at only some sites" in Figures(chain.nodes["e"], 1).fault
    for site in chain.sites:
        chain.give(site, {}, **{f"{site}{number}": 1 for number in range(64)})
    chain.run(8)
    figures = Figures(chain.nodes["e"], 1)
    assert f"over {MAX_FLEET_NAMES} names" in figures.fault
    assert len(shown := figures.shown(0)) == MAX_FLEET_NAMES
    assert "e63" in shown


@pytest.mark.parametrize(
    "entry",
    [
        {"values": {"v": [float("nan"), 0]}},
        {"values": {"v": [1e101, 0]}},
        {"values": {"v": ["1", 0]}},
        {"values": {"V": [1, 0]}},
        {"values": {str(number): [1, 0] for number in range(65)}},
        {"links": list(map(str, range(257)))},
        {"site": "x" * 256},
        {"version": [-1, 0]},
    ],
)
def test_a_bundle_past_a_limit_is_refused(entry):
    def bundle(**members):
        entries = [{"site": "b", "version": [1, 1], "later": "member"} | members]
        news = {"token": 1, "since": 0, "upto": 1, "entries": entries}
        return read_json(Bundle, json.dumps({"sender": "b", "news": news}).encode())

    assert bundle(values={"v": [1, 0]}).news.entries[0].values["v"].value == 1
    with pytest.raises(BadInput):
        bundle(**entry)


def test_an_offer_of_a_state_that_it_lacks_is_refused():
    offer = {"number": 1, "states": [1], "selected": 1, "held": []}
    letter = {"figure": "f", "sender": "b", "to": "a", "session": {"phase": 0, "offer": offer}}
    with pytest.raises(BadInput, match="does not have"):
        read_json(Bundle, json.dumps({"sender": "b", "letters": [letter]}).encode())


def test_only_allowed_addresses_are_dialled():
    allowed = "10.1.0.0/16:8420", "*.plant.example"
    assert is_allowed_url(allowed, "http://10.1.2.3:8420")
    assert is_allowed_url(allowed, "https://b.plant.example/narrows")
    refused = "http://10.1.2.3", "http://10.2.0.1:8420", "ftp://b.plant.example", "http://[", ""
    assert not any(is_allowed_url(allowed, url) for url in (*refused, "http://u@b.plant.example"))
