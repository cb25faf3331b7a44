"""Driving real sites that gossip."""

import statistics

import pytest

from tests.support.live import eventually


def start(fleet, name, *peers, **settings):
    urls = [one.url_of("broker") if hasattr(one, "url_of") else one.url for one in peers]
    quick = {"gossip_interval_s": 0.1, "peers": ",".join(urls) or None}
    return fleet.start(name, **quick | settings)


def at(site, path):
    return f"{site.url_of('gossip')}/v1/{path}"


def give(site, name, value):
    site.http.put(at(site, f"gossip/{name}"), json={"value": value}).raise_for_status()


def figure(site, name):
    return site.http.get(at(site, f"gossip/{name}")).json()


def links(site):
    return site.http.get(f"{site.url_of('broker')}/v1/peers").raise_for_status().json()


def agree(sites, name, values):
    truth = [len(values), sum(values), statistics.mean(values), min(values), max(values)]
    truth = pytest.approx([*truth, statistics.pstdev(values)])
    keys = "count", "sum", "avg", "min", "max", "stddev"
    eventually(lambda: all([*map(figure(site, name).get, keys)] == truth for site in sites))
